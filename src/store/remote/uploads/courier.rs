//! This file takes one entry of the local store to a remote cache.

use futures::future::try_join_all;

use crate::base::digest::Digest;
use crate::store::entry::{Entry, EntryId, EntryList};
use crate::store::frame;
use crate::store::local::Disk;
use crate::store::net::NetFailure;
use crate::store::remote::backend::{Backend, Download};
use crate::store::remote_tier::{Upload, UploadReason};
use crate::store::signing::{self, Trust};

pub struct Courier {
    disk: Disk,
    pub trust: Trust,
    /// An upload reads the remote's list and writes it back, so two with one key must take turns.
    list_locks: [tokio::sync::Mutex<()>; 64],
}

/// How an upload leaves the queue.
pub enum UploadEnd {
    /// The entry was sent. The service is likely to lack these entries too.
    Sent(Vec<EntryId>),
    /// The entry was not sent, for this reason, which is no fault of the service.
    Needless(&'static str),
    /// The service takes other entries, but not this one.
    Refused(NetFailure),
}

impl Courier {
    pub fn new(disk: Disk, trust: Trust) -> Self {
        Self {
            disk,
            trust,
            list_locks: std::array::from_fn(|_| Default::default()),
        }
    }

    /// An error is a failure of the whole service, after which the upload must stay queued.
    pub async fn deliver(
        &self,
        backend: &Backend,
        upload: Upload,
    ) -> Result<UploadEnd, NetFailure> {
        let mut result = self.send(backend, upload).await;
        if let Err(NetFailure::Other(_) | NetFailure::Local(_)) = result {
            backend.put_test_list().await?;
            // The service takes writes now. It may have been down before, so the entry gets another
            // try.
            result = self.send(backend, upload).await;
        }
        match result {
            Err(failure @ (NetFailure::TooLarge | NetFailure::Other(_) | NetFailure::Local(_))) => {
                Ok(UploadEnd::Refused(failure))
            }
            result => result,
        }
    }

    async fn send(&self, backend: &Backend, upload: Upload) -> Result<UploadEnd, NetFailure> {
        let key = upload.id.key;
        let local_list = self.disk.peek_list_or_empty(key)?;
        let Some(entry) = local_list.get(upload.id.variant) else {
            return Ok(UploadEnd::Needless("the local entry is gone"));
        };
        let mut also_missing = Vec::new();
        if upload.reason == UploadReason::Used {
            if !self.trust.accepts(key, entry) {
                return Ok(UploadEnd::Needless("it has no trusted signature"));
            }
            if let Some(theirs) = remote_list(backend, key).await?.get(entry.variant)
                && self.trust.accepts(key, theirs)
                && has_content(backend, theirs).await?
            {
                return Ok(UploadEnd::Needless("the remote cache has it"));
            }
            also_missing = entry.related.clone();
        }

        // The blobs go first, so that another machine never finds an entry before its content.
        let mut puts = Vec::new();
        for blob in entry.blobs() {
            let read = tokio::task::block_in_place(|| self.disk.peek_packed_blob(blob.digest));
            let Some(packed) = frame::absent_if_damaged(read)? else {
                return Ok(UploadEnd::Needless("a local blob is gone"));
            };
            puts.push(backend.put_blob(blob, packed));
        }
        try_join_all(puts).await?;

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
            return Ok(UploadEnd::Needless("it would replace a signed entry"));
        }
        list.put_first(entry.clone());
        backend.put_list(key, &list).await?;
        Ok(UploadEnd::Sent(also_missing))
    }
}

async fn remote_list(backend: &Backend, key: Digest) -> Result<EntryList, NetFailure> {
    Ok(match backend.list(key).await? {
        Download::Intact(list) => list,
        Download::Absent | Download::Damaged => EntryList::default(),
    })
}

/// A service expires its objects one by one, so a list can outlast its blobs.
async fn has_content(backend: &Backend, entry: &Entry) -> Result<bool, NetFailure> {
    let answers = try_join_all(entry.blobs().map(|blob| backend.has_blob(blob))).await?;
    Ok(!answers.contains(&false))
}
