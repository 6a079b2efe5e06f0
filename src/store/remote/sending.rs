//! This file makes sure that a remote cache has one entry: it renews the remote's copy, or sends the
//! local one.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::sync::MutexGuard;

use super::backend::Backend;
use super::backend::age::{Age, Presence};
use super::client::RemoteClient;
use crate::base::digest::{Blob, Digest};
use crate::base::os::lock;
use crate::store::entry::{EntryList, MAX_ENTRIES};
use crate::store::net::NetFailure;
use crate::store::remote_tier::{Upload, UploadReason};
use crate::store::signing::is_signed;
use crate::store::{Entry, EntryId, frame};

/// A new blob is not sent again for this long.
const RECENT: Duration = Duration::from_secs(60);

/// How an upload leaves the queue, if the service does not refuse it.
pub enum UploadEnd {
    /// The entry was sent. The service is likely to lack these entries too.
    Sent(Vec<EntryId>),
    /// The service's copy was renewed. These entries are likely to be as old.
    Renewed(Vec<EntryId>),
    /// The entry was not sent, for this reason, which is no fault of the service.
    Needless(&'static str),
}

impl RemoteClient {
    pub async fn send(&self, backend: &Backend, upload: Upload) -> Result<UploadEnd, NetFailure> {
        let EntryId { key, variant } = upload.id;
        let was_used = upload.reason == UploadReason::Used;
        if was_used && let Some(end) = self.keep_their_copy(backend, upload.id).await? {
            return Ok(end);
        }
        let local_list = self.disk.peek_list_or_empty(key)?;
        let Some(entry) = local_list.get(variant) else {
            return Ok(UploadEnd::Needless("the local entry is gone"));
        };
        if !self.trust.accepts(key, entry) {
            return Ok(UploadEnd::Needless("it has no trusted signature"));
        }

        // The blobs go first, so that another machine never finds an entry before its content.
        let mut puts = Vec::new();
        for blob in entry.blobs() {
            let read = tokio::task::block_in_place(|| self.disk.peek_packed_blob(blob.digest));
            let Some(packed) = frame::absent_if_damaged(read)? else {
                return Ok(UploadEnd::Needless("a local blob is gone"));
            };
            puts.push(self.send_blob(backend, blob, packed, upload.reason));
        }
        try_join_all(puts).await?;

        // The entries of other machines stay in the list. If two machines update it at the same
        // moment, one entry is lost until its next local hit.
        let _list_lock = self.lock_list(key).await;
        let (mut list, _) = backend.list_or_empty(key).await?;
        if let Some(theirs) = list.get(variant)
            && is_signed(theirs)
            && !is_signed(entry)
            && self.keep_blobs(backend, theirs).await? != Presence::Missing
        {
            return Ok(UploadEnd::Needless("it would replace a signed entry"));
        }
        if !make_room(&mut list, entry) {
            return Ok(UploadEnd::Needless("it would push out a signed entry"));
        }
        list.put_first(entry.clone());
        backend.put_list(key, &list).await?;
        // The entries that a new one was made from have uploads of their own.
        let related = if was_used { &entry.related[..] } else { &[] };
        Ok(UploadEnd::Sent(related.to_vec()))
    }

    /// Returns `None` unless the remote has the whole entry.
    async fn keep_their_copy(
        &self,
        backend: &Backend,
        EntryId { key, variant }: EntryId,
    ) -> Result<Option<UploadEnd>, NetFailure> {
        let (list, age) = backend.list_or_empty(key).await?;
        let Some(theirs) = list.get(variant).filter(|it| self.trust.accepts(key, it)) else {
            return Ok(None);
        };
        let mut presence = self.keep_blobs(backend, theirs).await?;
        if age == Age::Due && presence != Presence::Missing {
            let _list_lock = self.lock_list(key).await;
            presence = presence.max(backend.keep_list(key).await?);
        }
        Ok(match presence {
            Presence::Fresh => Some(UploadEnd::Needless("the remote cache has it")),
            Presence::Renewed => Some(UploadEnd::Renewed(theirs.related.clone())),
            Presence::Missing => None,
        })
    }

    /// A service expires its objects one by one, so a list can outlast its blobs.
    async fn keep_blobs(&self, backend: &Backend, entry: &Entry) -> Result<Presence, NetFailure> {
        let spool = self.disk.spool_directory();
        let answers = try_join_all(entry.blobs().map(|it| backend.keep_blob(it, &spool))).await?;
        Ok(answers.into_iter().max().unwrap_or(Presence::Fresh))
    }

    async fn send_blob(
        &self,
        backend: &Backend,
        blob: Blob,
        packed: Arc<File>,
        reason: UploadReason,
    ) -> Result<(), NetFailure> {
        if reason == UploadReason::Used {
            return match backend
                .keep_blob(blob, &self.disk.spool_directory())
                .await?
            {
                Presence::Missing => backend.put_blob(blob, packed).await,
                Presence::Fresh | Presence::Renewed => Ok(()),
            };
        }
        // The remote is not asked about a new entry's blobs, because its copies may be damaged.
        let sent = {
            let mut recent = lock(&self.uploads.recent_blobs);
            recent.retain(|_, (since, _)| since.elapsed() < RECENT);
            let unsent = || (Instant::now(), Arc::default());
            recent.entry(blob).or_insert_with(unsent).1.clone()
        };
        sent.get_or_try_init(|| backend.put_blob(blob, packed))
            .await?;
        Ok(())
    }

    async fn lock_list(&self, key: Digest) -> MutexGuard<'_, ()> {
        let locks = &self.uploads.list_locks;
        locks[usize::from(key.0[0]) % locks.len()].lock().await
    }
}

/// A full list loses an unsigned entry first, and no signed entry for an unsigned one. Returns
/// whether `entry` may be added.
fn make_room(list: &mut EntryList, entry: &Entry) -> bool {
    if list.entries.len() < MAX_ENTRIES || list.get(entry.variant).is_some() {
        return true;
    }
    let oldest_unsigned = list.entries.iter().rposition(|it| !is_signed(it));
    if let Some(position) = oldest_unsigned {
        list.entries.remove(position);
    }
    oldest_unsigned.is_some() || is_signed(entry)
}
