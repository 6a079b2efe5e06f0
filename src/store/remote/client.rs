//! This file is the client of one remote cache. It keeps the service from slowing a build down.
//!
//! A service that fails, is slow or returns damaged data is left alone for a minute. Uploads run in
//! the background, so no call waits for them.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::backend::{Backend, Download};
use crate::config::Service;
use crate::digest::{Blob, Digest};
use crate::net::breaker::{Breaker, Trip};
use crate::net::{self, Failure, RUNTIME};
use crate::os::{Env, lock};
use crate::store::disk::Disk;
use crate::store::entry::{EntryId, EntryList};
use crate::store::remote_tier::{RemoteFault, RemoteTier};

/// This can be large because an upload that waits holds only an id, and no content.
const MAX_PENDING_UPLOADS: usize = 100_000;
const PARALLEL_UPLOADS: usize = 4;
/// One damaged download is only a miss. After this many, the service is no longer trusted.
const DAMAGED_DOWNLOADS_PER_REST: u64 = 3;
/// A look-up that succeeds but takes longer than this counts as slow.
const SLOW_LOOKUP: Duration = Duration::from_millis(500);

/// A function that is told about each upload that succeeds, and about the first failure of a
/// series. The error is a message for the user.
pub type UploadListener = Arc<dyn Fn(Result<(), String>) + Send + Sync>;

pub struct Client {
    service: Service,
    credentials: Env,
    /// Settings that are not valid are kept as a failure, which the first read reports.
    backend: Result<Backend, Failure>,
    /// Reads and writes rest separately. A service may refuse uploads and still serve reads, and
    /// uploads are what repairs a service whose entries are damaged.
    read_breaker: Breaker,
    write_breaker: Breaker,
    damaged_downloads: AtomicU64,
    /// The time by which the latest unbroken series of slow look-ups exceeded [`SLOW_LOOKUP`].
    excess_millis: AtomicU64,
    /// The number of uploads that are waiting or running.
    pending_uploads: Mutex<usize>,
    upload_ended: Condvar,
    upload_permits: Semaphore,
    listener: UploadListener,
}

/// How an upload ended, if it did not fail.
enum Upload {
    Sent,
    /// The upload was given up for this reason, which is not a new fault of the service.
    Dropped(&'static str),
}

/// Returns a message for the user about a problem with a remote cache.
pub fn describe(service: &Service, problem: impl Display) -> String {
    net::service::describe("remote cache", service, problem)
}

impl RemoteTier for Client {
    fn list(&self, key: Digest) -> Result<Option<EntryList>, RemoteFault> {
        let started = Instant::now();
        let download = self.read(async |backend| backend.list(key).await)?;
        self.check_speed(started.elapsed())?;
        self.accept(download)
    }

    fn blobs(&self, blobs: &[Blob]) -> Result<Vec<Option<Vec<u8>>>, RemoteFault> {
        let downloads = self.read(async |backend| {
            let requests = blobs.iter().map(|&blob| backend.blob(blob));
            try_join_all(requests).await
        })?;
        downloads
            .into_iter()
            .map(|download| self.accept(download))
            .collect()
    }

    fn upload(self: Arc<Self>, from: Disk, id: EntryId) {
        let mut pending_uploads = lock(&self.pending_uploads);
        if *pending_uploads >= MAX_PENDING_UPLOADS {
            tracing::debug!(
                key = id.key.short(),
                "too many uploads wait; dropped this one"
            );
            return;
        }
        *pending_uploads += 1;
        drop(pending_uploads);

        // The span is a child of the call's, so the log shows which call an upload belongs to.
        let span = tracing::debug_span!("upload", key = id.key.short()).or_current();
        RUNTIME.spawn(self.run_upload(from, id).instrument(span));
    }
}

impl Client {
    pub fn new(
        cache_dir: &Path,
        service: &Service,
        credentials: Env,
        listener: UploadListener,
    ) -> Self {
        let secrets: Vec<&[u8]> = credentials.0.iter().map(|(_, value)| &value[..]).collect();
        let backend = Backend::new(service, &credentials);
        let breaker = |role| Breaker::new(cache_dir, role, service, &secrets).after(&backend);
        Self {
            service: service.clone(),
            read_breaker: breaker("reads"),
            write_breaker: breaker("writes"),
            backend,
            credentials,
            damaged_downloads: AtomicU64::new(0),
            excess_millis: AtomicU64::new(0),
            pending_uploads: Mutex::new(0),
            upload_ended: Condvar::new(),
            upload_permits: Semaphore::new(PARALLEL_UPLOADS),
            listener,
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.backend.is_ok()
    }

    pub fn is_for(&self, service: &Service, credentials: &Env) -> bool {
        self.service == *service && self.credentials == *credentials
    }

    pub fn pending_uploads(&self) -> usize {
        *lock(&self.pending_uploads)
    }

    pub fn wait_for_uploads(&self) {
        let pending = lock(&self.pending_uploads);
        drop(self.upload_ended.wait_while(pending, |count| *count > 0));
    }

    /// Runs a request and waits for its result, unless the service is resting.
    fn read<T>(
        &self,
        request: impl AsyncFnOnce(&Backend) -> Result<T, Failure>,
    ) -> Result<T, RemoteFault> {
        let _span = tracing::debug_span!("remote_cache").entered();
        if self.read_breaker.is_resting() {
            tracing::debug!("not asking the remote cache, which is resting after a failure");
            return Err(RemoteFault::Resting);
        }
        let result = match &self.backend {
            Ok(backend) => RUNTIME.block_on(request(backend)),
            Err(failure) => Err(failure.clone()),
        };
        result.map_err(|failure| {
            // An upload has to read the remote's list too, so it would fail in the same way.
            self.write_breaker.trip();
            self.rest_reads(failure)
        })
    }

    /// Rests a service whose slow look-ups in a row have together wasted more than its timeout.
    /// Such a service never times out, but it delays every call.
    fn check_speed(&self, lookup_time: Duration) -> Result<(), RemoteFault> {
        let excess = lookup_time.saturating_sub(SLOW_LOOKUP).as_millis() as u64;
        if excess == 0 {
            self.excess_millis.store(0, Relaxed);
            return Ok(());
        }
        let total_excess = self.excess_millis.fetch_add(excess, Relaxed) + excess;
        if u128::from(total_excess) > self.service.timeout.as_millis() {
            self.excess_millis.store(0, Relaxed);
            return Err(self.rest_reads("it answers too slowly"));
        }
        Ok(())
    }

    /// Returns what was downloaded, or the fault to report if it is damaged.
    fn accept<T>(&self, download: Download<T>) -> Result<Option<T>, RemoteFault> {
        match download {
            Download::Intact(value) => Ok(Some(value)),
            Download::Absent => Ok(None),
            Download::Damaged => Err(self.count_damaged_download()),
        }
    }

    fn count_damaged_download(&self) -> RemoteFault {
        let problem = "an entry is damaged";
        tracing::debug!("the remote cache returned damaged data");
        let count = self.damaged_downloads.fetch_add(1, Relaxed) + 1;
        if count.is_multiple_of(DAMAGED_DOWNLOADS_PER_REST) {
            self.rest_reads(problem)
        } else {
            RemoteFault::New(describe(&self.service, problem))
        }
    }

    /// Stops reading from the service for a minute, and returns the fault to report.
    fn rest_reads(&self, problem: impl Display) -> RemoteFault {
        match self.read_breaker.trip() {
            Trip::First => {
                let problem = format!("{problem}; leaving it alone for a minute");
                RemoteFault::New(describe(&self.service, problem))
            }
            Trip::Repeated => RemoteFault::Resting,
        }
    }

    /// Sends one entry, reports the outcome, and takes the upload off the count.
    async fn run_upload(self: Arc<Self>, from: Disk, id: EntryId) {
        // Sending is a task of its own, so that the count goes down even if a library panics.
        let client = Arc::clone(&self);
        let sending = async move { client.send(&from, id).await };
        let result = match tokio::spawn(sending.in_current_span()).await {
            Ok(result) => result,
            Err(_panic) => Err(Failure::other("internal error")),
        };
        self.report_upload(result);
        *lock(&self.pending_uploads) -= 1;
        self.upload_ended.notify_all();
    }

    async fn send(&self, from: &Disk, id: EntryId) -> Result<Upload, Failure> {
        let _permit = self.upload_permits.acquire().await;
        let Ok(backend) = &self.backend else {
            return Ok(Upload::Dropped("the remote cache's settings are not valid"));
        };
        if self.write_breaker.is_resting() {
            return Ok(Upload::Dropped("the remote cache is resting"));
        }
        let Some(entry) = from.peek_list_or_empty(id.key).get(id.variant).cloned() else {
            return Ok(Upload::Dropped("the local entry is gone"));
        };

        // The blobs go first, so that another machine never finds an entry before its content.
        for blob in entry.blobs() {
            let read = tokio::task::block_in_place(|| from.peek_packed_blob(blob.digest));
            let Ok(Some(packed)) = read else {
                return Ok(Upload::Dropped("a local blob is gone"));
            };
            backend.put_blob(blob, packed).await?;
        }

        // The entries of other machines stay in the list. If two machines update it at the same
        // moment, one entry is lost, which costs only a miss.
        let mut list = match backend.list(id.key).await? {
            Download::Intact(list) => list,
            Download::Absent | Download::Damaged => EntryList::default(),
        };
        list.put_first(entry);
        backend.put_list(id.key, &list).await?;
        Ok(Upload::Sent)
    }

    fn report_upload(&self, result: Result<Upload, Failure>) {
        match result {
            Ok(Upload::Sent) => {
                tracing::debug!("uploaded the entry");
                (self.listener)(Ok(()));
            }
            Ok(Upload::Dropped(reason)) => tracing::debug!("dropped the upload: {reason}"),
            Err(failure) => {
                let problem = format!("cannot upload: {failure}");
                tracing::debug!("{problem}");
                if self.write_breaker.trip() == Trip::First {
                    (self.listener)(Err(describe(&self.service, problem)));
                }
            }
        }
    }
}
