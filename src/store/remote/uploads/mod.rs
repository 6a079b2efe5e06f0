//! This module sends the uploads of one remote cache, in the background. This file works through
//! the `queue`, and has the `courier` send each entry.
//!
//! An upload leaves the queue only when it has been sent, or never can be. After a failure the
//! service rests, and the queue waits for the next call after that, or for the end of the build.

mod courier;
mod queue;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tracing::Instrument;

use super::backend::{Backend, ROLE};
use crate::base::files;
use crate::base::os::lock;
use crate::config::Service;
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::{self, NetFailure, RUNTIME};
use crate::store::remote_tier::{Upload, UploadReason};
pub use courier::Courier;
use courier::UploadEnd;
use queue::UploadLock;
pub use queue::{Notice, UploadQueue, count_all};

const PARALLEL_UPLOADS: usize = 8;
/// Other processes add to the queue too, so it is read again this often while calls come.
const RESUME_INTERVAL: Duration = Duration::from_secs(10);
/// How often to look whether another process has finished an upload.
const LOCK_INTERVAL: Duration = Duration::from_millis(50);
/// A process that holds an upload for this long has been stopped.
const LONGEST_LOCK: Duration = Duration::from_secs(30);

/// A function that is told about each upload that succeeds, and about the first failure of a
/// series. The error is a message for the user.
pub type UploadListener = Arc<dyn Fn(Result<(), String>) + Send + Sync>;

pub struct Uploads {
    pub queue: UploadQueue,
    pub breaker: Breaker,
    /// This breaker stops no request. It only keeps the warnings about refused entries to one a
    /// minute.
    refusals: Breaker,
    service: Service,
    pub courier: Courier,
    listener: UploadListener,
    /// The uploads that this process is sending, or is about to.
    started: Mutex<HashSet<Upload>>,
    last_resumed: Mutex<Option<Instant>>,
    /// This is set while uploads are tried although the service is resting.
    insists: AtomicBool,
    permits: Semaphore,
    last_failure: Mutex<Option<NetFailure>>,
}

impl Uploads {
    /// `breaker` makes the breaker for a use of the service.
    pub fn new(
        queue: UploadQueue,
        breaker: impl Fn(&str) -> Breaker,
        service: &Service,
        courier: Courier,
        listener: UploadListener,
    ) -> Self {
        Self {
            queue,
            breaker: breaker("writes"),
            refusals: breaker("refusals"),
            service: service.clone(),
            courier,
            listener,
            started: Mutex::default(),
            last_resumed: Mutex::default(),
            insists: AtomicBool::new(false),
            permits: Semaphore::new(PARALLEL_UPLOADS),
            last_failure: Mutex::default(),
        }
    }

    pub fn in_progress(&self) -> usize {
        lock(&self.started).len()
    }

    pub fn take_failure(&self) -> Option<NetFailure> {
        lock(&self.last_failure).take()
    }

    /// Starts what earlier calls and other processes have left in the queue, unless that was just
    /// done.
    pub fn resume_if_due(self: &Arc<Self>, backend: &Arc<Backend>) {
        let mut last_resumed = lock(&self.last_resumed);
        let is_due = last_resumed.is_none_or(|time| time.elapsed() > RESUME_INTERVAL);
        if is_due && !self.breaker.is_resting() {
            *last_resumed = Some(Instant::now());
            let (this, backend) = (Arc::clone(self), Arc::clone(backend));
            RUNTIME.spawn_blocking(move || this.resume(&backend));
        }
    }

    pub fn resume(self: &Arc<Self>, backend: &Arc<Backend>) {
        self.queue.remove_abandoned_queues();
        for upload in self.queue.list() {
            self.start(backend, upload);
        }
    }

    /// Sends even to a resting service, until the next failure. The end of a CI job is an upload's
    /// last chance.
    pub fn insist(&self) {
        self.insists.store(true, Relaxed);
    }

    /// Starts to send an upload that is in the queue.
    pub fn start(self: &Arc<Self>, backend: &Arc<Backend>, upload: Upload) {
        if !lock(&self.started).insert(upload) {
            return;
        }
        // The span is a child of the call's, so the log shows which call an upload belongs to.
        let span = tracing::debug_span!("upload", key = upload.id.key.short()).or_current();
        let attempt = Arc::clone(self).attempt(Arc::clone(backend), upload);
        // The attempt is a task of its own, so that the count goes down even if a library panics.
        let attempt = RUNTIME.spawn(attempt.instrument(span));
        let this = Arc::clone(self);
        RUNTIME.spawn(async move {
            if attempt.await.is_err() {
                this.rest(&NetFailure::other("internal error"));
            }
            lock(&this.started).remove(&upload);
        });
    }

    fn is_resting(&self) -> bool {
        !self.insists.load(Relaxed) && self.breaker.is_resting()
    }

    async fn attempt(self: Arc<Self>, backend: Arc<Backend>, upload: Upload) {
        let waiting_since = Instant::now();
        let (_permit, queued_file) = loop {
            let permit = self.permits.acquire().await;
            if self.is_resting() {
                return tracing::debug!(
                    "the upload stays queued, since the remote cache is resting"
                );
            }
            match self.queue.lock(upload) {
                UploadLock::Ours(file) => break (permit, file),
                // Only `flush` insists, and it stops waiting at its own deadline.
                UploadLock::Taken if self.insists.load(Relaxed) => drop(permit),
                UploadLock::Taken if waiting_since.elapsed() < LONGEST_LOCK => drop(permit),
                UploadLock::Taken | UploadLock::Done => return,
            }
            tokio::time::sleep(LOCK_INTERVAL).await;
        };
        match self.courier.deliver(&backend, upload).await {
            Ok(ending) => self.conclude(&backend, ending),
            Err(failure) => {
                // The upload goes to the end of the queue, in case the service fails only for it.
                files::touch(&queued_file);
                return self.rest(&failure);
            }
        }
        self.queue.remove(upload);
    }

    fn conclude(self: &Arc<Self>, backend: &Arc<Backend>, ending: UploadEnd) {
        match ending {
            UploadEnd::Sent(also_missing) => {
                tracing::debug!("uploaded the entry");
                (self.listener)(Ok(()));
                for id in also_missing {
                    let upload = Upload {
                        id,
                        reason: UploadReason::Used,
                    };
                    if self.queue.add(upload).is_ok() {
                        self.start(backend, upload);
                    }
                }
            }
            UploadEnd::Needless(reason) => tracing::debug!("dropped the upload: {reason}"),
            UploadEnd::Refused(failure) => {
                tracing::debug!("dropped the upload: {failure}");
                if !self.refusals.is_resting() && self.refusals.trip() == Trip::First {
                    self.report(Notice::Refusal, &failure);
                }
            }
        }
    }

    fn rest(&self, failure: &NetFailure) {
        self.insists.store(false, Relaxed);
        *lock(&self.last_failure) = Some(failure.clone());
        tracing::debug!("cannot upload: {failure}");
        if self.breaker.trip() == Trip::First {
            self.report(Notice::Failure, failure);
        }
    }

    fn report(&self, notice: Notice, failure: &NetFailure) {
        let message = self.describe(failure);
        self.queue.leave(notice, &message);
        (self.listener)(Err(message));
    }

    pub fn describe(&self, failure: &NetFailure) -> String {
        net::service::describe(ROLE, &self.service, format!("cannot upload: {failure}"))
    }
}
