//! This file is the client of one remote cache. It keeps the service from slowing a build down.
//!
//! A service that fails, is slow or returns damaged data is left alone for a minute. Uploads are
//! queued, so no call waits for them.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::backend::{Backend, Download, ROLE};
use super::courier::Courier;
use super::credentials;
use super::queue::{Notice, Queue};
use super::speed::Speed;
use super::uploads::{UploadListener, Uploads};
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::{Config, Service};
use crate::store::disk::{Access, Disk};
use crate::store::entry::EntryList;
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::{self, Failure, RUNTIME};
use crate::store::remote_tier::{RemoteFault, RemoteTier, Upload};
use crate::store::signing::Trust;

/// One damaged download is only a miss. After this many, the service is no longer trusted.
const DAMAGED_DOWNLOADS_PER_REST: u64 = 3;

/// Which process sends the uploads that calls queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    ThisProcess,
    /// This process ends with its call.
    AnotherProcess,
}

pub struct Client {
    service: Service,
    credentials: Env,
    /// Settings that are not valid are kept as a failure, which the first read reports.
    backend: Result<Arc<Backend>, Failure>,
    /// Reads and writes rest separately. A service may refuse uploads and still serve reads, and
    /// uploads are what repairs a service whose entries are damaged.
    read_breaker: Breaker,
    damaged_downloads: AtomicU64,
    list_speed: Speed,
    blob_speed: Speed,
    sender: Sender,
    pub uploads: Arc<Uploads>,
}

impl RemoteTier for Client {
    fn list(&self, key: Digest, limit: Duration) -> Result<Option<EntryList>, RemoteFault> {
        let request = async |backend: &Backend| backend.list(key).await;
        let download = self.read(&self.list_speed, 0, limit, request)?;
        self.accept(download)
    }

    fn blobs(&self, blobs: &[Blob], limit: Duration) -> Result<Vec<Option<Vec<u8>>>, RemoteFault> {
        let bytes = Blob::total_size(blobs);
        let downloads = self.read(&self.blob_speed, bytes, limit, async |backend| {
            try_join_all(blobs.iter().map(|&blob| backend.blob(blob))).await
        })?;
        downloads
            .into_iter()
            .map(|download| self.accept(download))
            .collect()
    }

    fn upload(&self, upload: Upload) {
        if let Err(error) = self.uploads.queue.add(upload) {
            return tracing::warn!("cannot queue an upload: {error}");
        }
        if let (Ok(backend), Sender::ThisProcess) = (&self.backend, self.sender) {
            self.uploads.start(backend, upload);
            self.uploads.resume_if_due(backend);
        }
    }

    fn take_upload_fault(&self) -> Option<String> {
        let notices = [Notice::Failure, Notice::Refusal];
        notices
            .into_iter()
            .find_map(|it| self.uploads.queue.take(it))
    }
}

impl Client {
    pub fn new(
        config: &Config,
        service: &Service,
        env: &Env,
        sender: Sender,
        listener: UploadListener,
    ) -> Self {
        let credentials = credentials::of(env);
        let secrets: Vec<&[u8]> = credentials.0.iter().map(|(_, value)| &value[..]).collect();
        let backend = Backend::new(service, env).map(Arc::new);
        let breaker =
            |role: &str| Breaker::new(&config.dir, role, service, &secrets).after(&backend);
        let disk = Disk::new(&config.dir, config.max_size, Access::ReadOnly);
        let uploads = Uploads::new(
            Queue::of(&config.dir, credentials::place(service, env)),
            breaker,
            service,
            Courier::new(disk, Trust::of(config), service.timeout),
            listener,
        );
        Self {
            service: service.clone(),
            read_breaker: breaker("reads"),
            uploads: Arc::new(uploads),
            backend,
            credentials,
            damaged_downloads: AtomicU64::new(0),
            list_speed: Speed::default(),
            blob_speed: Speed::default(),
            sender,
        }
    }

    pub fn backend(&self) -> Result<&Arc<Backend>, &Failure> {
        self.backend.as_ref()
    }

    pub fn is_for(&self, service: &Service, credentials: &Env, trust: &Trust) -> bool {
        self.service == *service
            && self.credentials == *credentials
            && self.uploads.courier.trust == *trust
    }

    /// Runs a request for `bytes` and waits up to `limit` for it, unless the service is resting.
    fn read<T>(
        &self,
        speed: &Speed,
        bytes: u64,
        limit: Duration,
        request: impl AsyncFnOnce(&Backend) -> Result<T, Failure>,
    ) -> Result<T, RemoteFault> {
        let _span = tracing::debug_span!("remote_cache").entered();
        if self.read_breaker.is_resting() {
            tracing::debug!("not asking the remote cache, which is resting after a failure");
            return Err(RemoteFault::Resting);
        }
        let started = Instant::now();
        let result = RUNTIME.block_on(async {
            let backend = self.backend.as_ref().map_err(Failure::clone)?;
            let answer = tokio::time::timeout(limit, request(backend)).await;
            answer.unwrap_or(Err(Failure::NoAnswer(self.service.timeout)))
        });
        match result {
            Ok(_) if speed.is_too_slow_after(started.elapsed(), bytes, self.service.timeout) => {
                Err(self.rest_reads("it answers too slowly"))
            }
            Ok(value) => Ok(value),
            Err(failure) => {
                // An upload has to read the remote's list too, so it would fail in the same way.
                self.uploads.breaker.trip();
                Err(self.rest_reads(failure))
            }
        }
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
            self.fault(problem)
        }
    }

    /// Stops reading from the service for a minute, and returns the fault to report.
    fn rest_reads(&self, problem: impl Display) -> RemoteFault {
        match self.read_breaker.trip() {
            Trip::First => self.fault(format!("{problem}; leaving it alone for a minute")),
            Trip::Repeated => RemoteFault::Resting,
        }
    }

    fn fault(&self, problem: impl Display) -> RemoteFault {
        RemoteFault::New(net::service::describe(ROLE, &self.service, problem))
    }
}
