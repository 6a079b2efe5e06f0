//! This file is the client of one remote cache. It keeps the service from slowing a build down.
//!
//! A service that fails, times out or returns damaged data is left alone for a minute. Each call
//! has a limit on the time that it waits, over all of its requests. Uploads are queued, so no call
//! waits for them.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::backend::{Backend, ROLE, credentials};
use super::queue::{Notice, UploadQueue};
use super::uploads::{UploadListener, Uploads};
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::{Env, lock};
use crate::config::{Config, Service};
use crate::store::Disk;
use crate::store::entry::EntryList;
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::{self, NetFailure, RUNTIME};
use crate::store::remote_tier::{RemoteTier, ServiceFault, Upload};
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

/// The state that all calls with the same settings and credentials share.
pub struct RemoteClient {
    pub service: Service,
    pub credentials: Env,
    pub trust: Trust,
    /// Settings that are not valid are kept as a failure, which the first read reports.
    pub backend: Result<Backend, NetFailure>,
    /// Reads and writes rest separately. A service may refuse uploads and still serve reads, and
    /// uploads are what repairs a service whose entries are damaged.
    read_breaker: Breaker,
    pub write_breaker: Breaker,
    /// This breaker stops no request. It only keeps the warnings about refused entries to one a
    /// minute.
    pub refusals: Breaker,
    damaged_downloads: AtomicU64,
    pub disk: Disk,
    pub queue: UploadQueue,
    pub uploads: Uploads,
    pub listener: UploadListener,
}

impl RemoteClient {
    pub fn new(
        config: &Config,
        service: &Service,
        env: &Env,
        listener: UploadListener,
    ) -> Arc<Self> {
        let credentials = credentials::of(env);
        let secrets: Vec<&[u8]> = credentials.0.iter().map(|(_, value)| &value[..]).collect();
        let backend = Backend::new(service, env);
        let breaker = |role| Breaker::new(&config.dir, role, service, &secrets).after(&backend);
        Arc::new(Self {
            service: service.clone(),
            trust: Trust::of(config),
            read_breaker: breaker("reads"),
            write_breaker: breaker("writes"),
            refusals: breaker("refusals"),
            damaged_downloads: AtomicU64::new(0),
            disk: Disk::read_only(config),
            queue: UploadQueue::of(&config.dir, credentials::place(service, env)),
            uploads: Uploads::default(),
            listener,
            backend,
            credentials,
        })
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
        result.map_err(|failure| self.after_failed_read(failure))
    }

    /// Rests the service if the failure calls for that, and returns the fault to report.
    fn after_failed_read(&self, failure: NetFailure) -> ServiceFault {
        let needs_rest = match failure {
            NetFailure::Local(_) => false,
            NetFailure::Damaged => {
                tracing::debug!("the remote cache returned damaged data");
                let count = self.damaged_downloads.fetch_add(1, Relaxed) + 1;
                count.is_multiple_of(DAMAGED_DOWNLOADS_PER_REST)
            }
            _ => {
                // An upload has to read the remote's list too, so it would fail in the same way.
                self.write_breaker.trip();
                true
            }
        };
        if !needs_rest {
            return ServiceFault::New(self.describe(failure));
        }
        if self.read_breaker.trip() == Trip::Repeated {
            return ServiceFault::Resting;
        }
        ServiceFault::New(self.describe(format!("{failure}; leaving it alone for a minute")))
    }

    pub fn describe(&self, problem: impl Display) -> String {
        net::service::describe(ROLE, &self.service, problem)
    }
}

/// One call's use of a client.
pub struct RemoteView {
    client: Arc<RemoteClient>,
    sender: Sender,
    patience: Mutex<Patience>,
    /// The keys that the remote lacked. A stage may look twice, but need not wait twice.
    absent: Mutex<HashSet<Digest>>,
}

/// The time that a call may still wait. Stages that wait side by side use it up only once.
struct Patience {
    left: Duration,
    last_reading: Instant,
    waiting_stages: usize,
}

impl Patience {
    fn advance(&mut self) {
        if self.waiting_stages > 0 {
            self.left = self.left.saturating_sub(self.last_reading.elapsed());
        }
        self.last_reading = Instant::now();
    }
}

impl RemoteView {
    pub fn new(client: Arc<RemoteClient>, sender: Sender) -> Self {
        let patience = Patience {
            left: client.service.timeout,
            last_reading: Instant::now(),
            waiting_stages: 0,
        };
        Self {
            client,
            sender,
            patience: Mutex::new(patience),
            absent: Mutex::default(),
        }
    }

    /// Runs a request that downloads `bytes`, within the time that the call has left.
    fn download<T>(
        &self,
        bytes: u64,
        request: impl AsyncFnOnce(&Backend) -> Result<T, NetFailure>,
    ) -> Result<T, ServiceFault> {
        let mut patience = lock(&self.patience);
        patience.advance();
        patience.waiting_stages += 1;
        patience.left = patience.left.saturating_add(net::transfer_time(bytes));
        let limit = patience.left;
        drop(patience);

        let result = self.client.read(limit, request);
        let mut patience = lock(&self.patience);
        patience.advance();
        patience.waiting_stages -= 1;
        result
    }
}

impl RemoteTier for RemoteView {
    fn list(&self, key: Digest) -> Result<Option<EntryList>, ServiceFault> {
        if lock(&self.absent).contains(&key) {
            return Ok(None);
        }
        let list = self.download(0, async |backend| backend.list(key).await)?;
        if list.is_none() {
            lock(&self.absent).insert(key);
        }
        Ok(list)
    }

    fn blobs(&self, blobs: &[Blob], spool: &Path) -> Result<Vec<Option<Content>>, ServiceFault> {
        self.download(Blob::total_size(blobs), async |backend| {
            try_join_all(blobs.iter().map(|&blob| backend.blob(blob, spool))).await
        })
    }

    fn upload(&self, upload: Upload) {
        if let Err(error) = self.client.queue.add(upload) {
            return tracing::warn!("cannot queue an upload: {error}");
        }
        if self.sender == Sender::ThisProcess && self.client.backend.is_ok() {
            self.client.start_upload(upload);
            self.client.resume_uploads_if_due();
        }
    }

    fn take_upload_fault(&self) -> Option<String> {
        let failure = self.client.queue.take(Notice::Failure);
        failure.or_else(|| self.client.queue.take(Notice::Refusal))
    }
}
