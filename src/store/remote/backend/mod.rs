//! This module speaks the protocols of remote caches. This file gives them one interface, and
//! checks what they return.
//!
//! `action_cache` is Bazel's Remote Execution API. Every other service is a store of named
//! `objects`, reached through `http`, `redis` or an `operator` of opendal.

mod action_cache;
mod clouds;
pub mod credentials;
mod http;
mod objects;
mod operator;
mod redis;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;

use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::{Entry, EntryList};
use crate::store::frame;
use crate::store::layout::Class;
use crate::store::net::{NetFailure, RUNTIME};
use action_cache::ActionCache;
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

impl Backend {
    pub fn new(service: &Service, env: &Env) -> Result<Self, NetFailure> {
        let _runtime = RUNTIME.enter();
        if service.url.starts_with("grpc") {
            ActionCache::new(service).map(Self::ActionCache)
        } else {
            Objects::new(service, env).map(Self::Objects)
        }
    }

    pub async fn list(&self, key: Digest) -> Result<Option<EntryList>, NetFailure> {
        let received = match self {
            Self::Objects(objects) => objects.packed_list(key).await?,
            Self::ActionCache(cache) => cache.packed_list(key).await?,
        };
        let list = received.map(|packed| frame::unpack_list(key, &packed));
        list.transpose().map_err(failed_check)
    }

    /// Like [`Self::list`], but a list that is absent or damaged counts as empty.
    pub async fn list_or_empty(&self, key: Digest) -> Result<EntryList, NetFailure> {
        match self.list(key).await {
            Err(NetFailure::Damaged) => Ok(EntryList::default()),
            list => Ok(list?.unwrap_or_default()),
        }
    }

    /// A large blob goes to an unnamed file in the directory `spool`.
    pub async fn blob(&self, blob: Blob, spool: &Path) -> Result<Option<Content>, NetFailure> {
        let new_spool = || Content::spool(blob.size, spool);
        let received = match self {
            Self::Objects(objects) => objects.packed_blob(blob, new_spool).await?,
            Self::ActionCache(cache) => cache.connection.read_into(blob, new_spool).await?,
        };
        let Some(received) = received.map(Content::of_spool).transpose()? else {
            return Ok(None);
        };
        let content = match self {
            Self::Objects(_) => frame::unpack_foreign(blob, received).map_err(failed_check)?,
            Self::ActionCache(_) if received.blob()? == blob => received,
            Self::ActionCache(_) => return Err(NetFailure::Damaged),
        };
        Ok(Some(content))
    }

    pub async fn put_list(&self, key: Digest, list: &EntryList) -> Result<(), NetFailure> {
        let packed = frame::pack_list(key, list)?;
        match self {
            Self::Objects(objects) => objects.put(Class::List, key, packed.into()).await,
            Self::ActionCache(cache) => cache.put_list(key, list, packed).await,
        }
    }

    pub fn test_key() -> Digest {
        Digest::of(b"doctor")
    }

    /// Finds out whether the service takes any write at all.
    pub async fn put_test_list(&self) -> Result<(), NetFailure> {
        self.put_list(Self::test_key(), &EntryList::default()).await
    }

    /// A service expires its objects one by one, so a list can outlast its blobs.
    pub async fn has_content(&self, entry: &Entry) -> Result<bool, NetFailure> {
        let answers = try_join_all(entry.blobs().map(|blob| self.has_blob(blob))).await?;
        Ok(!answers.contains(&false))
    }

    async fn has_blob(&self, blob: Blob) -> Result<bool, NetFailure> {
        match self {
            Self::Objects(objects) => objects.has_blob(blob).await,
            Self::ActionCache(cache) => Ok(cache.connection.missing([blob]).await?.is_empty()),
        }
    }

    /// `packed` is the blob's file in the local store, and has been checked.
    pub async fn put_blob(&self, blob: Blob, packed: Arc<File>) -> Result<(), NetFailure> {
        match self {
            Self::Objects(objects) => {
                let packed = Content::left_in(packed)?;
                objects.put(Class::Blob, blob.digest, packed).await
            }
            Self::ActionCache(_) if self.has_blob(blob).await? => Ok(()),
            Self::ActionCache(cache) => {
                let content = frame::left_packed(blob, Some(packed));
                cache.connection.write(blob, content).await
            }
        }
    }
}
