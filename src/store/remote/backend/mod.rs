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

use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::EntryList;
use crate::store::frame;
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

/// What a service gave when it was asked for a list or a blob.
pub enum Download<T> {
    Intact(T),
    Absent,
    Damaged,
}

impl<T> Download<T> {
    /// Runs `check` on what was received, if anything was.
    fn checked(
        received: Option<Content>,
        check: impl FnOnce(Content) -> io::Result<T>,
    ) -> Result<Self, NetFailure> {
        match received.map(check) {
            None => Ok(Self::Absent),
            Some(Ok(value)) => Ok(Self::Intact(value)),
            Some(Err(error)) if frame::is_damage(&error) => Ok(Self::Damaged),
            Some(Err(error)) => Err(error.into()),
        }
    }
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

    pub async fn list(&self, key: Digest) -> Result<Download<EntryList>, NetFailure> {
        let received = match self {
            Self::Objects(objects) => objects.packed_list(key).await?,
            Self::ActionCache(cache) => cache.packed_list(key).await?,
        };
        let unpack = |packed: Content| frame::unpack_list(key, &packed.bytes()?);
        Download::checked(received, unpack)
    }

    pub async fn blob(
        &self,
        blob: Blob,
        spool_directory: &Path,
    ) -> Result<Download<Content>, NetFailure> {
        match self {
            Self::Objects(objects) => {
                let received = objects.packed_blob(blob, spool_directory).await?;
                Download::checked(received, |packed| frame::unpack_foreign(blob, packed))
            }
            Self::ActionCache(cache) => {
                let check = |content: Content| {
                    let is_intact = content.blob()? == blob;
                    is_intact.then_some(content).ok_or_else(frame::damage)
                };
                Download::checked(cache.blob(blob, spool_directory).await?, check)
            }
        }
    }

    pub async fn put_list(&self, key: Digest, list: &EntryList) -> Result<(), NetFailure> {
        let packed = frame::pack_list(key, list)?;
        match self {
            Self::Objects(objects) => objects.put_list(key, packed.into()).await,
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

    pub async fn has_blob(&self, blob: Blob) -> Result<bool, NetFailure> {
        match self {
            Self::Objects(objects) => objects.has_blob(blob).await,
            Self::ActionCache(cache) => cache.has_blob(blob).await,
        }
    }

    /// `packed` is the blob's file in the local store, and has been checked.
    pub async fn put_blob(&self, blob: Blob, packed: Arc<File>) -> Result<(), NetFailure> {
        match self {
            Self::Objects(objects) => objects.put_blob(blob, Content::left_in(packed)?).await,
            Self::ActionCache(cache) => {
                let content = frame::left_packed(blob, Some(packed));
                cache.put_blob(blob, content).await
            }
        }
    }
}
