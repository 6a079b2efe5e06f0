//! This module speaks the protocols of remote caches. This file gives them one interface, and
//! checks what they return.
//!
//! `action_cache` is Bazel's Remote Execution API. Every other service is a store of named
//! `objects`, reached through `http`, `redis` or an `operator` of opendal.

mod action_cache;
pub mod age;
mod clouds;
pub mod credentials;
mod http;
pub mod objects;
pub mod operator;
mod redis;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::EntryList;
use crate::store::frame;
use crate::store::layout::Class;
use crate::store::net::{self, NetFailure, RUNTIME};
use action_cache::ActionCache;
use age::{Age, Presence};
use objects::Objects;

/// What the service is called in messages.
pub const ROLE: &str = "remote cache";

pub enum Backend {
    /// A store of named objects. It holds files in the same packed form as the local store.
    Objects(Objects),
    /// A Remote Execution API service. It checks digests itself, so it holds blobs unpacked.
    ActionCache(ActionCache),
}

/// Converts the error of a check on what was downloaded.
fn failed_check(error: io::Error) -> NetFailure {
    if frame::is_damage(&error) {
        return NetFailure::Damaged;
    }
    error.into()
}

/// Fails if the service is a directory that is not there. Only a build that uploads may make one.
pub fn require_existence(service: &Service) -> Result<(), NetFailure> {
    let url = net::service::parse_url(service)?;
    if url.scheme() == "file" {
        operator::require_directory(&operator::directory_of(&url))?;
    }
    Ok(())
}

/// An action cache keeps what is used, so nothing in it needs renewal.
fn fresh<T>(found: Option<T>) -> Option<(T, Age)> {
    found.map(|it| (it, Age::Fresh))
}

impl Backend {
    pub fn new(service: &Service, env: &Env) -> Result<Self, NetFailure> {
        let _runtime = RUNTIME.enter();
        if service.url.starts_with("grpc") {
            ActionCache::new(service).map(Self::ActionCache)
        } else {
            Objects::new(service, env).map(Self::Objects)
        }
    }

    pub async fn list(&self, key: Digest) -> Result<Option<(EntryList, Age)>, NetFailure> {
        let received = match self {
            Self::Objects(objects) => objects.packed_list(key).await?,
            Self::ActionCache(cache) => fresh(cache.packed_list(key).await?),
        };
        let Some((packed, age)) = received else {
            return Ok(None);
        };
        let list = frame::unpack_list(key, &packed).map_err(failed_check)?;
        Ok(Some((list, age)))
    }

    /// Like [`Self::list`], but a list that is absent or damaged counts as empty.
    pub async fn list_or_empty(&self, key: Digest) -> Result<(EntryList, Age), NetFailure> {
        match self.list(key).await {
            Ok(Some(found)) => Ok(found),
            Ok(None) | Err(NetFailure::Damaged) => Ok((EntryList::default(), Age::Fresh)),
            Err(failure) => Err(failure),
        }
    }

    /// A large blob goes to an unnamed file in the directory `spool`.
    pub async fn blob(
        &self,
        blob: Blob,
        spool: &Path,
    ) -> Result<Option<(Content, Age)>, NetFailure> {
        let new_spool = || Content::spool(blob.size, spool);
        let received = match self {
            Self::Objects(objects) => objects.packed_blob(blob, new_spool).await?,
            Self::ActionCache(cache) => fresh(cache.connection.read_into(blob, new_spool).await?),
        };
        let Some((received, age)) = received else {
            return Ok(None);
        };
        let received = Content::of_spool(received)?;
        let content = match self {
            Self::Objects(_) => frame::unpack_foreign(blob, received).map_err(failed_check)?,
            Self::ActionCache(_) if received.blob()? == blob => received,
            Self::ActionCache(_) => return Err(NetFailure::Damaged),
        };
        Ok(Some((content, age)))
    }

    pub async fn put_list(&self, key: Digest, list: &EntryList) -> Result<(), NetFailure> {
        let packed = frame::pack_list(key, list)?;
        match self {
            Self::Objects(objects) => objects.put(Class::List, key, packed.into()).await,
            Self::ActionCache(cache) => cache.put_list(key, packed).await,
        }
    }

    pub fn test_key() -> Digest {
        Digest::of(b"doctor")
    }

    /// Finds out whether the service takes any write at all.
    pub async fn put_test_list(&self) -> Result<(), NetFailure> {
        self.put_list(Self::test_key(), &EntryList::default()).await
    }

    /// Renews a list, if that is due.
    pub async fn keep_list(&self, key: Digest) -> Result<Presence, NetFailure> {
        match self {
            Self::Objects(objects) => objects.keep_list(key).await,
            Self::ActionCache(_) => Ok(Presence::Fresh),
        }
    }

    /// Looks for a blob, and renews it if that is due.
    pub async fn keep_blob(&self, blob: Blob, spool: &Path) -> Result<Presence, NetFailure> {
        match self {
            Self::Objects(objects) => objects.keep_blob(blob, spool).await,
            // The question itself extends the blob's life there.
            Self::ActionCache(cache) => match cache.connection.missing([blob]).await?[..] {
                [] => Ok(Presence::Fresh),
                _ => Ok(Presence::Missing),
            },
        }
    }

    /// `packed` is the blob's file in the local store, and has been checked.
    pub async fn put_blob(&self, blob: Blob, packed: Arc<File>) -> Result<(), NetFailure> {
        match self {
            Self::Objects(objects) => {
                let packed = Content::left_in(packed)?;
                match objects.put(Class::Blob, blob.digest, packed).await {
                    // The object is there, and its name says what it holds.
                    Err(NetFailure::MayNotReplace) => Ok(()),
                    sent => sent,
                }
            }
            Self::ActionCache(cache) if cache.connection.missing([blob]).await?.is_empty() => {
                Ok(())
            }
            Self::ActionCache(cache) => {
                let content = frame::left_packed(blob, Some(packed));
                cache.connection.write(blob, content).await
            }
        }
    }
}
