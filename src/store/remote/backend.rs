//! This file gives the two families of remote cache one interface, and checks what they return.

use std::io;

use super::action_cache::ActionCache;
use super::objects::Objects;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::EntryList;
use crate::store::frame;
use crate::store::net::{Failure, RUNTIME};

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
    /// Classifies the bytes that were received, if any, by what `check` makes of them.
    fn checked(
        received: Option<Vec<u8>>,
        check: impl FnOnce(Vec<u8>) -> io::Result<T>,
    ) -> Result<Self, Failure> {
        match received.map(check) {
            None => Ok(Self::Absent),
            Some(Ok(value)) => Ok(Self::Intact(value)),
            Some(Err(error)) if frame::is_damage(&error) => Ok(Self::Damaged),
            Some(Err(error)) => Err(Failure::other(format!("cannot unpack a download: {error}"))),
        }
    }
}

impl Backend {
    pub fn new(service: &Service, env: &Env) -> Result<Self, Failure> {
        let _runtime = RUNTIME.enter();
        if service.url.starts_with("grpc") {
            ActionCache::new(service).map(Self::ActionCache)
        } else {
            Objects::new(service, env).map(Self::Objects)
        }
    }

    pub async fn list(&self, key: Digest) -> Result<Download<EntryList>, Failure> {
        let received = match self {
            Self::Objects(objects) => objects.packed_list(key).await?,
            Self::ActionCache(cache) => cache.packed_list(key).await?,
        };
        let unpack = |packed: Vec<u8>| frame::unpack_list(key, &packed);
        Download::checked(received, unpack)
    }

    pub async fn blob(&self, blob: Blob) -> Result<Download<Vec<u8>>, Failure> {
        match self {
            Self::Objects(objects) => {
                let unpack = |packed: Vec<u8>| frame::unpack_checked(blob, &packed);
                Download::checked(objects.packed_blob(blob).await?, unpack)
            }
            Self::ActionCache(cache) => {
                let check = |content: Vec<u8>| {
                    let is_intact = Blob::of(&content) == blob;
                    is_intact.then_some(content).ok_or_else(frame::damage)
                };
                Download::checked(cache.blob(blob).await?, check)
            }
        }
    }

    pub async fn put_list(&self, key: Digest, list: &EntryList) -> Result<(), Failure> {
        let packed =
            frame::pack_list(key, list).map_err(|error| Failure::other(error.to_string()))?;
        match self {
            Self::Objects(objects) => objects.put_list(key, packed).await,
            Self::ActionCache(cache) => cache.put_list(key, list, packed).await,
        }
    }

    pub fn test_key() -> Digest {
        Digest::of(b"doctor")
    }

    /// Finds out whether the service takes any write at all.
    pub async fn put_test_list(&self) -> Result<(), Failure> {
        self.put_list(Self::test_key(), &EntryList::default()).await
    }

    pub async fn has_blob(&self, blob: Blob) -> Result<bool, Failure> {
        match self {
            Self::Objects(objects) => objects.has_blob(blob).await,
            Self::ActionCache(cache) => cache.has_blob(blob).await,
        }
    }

    pub async fn put_blob(&self, blob: Blob, packed: Vec<u8>) -> Result<(), Failure> {
        match self {
            Self::Objects(objects) => objects.put_blob(blob, packed).await,
            Self::ActionCache(cache) => {
                let content = frame::unpack(blob, &packed)
                    .map_err(|error| Failure::other(format!("cannot unpack a blob: {error}")))?;
                cache.put_blob(blob, &content).await
            }
        }
    }
}
