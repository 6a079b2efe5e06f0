//! This file takes one entry of the local store to a remote cache.

use std::io;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::backend::{Backend, Download};
use super::speed::Speed;
use crate::base::digest::{Blob, Digest};
use crate::store::disk::Disk;
use crate::store::entry::{Entry, EntryId, EntryList};
use crate::store::net::Failure;
use crate::store::remote_tier::{Need, Upload};
use crate::store::signing::{self, Trust};
use crate::store::transfer::BACKGROUND_SLOWDOWN;

pub struct Courier {
    disk: Disk,
    pub trust: Trust,
    timeout: Duration,
    /// Two entries under one key must not both change the list that the service had before either.
    list_locks: [tokio::sync::Mutex<()>; 64],
    blob_speed: Speed,
    list_speed: Speed,
}

/// How an upload leaves the queue.
pub enum Ending {
    Sent {
        /// The entries that the service is likely to lack too.
        also_missing: Vec<EntryId>,
        is_service_slow: bool,
    },
    /// It was not sent, for this reason, which is no fault of the service.
    Needless(&'static str),
    /// The service takes other entries, but not this one.
    Refused(Failure),
}

impl Courier {
    pub fn new(disk: Disk, trust: Trust, timeout: Duration) -> Self {
        Self {
            disk,
            trust,
            timeout,
            list_locks: std::array::from_fn(|_| Default::default()),
            blob_speed: Speed::default(),
            list_speed: Speed::default(),
        }
    }

    /// An error is a failure of the whole service, after which the upload must stay queued.
    pub async fn deliver(&self, backend: &Backend, upload: Upload) -> Result<Ending, Failure> {
        let mut result = self.send(backend, upload).await;
        if let Err(Failure::Other(_)) = result {
            backend.put_test_list().await?;
            // The service works now, but may only just have come back.
            result = self.send(backend, upload).await;
        }
        match result {
            Err(failure @ (Failure::TooLarge | Failure::Other(_))) => Ok(Ending::Refused(failure)),
            result => result,
        }
    }

    async fn send(&self, backend: &Backend, upload: Upload) -> Result<Ending, Failure> {
        let key = upload.id.key;
        let local_fault = |error: io::Error| Failure::other(error.to_string());
        let local_list = self.disk.peek_list_or_empty(key).map_err(local_fault)?;
        let Some(entry) = local_list.get(upload.id.variant) else {
            return Ok(Ending::Needless("the local entry is gone"));
        };
        let mut also_missing = Vec::new();
        if upload.need == Need::IfMissing {
            if !self.trust.accepts(key, entry) {
                return Ok(Ending::Needless("it has no trusted signature"));
            }
            if let Some(theirs) = remote_list(backend, key).await?.get(entry.variant)
                && self.trust.accepts(key, theirs)
                && has_content(backend, theirs).await?
            {
                return Ok(Ending::Needless("the remote cache has it"));
            }
            also_missing = entry.related.clone();
        }

        // The blobs go first, so that another machine never finds an entry before its content.
        let mut puts = Vec::new();
        for blob in entry.blobs() {
            let read = tokio::task::block_in_place(|| self.disk.peek_packed_blob(blob.digest));
            let Some(packed) = read.map_err(local_fault)? else {
                return Ok(Ending::Needless("a local blob is gone"));
            };
            puts.push(backend.put_blob(blob, packed));
        }
        let bytes = Blob::total_size(&Vec::from_iter(entry.blobs()));
        let put_all = async { try_join_all(puts).await.map(drop) };
        let mut is_service_slow = self.is_slow(&self.blob_speed, bytes, put_all).await?;

        // The entries of other machines stay in the list. If two machines update it at the same
        // moment, one entry is lost until its next local hit.
        let lock_number = usize::from(key.0[0]) % self.list_locks.len();
        let _list_lock = self.list_locks[lock_number].lock().await;
        let mut list = remote_list(backend, key).await?;
        if let Some(theirs) = list.get(entry.variant)
            && signing::is_signed(theirs)
            && !signing::is_signed(entry)
            && has_content(backend, theirs).await?
        {
            return Ok(Ending::Needless("it would replace a signed entry"));
        }
        list.put_first(entry.clone());
        let put = backend.put_list(key, &list);
        is_service_slow |= self.is_slow(&self.list_speed, 0, put).await?;
        Ok(Ending::Sent {
            also_missing,
            is_service_slow,
        })
    }

    /// Makes a request, and returns whether requests of its kind have been too slow.
    async fn is_slow(
        &self,
        speed: &Speed,
        bytes: u64,
        put: impl Future<Output = Result<(), Failure>>,
    ) -> Result<bool, Failure> {
        let started = Instant::now();
        put.await?;
        let weighted_bytes = bytes.saturating_mul(BACKGROUND_SLOWDOWN.into());
        Ok(speed.is_too_slow_after(started.elapsed(), weighted_bytes, self.timeout))
    }
}

async fn remote_list(backend: &Backend, key: Digest) -> Result<EntryList, Failure> {
    Ok(match backend.list(key).await? {
        Download::Intact(list) => list,
        Download::Absent | Download::Damaged => EntryList::default(),
    })
}

/// A service expires its objects one by one, so a list can outlast its blobs.
async fn has_content(backend: &Backend, entry: &Entry) -> Result<bool, Failure> {
    let answers = try_join_all(entry.blobs().map(|blob| backend.has_blob(blob))).await?;
    Ok(!answers.contains(&false))
}
