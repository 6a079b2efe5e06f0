//! This file sends the queued uploads of one remote cache, in the background.
//!
//! An upload leaves the queue only when it has been sent, or never can be. After a failure the
//! service rests, and the queue waits for the next call after that, or for the end of the build.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tracing::Instrument;

use super::backend::{Backend, Download, ROLE};
use super::queue::{Claim, Queue};
use super::speed::Speed;
use crate::config::Service;
use crate::digest::Digest;
use crate::files;
use crate::net::breaker::{Breaker, Trip};
use crate::net::{self, Failure, RUNTIME};
use crate::os::lock;
use crate::store::disk::Disk;
use crate::store::entry::{Entry, EntryList};
use crate::store::remote_tier::{Need, Upload};
use crate::store::signing::Trust;

const PARALLEL_UPLOADS: usize = 8;
/// Other processes add to the queue too, so it is read again this often while calls come.
const RESUME_INTERVAL: Duration = Duration::from_secs(10);
/// How often to look whether another process has finished an upload.
const CLAIM_INTERVAL: Duration = Duration::from_millis(50);
/// A process that holds an upload for this long has been stopped.
const LONGEST_CLAIM: Duration = Duration::from_secs(30);

/// A function that is told about each upload that succeeds, and about the first failure of a
/// series. The error is a message for the user.
pub type UploadListener = Arc<dyn Fn(Result<(), String>) + Send + Sync>;

pub struct Uploads {
    pub queue: Queue,
    pub breaker: Breaker,
    service: Service,
    disk: Disk,
    trust: Trust,
    listener: UploadListener,
    /// The uploads that this process is sending, or is about to.
    started: Mutex<HashSet<Upload>>,
    last_resumed: Mutex<Option<Instant>>,
    /// This is set while uploads are tried although the service is resting.
    insists: AtomicBool,
    permits: Semaphore,
    /// Two entries under one key must not both change the list that the service had before either.
    list_locks: [tokio::sync::Mutex<()>; 64],
    blob_speed: Speed,
    list_speed: Speed,
    /// The latest failure, until the user has been told.
    untold_fault: Mutex<Option<String>>,
}

/// How an upload left the queue.
enum Ending {
    Sent,
    /// It was not sent, for this reason, which is no fault of the service.
    Needless(&'static str),
}

impl Uploads {
    pub fn new(
        queue: Queue,
        breaker: Breaker,
        service: &Service,
        disk: Disk,
        trust: Trust,
        listener: UploadListener,
    ) -> Self {
        Self {
            queue,
            breaker,
            service: service.clone(),
            disk,
            trust,
            listener,
            started: Mutex::default(),
            last_resumed: Mutex::default(),
            insists: AtomicBool::new(false),
            permits: Semaphore::new(PARALLEL_UPLOADS),
            list_locks: std::array::from_fn(|_| Default::default()),
            blob_speed: Speed::default(),
            list_speed: Speed::default(),
            untold_fault: Mutex::default(),
        }
    }

    pub fn in_progress(&self) -> usize {
        lock(&self.started).len()
    }

    pub fn take_fault(&self) -> Option<String> {
        lock(&self.untold_fault).take()
    }

    pub fn has_trust(&self, trust: &Trust) -> bool {
        self.trust == *trust
    }

    /// Starts what earlier calls and other processes have left in the queue, unless that was just done.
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

    /// Ignores a rest until the next failure. The end of a CI job is an upload's last chance.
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
                this.rest(&Failure::other("internal error"));
            }
            lock(&this.started).remove(&upload);
        });
    }

    fn is_resting(&self) -> bool {
        !self.insists.load(Relaxed) && self.breaker.is_resting()
    }

    async fn attempt(self: Arc<Self>, backend: Arc<Backend>, upload: Upload) {
        let waiting_since = Instant::now();
        let (_permit, claim) = loop {
            let permit = self.permits.acquire().await;
            if self.is_resting() {
                return tracing::debug!(
                    "the upload stays queued, since the remote cache is resting"
                );
            }
            match self.queue.claim(upload) {
                Claim::Ours(claim) => break (permit, claim),
                Claim::Taken if waiting_since.elapsed() < LONGEST_CLAIM => drop(permit),
                Claim::Taken | Claim::Done => return,
            }
            tokio::time::sleep(CLAIM_INTERVAL).await;
        };
        match self.send(&backend, upload).await {
            Ok(Ending::Sent) => {
                tracing::debug!("uploaded the entry");
                (self.listener)(Ok(()));
            }
            Ok(Ending::Needless(reason)) => tracing::debug!("dropped the upload: {reason}"),
            Err(failure @ Failure::TooLarge) => self.report(&failure),
            Err(failure) => {
                // It goes to the end of the queue, in case the service refuses only this one.
                files::touch(&claim);
                return self.rest(&failure);
            }
        }
        self.queue.remove(upload);
    }

    async fn send(
        self: &Arc<Self>,
        backend: &Arc<Backend>,
        upload: Upload,
    ) -> Result<Ending, Failure> {
        let key = upload.id.key;
        let local_list = self.disk.peek_list_or_empty(key);
        let Some(entry) = local_list.get(upload.id.variant) else {
            return Ok(Ending::Needless("the local entry is gone"));
        };
        if upload.need == Need::IfMissing {
            let remote_list = remote_list(backend, key).await?;
            let theirs = remote_list.get(entry.variant);
            let is_trusted = |entry: &Entry| self.trust.accepts(key, entry);
            if theirs.is_some_and(is_trusted) || !is_trusted(entry) {
                return Ok(Ending::Needless(
                    "the remote cache has it, or would not be believed",
                ));
            }
            self.offer_related(backend, entry);
        }

        // The blobs go first, so that another machine never finds an entry before its content.
        for blob in entry.blobs() {
            let read = tokio::task::block_in_place(|| self.disk.peek_packed_blob(blob.digest));
            let Ok(Some(packed)) = read else {
                return Ok(Ending::Needless("a local blob is gone"));
            };
            let put = backend.put_blob(blob, packed);
            self.watching(&self.blob_speed, blob.size, put).await?;
        }

        // The entries of other machines stay in the list. If two machines update it at the same
        // moment, one entry is lost until its next local hit.
        let _list_lock = self.list_locks[usize::from(key.0[0]) % self.list_locks.len()]
            .lock()
            .await;
        let mut list = remote_list(backend, key).await?;
        list.put_first(entry.clone());
        self.watching(&self.list_speed, 0, backend.put_list(key, &list))
            .await?;
        Ok(Ending::Sent)
    }

    /// A remote that lacks a call's record is likely to lack its stages too.
    fn offer_related(self: &Arc<Self>, backend: &Arc<Backend>, entry: &Entry) {
        for &id in &entry.related {
            let need = Need::IfMissing;
            if self.queue.add(Upload { id, need }).is_ok() {
                self.start(backend, Upload { id, need });
            }
        }
    }

    /// Rests a slow service, but lets this upload go on.
    async fn watching(
        &self,
        speed: &Speed,
        bytes: u64,
        put: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        put.await?;
        if speed.is_too_slow_after(started.elapsed(), bytes, self.service.timeout) {
            self.rest(&Failure::other("it answers too slowly"));
        }
        Ok(())
    }

    fn rest(&self, failure: &Failure) {
        self.insists.store(false, Relaxed);
        if self.breaker.trip() == Trip::First {
            self.report(failure);
        }
    }

    fn report(&self, failure: &Failure) {
        let problem = format!("cannot upload: {failure}");
        tracing::debug!("{problem}");
        let message = net::service::describe(ROLE, &self.service, problem);
        *lock(&self.untold_fault) = Some(message.clone());
        (self.listener)(Err(message));
    }
}

async fn remote_list(backend: &Backend, key: Digest) -> Result<EntryList, Failure> {
    Ok(match backend.list(key).await? {
        Download::Intact(list) => list,
        Download::Absent | Download::Damaged => EntryList::default(),
    })
}
