//! This file sends the queued uploads of one remote cache, in the background.
//!
//! An upload leaves the queue only when it has been sent, or never can be. After a failure the
//! service rests, and the queue waits for the next call after that, or for the end of the build.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::client::RemoteClient;
use super::queue::{Notice, UploadLock};
use super::sending::UploadEnd;
use crate::base::files;
use crate::base::os::lock;
use crate::store::EntryId;
use crate::store::net::breaker::Trip;
use crate::store::net::{NetFailure, RUNTIME};
use crate::store::remote_tier::{Upload, UploadReason};

/// Other processes add to the queue too, so it is read again this often while calls come.
const RESUME_INTERVAL: Duration = Duration::from_secs(10);
/// How often to look whether another process has finished an upload.
const LOCK_INTERVAL: Duration = Duration::from_millis(50);
/// A process that holds an upload for this long has been stopped.
const LONGEST_LOCK: Duration = Duration::from_secs(30);

impl RemoteClient {
    pub fn uploads_in_progress(&self) -> usize {
        lock(&self.uploads.started).len()
    }

    /// Starts what earlier calls and other processes have left in the queue, unless that was just
    /// done.
    pub fn resume_uploads_if_due(self: &Arc<Self>) {
        let mut last_resumed = lock(&self.uploads.last_resumed);
        let is_due = last_resumed.is_none_or(|time| time.elapsed() > RESUME_INTERVAL);
        if is_due && !self.write_breaker.is_resting() {
            *last_resumed = Some(Instant::now());
            let this = Arc::clone(self);
            RUNTIME.spawn_blocking(move || this.resume_uploads());
        }
    }

    pub fn resume_uploads(self: &Arc<Self>) {
        self.queue.remove_abandoned_queues();
        for upload in self.queue.list() {
            self.start_upload(upload);
        }
    }

    /// Starts to send an upload that is in the queue.
    pub fn start_upload(self: &Arc<Self>, upload: Upload) {
        if !lock(&self.uploads.started).insert(upload) {
            return;
        }
        // The span is a child of the call's, so the log shows which call an upload belongs to.
        let span = tracing::debug_span!("upload", key = upload.id.key.short()).or_current();
        let attempt = Arc::clone(self).attempt(upload);
        // The attempt is a task of its own, so that the count goes down even if a library panics.
        let attempt = RUNTIME.spawn(attempt.instrument(span));
        let this = Arc::clone(self);
        RUNTIME.spawn(async move {
            if attempt.await.is_err() {
                this.rest(&NetFailure::other("internal error"));
            }
            lock(&this.uploads.started).remove(&upload);
        });
    }

    async fn attempt(self: Arc<Self>, upload: Upload) {
        let waiting_since = Instant::now();
        let (_permit, queued_file) = loop {
            let permit = self.uploads.permits.acquire().await;
            let insists = self.uploads.insists.load(Relaxed);
            if !insists && self.write_breaker.is_resting() {
                tracing::debug!("the upload stays queued, since the remote cache is resting");
                return;
            }
            match self.queue.lock(upload) {
                UploadLock::Ours(file) => break (permit, file),
                // Only `flush` insists, and it stops waiting at its own deadline.
                UploadLock::Taken if insists => drop(permit),
                UploadLock::Taken if waiting_since.elapsed() < LONGEST_LOCK => drop(permit),
                UploadLock::Taken | UploadLock::Done => return,
            }
            tokio::time::sleep(LOCK_INTERVAL).await;
        };
        if let Err(failure) = self.deliver(upload).await {
            // The upload goes to the end of the queue, in case the service fails only for it.
            files::touch(&queued_file);
            return self.rest(&failure);
        }
        self.queue.remove(upload);
    }

    /// An error is a failure of the whole service, after which the upload must stay queued.
    async fn deliver(self: &Arc<Self>, upload: Upload) -> Result<(), NetFailure> {
        let backend = self.backend.as_ref().map_err(NetFailure::clone)?;
        let mut result = self.send(backend, upload).await;
        if let Err(NetFailure::Other(_) | NetFailure::Local(_)) = result {
            match backend.put_test_list().await {
                Ok(()) | Err(NetFailure::MayNotReplace) => {}
                Err(failure) => return Err(failure),
            }
            // The service takes writes now. It may have been down before, so the entry gets another
            // try.
            result = self.send(backend, upload).await;
        }
        match result {
            Ok(UploadEnd::Sent(related)) => {
                tracing::debug!("uploaded the entry");
                (self.listener)(Ok(()));
                self.look_after(related);
            }
            Ok(UploadEnd::Renewed(related)) => {
                tracing::debug!("renewed the entry");
                self.look_after(related);
            }
            Ok(UploadEnd::Needless(reason)) => tracing::debug!("dropped the upload: {reason}"),
            Err(failure @ (NetFailure::NoAnswer(_) | NetFailure::Passing(_))) => {
                return Err(failure);
            }
            // The service takes other entries, but not this one.
            Err(failure) => {
                tracing::debug!("dropped the upload: {failure}");
                if !self.refusals.is_resting() && self.refusals.trip() == Trip::First {
                    self.report(Notice::Refusal, &failure);
                }
            }
        }
        Ok(())
    }

    /// Has these entries sent or renewed, as if they had given hits.
    fn look_after(self: &Arc<Self>, entries: Vec<EntryId>) {
        let reason = UploadReason::Used;
        for upload in entries.into_iter().map(|id| Upload { id, reason }) {
            if self.queue.add(upload).is_ok() {
                self.start_upload(upload);
            }
        }
    }

    fn rest(&self, failure: &NetFailure) {
        self.uploads.insists.store(false, Relaxed);
        *lock(&self.uploads.last_failure) = Some(failure.clone());
        tracing::debug!("cannot upload: {failure}");
        if self.write_breaker.trip() == Trip::First {
            self.report(Notice::Failure, failure);
        }
    }

    fn report(&self, notice: Notice, failure: &NetFailure) {
        let message = self.describe(format!("cannot upload: {failure}"));
        self.queue.leave(notice, &message);
        (self.listener)(Err(message));
    }
}
