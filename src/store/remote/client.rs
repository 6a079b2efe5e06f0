//! This file is the client of one remote cache. It keeps the service from slowing a build down.
//!
//! A service that fails, times out or returns damaged data is left alone for a minute. Uploads are
//! queued, so no call waits for them.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::try_join_all;

use super::backend::{Backend, Download, ROLE, credentials};
use super::uploads::{Courier, UploadListener, UploadQueue, Uploads};
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::{Config, Service};
use crate::store::entry::EntryList;
use crate::store::local::{Access, Disk};
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::{self, NetFailure, RUNTIME};
use crate::store::remote_tier::{ServiceFault, Upload};
use crate::store::signing::Trust;

/// One damaged download is only a miss. After this many, the service is rested.
const DAMAGED_DOWNLOADS_PER_REST: u64 = 3;

/// Which process sends the uploads that calls queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    ThisProcess,
    /// A process that is started for the purpose, because this one ends with its call.
    AnotherProcess,
}

pub struct RemoteClient {
    service: Service,
    credentials: Env,
    /// Settings that are not valid are kept as a failure, which the first read reports.
    backend: Result<Arc<Backend>, NetFailure>,
    /// Reads and writes rest separately. A service may refuse uploads and still serve reads, and
    /// uploads are what repairs a service whose entries are damaged.
    read_breaker: Breaker,
    damaged_downloads: AtomicU64,
    sender: Sender,
    pub uploads: Arc<Uploads>,
}

impl RemoteClient {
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
            UploadQueue::of(&config.dir, credentials::place(service, env)),
            breaker,
            service,
            Courier::new(disk, Trust::of(config)),
            listener,
        );
        Self {
            service: service.clone(),
            read_breaker: breaker("reads"),
            uploads: Arc::new(uploads),
            backend,
            credentials,
            damaged_downloads: AtomicU64::new(0),
            sender,
        }
    }

    pub fn backend(&self) -> Result<&Arc<Backend>, &NetFailure> {
        self.backend.as_ref()
    }

    pub fn is_for(&self, service: &Service, credentials: &Env, trust: &Trust) -> bool {
        self.service == *service
            && self.credentials == *credentials
            && self.uploads.courier.trust == *trust
    }

    pub fn list(&self, key: Digest, limit: Duration) -> Result<Option<EntryList>, ServiceFault> {
        let download = self.read(limit, async |backend| backend.list(key).await)?;
        self.accept(download)
    }

    pub fn blobs(
        &self,
        blobs: &[Blob],
        spool_directory: &Path,
        limit: Duration,
    ) -> Result<Vec<Option<Content>>, ServiceFault> {
        let downloads = self.read(limit, async |backend| {
            let requests = blobs.iter().map(|&it| backend.blob(it, spool_directory));
            try_join_all(requests).await
        })?;
        downloads.into_iter().map(|it| self.accept(it)).collect()
    }

    pub fn upload(&self, upload: Upload) {
        if let Err(error) = self.uploads.queue.add(upload) {
            return tracing::warn!("cannot queue an upload: {error}");
        }
        if let (Ok(backend), Sender::ThisProcess) = (&self.backend, self.sender) {
            self.uploads.start(backend, upload);
            self.uploads.resume_if_due(backend);
        }
    }

    /// Runs a request and waits up to `limit` for it, unless the service is resting.
    fn read<T>(
        &self,
        limit: Duration,
        request: impl AsyncFnOnce(&Backend) -> Result<T, NetFailure>,
    ) -> Result<T, ServiceFault> {
        let _span = tracing::debug_span!("remote_cache").entered();
        if self.read_breaker.is_resting() {
            tracing::debug!("not asking the remote cache, which is resting after a failure");
            return Err(ServiceFault::Resting);
        }
        let result = RUNTIME.block_on(async {
            let backend = self.backend.as_ref().map_err(NetFailure::clone)?;
            let answer = tokio::time::timeout(limit, request(backend)).await;
            answer.unwrap_or(Err(NetFailure::NoAnswer(self.service.timeout)))
        });
        match result {
            Ok(value) => Ok(value),
            Err(failure @ NetFailure::Local(_)) => Err(self.fault(failure)),
            Err(failure) => {
                // An upload has to read the remote's list too, so it would fail in the same way.
                self.uploads.breaker.trip();
                Err(self.rest_reads(failure))
            }
        }
    }

    /// Returns what was downloaded, or the fault to report if it is damaged.
    fn accept<T>(&self, download: Download<T>) -> Result<Option<T>, ServiceFault> {
        match download {
            Download::Intact(value) => Ok(Some(value)),
            Download::Absent => Ok(None),
            Download::Damaged => Err(self.count_damaged_download()),
        }
    }

    fn count_damaged_download(&self) -> ServiceFault {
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
    fn rest_reads(&self, problem: impl Display) -> ServiceFault {
        match self.read_breaker.trip() {
            Trip::First => self.fault(format!("{problem}; leaving it alone for a minute")),
            Trip::Repeated => ServiceFault::Resting,
        }
    }

    fn fault(&self, problem: impl Display) -> ServiceFault {
        ServiceFault::New(net::service::describe(ROLE, &self.service, problem))
    }
}
