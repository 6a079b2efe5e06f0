//! This file is the client of one remote cache. It keeps the service from slowing a build down.
//!
//! A service that fails, times out or returns damaged data is left alone for a minute. Uploads are
//! queued, so no call waits for them.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OnceCell, Semaphore};

use super::backend::{self, Backend, ROLE, credentials};
use super::queue::UploadQueue;
use crate::base::digest::Blob;
use crate::base::os::Env;
use crate::config::{Config, Service};
use crate::store::Disk;
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::{self, NetFailure, RUNTIME};
use crate::store::remote_tier::{ServiceFault, Upload};
use crate::store::signing::Trust;

/// One damaged download is only a miss. After this many, the service is rested.
const DAMAGED_DOWNLOADS_PER_REST: u64 = 3;
const PARALLEL_UPLOADS: usize = 8;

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
    pub uploads: UploadState,
    pub listener: UploadListener,
}

impl RemoteClient {
    pub fn new(
        config: &Config,
        service: &Service,
        env: &Env,
        listener: UploadListener,
    ) -> Arc<Self> {
        let env = &credentials::anchored(env, &config.cwd);
        let credentials = credentials::of(service, env);
        let secrets: Vec<&[u8]> = credentials.0.iter().map(|(_, value)| &value[..]).collect();
        let backend = if config.uploads() {
            Backend::new(service, env)
        } else {
            backend::require_existence(service).and_then(|()| Backend::new(service, env))
        };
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
            uploads: UploadState::default(),
            listener,
            backend,
            credentials,
        })
    }

    /// Whether calls should get a new client. A failed set-up may have been corrected. After any other
    /// failure, the connection may be dead or the token expired.
    pub fn is_worn_out(&self) -> bool {
        let has_rested = self.read_breaker.has_rested() || self.write_breaker.has_rested();
        self.backend.is_err() || (has_rested && self.uploads_in_progress() == 0)
    }

    /// Runs a request and waits up to `limit` for it, unless the service is resting.
    pub fn read<T>(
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

/// A function that is told about each upload that succeeds, and about the first failure of a
/// series. The error is a message for the user.
pub type UploadListener = Arc<dyn Fn(Result<(), String>) + Send + Sync>;

/// This is set once a blob has been sent.
type BlobSent = Arc<OnceCell<()>>;

/// What this process is doing about the queue.
pub struct UploadState {
    /// The uploads that this process is sending, or is about to.
    pub started: Mutex<HashSet<Upload>>,
    pub last_resumed: Mutex<Option<Instant>>,
    /// While this is set, uploads are tried even if the service is resting. A failure clears it.
    pub insists: AtomicBool,
    pub last_failure: Mutex<Option<NetFailure>>,
    pub permits: Semaphore,
    /// The blobs whose upload began a moment ago. A call's record shares blobs with its stages.
    pub recent_blobs: Mutex<HashMap<Blob, (Instant, BlobSent)>>,
    /// An upload reads the remote's list and writes it back, so two with one key must take turns.
    pub list_locks: [tokio::sync::Mutex<()>; 64],
}

impl Default for UploadState {
    fn default() -> Self {
        Self {
            started: Mutex::default(),
            last_resumed: Mutex::default(),
            insists: AtomicBool::new(false),
            last_failure: Mutex::default(),
            permits: Semaphore::new(PARALLEL_UPLOADS),
            recent_blobs: Mutex::default(),
            list_locks: std::array::from_fn(|_| Default::default()),
        }
    }
}
