//! The remote tier: checks what a service returns, uploads in the background, and rests the service when it fails.

mod action_cache;
mod objects;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::sync::Semaphore;

use super::{Blob, Disk, EntryId, Record, RemoteFault, RemoteTier, frame};
use crate::config::{Config, Service};
use crate::digest::Digest;
use crate::net::breaker::Breaker;
use crate::net::{self, Failure, RUNTIME};
use crate::os::{Env, lock};
use action_cache::ActionCache;
use objects::Objects;

const ROLE: &str = "remote cache";
/// Waiting uploads are ids; only the running ones hold content.
const MAX_WAITING_UPLOADS: usize = 100_000;
const PARALLEL_UPLOADS: usize = 4;
/// One bad entry is a miss. This many say that the service is not to be believed.
const MAX_RUBBISH: u64 = 3;
/// A look-up that takes longer than this counts towards the timeout, though it succeeds.
const BRISK: Duration = Duration::from_millis(500);

/// Hears how each upload ended.
pub type UploadListener = Arc<dyn Fn(Result<(), String>) + Send + Sync>;

/// The remotes that calls have asked for. Each call's own settings and credentials choose one.
pub struct Remotes {
    known: Mutex<Vec<Arc<Remote>>>,
    listener: UploadListener,
}

enum Backend {
    Objects(Objects),
    ActionCache(ActionCache),
}

struct Remote {
    service: Service,
    credentials: Env,
    backend: Result<Backend, Failure>,
    /// Apart, because uploads repair what cannot be read, and a refused upload says nothing about reading.
    reads: Breaker,
    writes: Breaker,
    rubbish: AtomicU64,
    slow_millis: AtomicU64,
    waiting: Mutex<usize>,
    drained: Condvar,
    uploading: Semaphore,
    listener: UploadListener,
}

impl Remotes {
    pub fn new(listener: UploadListener) -> Self {
        Self {
            known: Mutex::default(),
            listener,
        }
    }

    pub fn get(&self, config: &Config, env: &Env) -> Option<Arc<dyn RemoteTier>> {
        let (service, credentials) = (config.remote.as_ref()?, objects::credentials(env));
        let mut known = lock(&self.known);
        if let Some(remote) = known
            .iter()
            .find(|remote| remote.service == *service && remote.credentials == credentials)
        {
            return Some(remote.clone());
        }
        // Short-lived credentials would otherwise pile up.
        if known.len() >= 8 {
            known.retain(|remote| Arc::strong_count(remote) > 1);
        }
        known.push(Arc::new(Remote::new(
            &config.dir,
            service,
            credentials,
            self.listener.clone(),
        )));
        Some(known.last()?.clone())
    }

    pub fn waiting_uploads(&self) -> usize {
        lock(&self.known)
            .iter()
            .map(|remote| *lock(&remote.waiting))
            .sum()
    }

    /// Waits for the uploads. After a failure the rest are dropped at once.
    pub fn drain(&self) {
        let known = lock(&self.known).clone();
        known.iter().for_each(|remote| {
            drop(
                remote
                    .drained
                    .wait_while(lock(&remote.waiting), |waiting| *waiting > 0),
            )
        });
    }
}

/// Reads from the service and, unless it is `readonly`, writes to it, however it fared lately.
pub fn check(service: &Service, env: &Env, readonly: bool) -> Result<(), String> {
    let check = async {
        let (backend, key) = (
            Backend::new(service, &objects::credentials(env))?,
            Digest::of(b"doctor"),
        );
        backend.record(key).await?;
        if readonly {
            Ok(())
        } else {
            backend.put_record(key, &Record::default()).await
        }
    };
    RUNTIME
        .block_on(check)
        .map_err(|failure| net::describe(ROLE, service, &failure))
}

impl Backend {
    fn new(service: &Service, credentials: &Env) -> Result<Self, Failure> {
        let _runtime = RUNTIME.enter();
        match service.url.starts_with("grpc") {
            true => ActionCache::new(service).map(Self::ActionCache),
            false => Objects::new(service, credentials).map(Self::Objects),
        }
    }

    /// In its packed form.
    async fn record(&self, key: Digest) -> Result<Option<Vec<u8>>, Failure> {
        match self {
            Self::Objects(objects) => objects.record(key).await,
            Self::ActionCache(cache) => cache.record(key).await,
        }
    }

    /// The inner `None` is rubbish.
    async fn blob(&self, blob: Blob) -> Result<Option<Option<Vec<u8>>>, Failure> {
        Ok(match self {
            Self::Objects(objects) => objects
                .blob(blob)
                .await?
                .map(|packed| frame::unpack_checked(blob, &packed)),
            Self::ActionCache(cache) => cache
                .blob(blob)
                .await?
                .map(|content| Some(content).filter(|content| Blob::of(content) == blob)),
        })
    }

    async fn put_blob(&self, blob: Blob, packed: Vec<u8>) -> Result<(), Failure> {
        match self {
            Self::Objects(objects) => objects.put_blob(blob, packed).await,
            Self::ActionCache(cache) => {
                cache
                    .put_blob(
                        blob,
                        &frame::unpack(blob, &packed).ok_or("a local blob is damaged")?,
                    )
                    .await
            }
        }
    }

    async fn put_record(&self, key: Digest, record: &Record) -> Result<(), Failure> {
        let packed = frame::pack_record(key, record).map_err(|error| error.to_string())?;
        match self {
            Self::Objects(objects) => objects.put_record(key, packed).await,
            Self::ActionCache(cache) => cache.put_record(key, record, packed).await,
        }
    }
}

impl Remote {
    fn new(
        cache_dir: &Path,
        service: &Service,
        credentials: Env,
        listener: UploadListener,
    ) -> Self {
        let secrets: Vec<&[u8]> = credentials.0.iter().map(|(_, value)| &value[..]).collect();
        Self {
            service: service.clone(),
            backend: Backend::new(service, &credentials),
            reads: Breaker::new(cache_dir, "reads", service, &secrets),
            writes: Breaker::new(cache_dir, "writes", service, &secrets),
            credentials,
            rubbish: AtomicU64::new(0),
            slow_millis: AtomicU64::new(0),
            waiting: Mutex::new(0),
            drained: Condvar::new(),
            uploading: Semaphore::new(PARALLEL_UPLOADS),
            listener,
        }
    }

    fn read<'a, T, F: Future<Output = Result<T, Failure>>>(
        &'a self,
        request: impl FnOnce(&'a Backend) -> F,
    ) -> Result<T, RemoteFault> {
        if self.reads.is_resting() {
            return Err(RemoteFault::Resting);
        }
        let result = self
            .backend
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|backend| RUNTIME.block_on(request(backend)));
        result.map_err(|failure| {
            self.writes.trip();
            self.rest(&failure)
        })
    }

    fn rest(&self, failure: &str) -> RemoteFault {
        let fault = net::describe(
            ROLE,
            &self.service,
            &format!("{failure}; leaving it alone for a minute"),
        );
        if self.reads.trip() {
            RemoteFault::New(fault)
        } else {
            RemoteFault::Resting
        }
    }

    fn rubbish(&self) -> RemoteFault {
        const FAILURE: &str = "an entry is damaged";
        match self.rubbish.fetch_add(1, Relaxed) % MAX_RUBBISH + 1 {
            MAX_RUBBISH => self.rest(FAILURE),
            _ => RemoteFault::New(net::describe(ROLE, &self.service, FAILURE)),
        }
    }

    /// Returns whether anything was sent.
    async fn send(&self, from: Disk, id: EntryId) -> Result<bool, Failure> {
        let _turn = self.uploading.acquire().await;
        let (Ok(backend), false) = (&self.backend, self.writes.is_resting()) else {
            return Ok(false);
        };
        let local = from.peek_record(id.key).ok().flatten().unwrap_or_default();
        let Some(entry) = local
            .0
            .into_iter()
            .find(|entry| entry.variant == id.variant)
        else {
            return Ok(false);
        };
        for blob in entry.blobs().collect::<Vec<_>>() {
            let Ok(Some(packed)) = tokio::task::block_in_place(|| from.packed_blob(blob.digest))
            else {
                return Ok(false);
            };
            backend.put_blob(blob, packed).await?;
        }
        // Other machines' entries stay. If two write at once, one entry is lost, and is a miss.
        let mut record = backend
            .record(id.key)
            .await?
            .and_then(|packed| frame::unpack_record(id.key, &packed))
            .unwrap_or_default();
        record.put_first(entry);
        backend.put_record(id.key, &record).await.map(|()| true)
    }
}

impl RemoteTier for Remote {
    fn record(&self, key: Digest) -> Result<Option<Record>, RemoteFault> {
        let started = Instant::now();
        let packed = self.read(|backend| backend.record(key))?;
        let excess = started.elapsed().saturating_sub(BRISK).as_millis() as u64;
        if excess == 0 {
            self.slow_millis.store(0, Relaxed);
        } else if u128::from(self.slow_millis.fetch_add(excess, Relaxed) + excess)
            > self.service.timeout.as_millis()
        {
            self.slow_millis.store(0, Relaxed);
            return Err(self.rest("it answers too slowly"));
        }
        packed
            .map(|packed| frame::unpack_record(key, &packed).ok_or_else(|| self.rubbish()))
            .transpose()
    }

    fn blobs(&self, blobs: &[Blob]) -> Result<Vec<Option<Vec<u8>>>, RemoteFault> {
        let fetched =
            self.read(|backend| try_join_all(blobs.iter().map(|&blob| backend.blob(blob))))?;
        fetched
            .into_iter()
            .map(|found| {
                found
                    .map(|content| content.ok_or_else(|| self.rubbish()))
                    .transpose()
            })
            .collect()
    }

    fn upload(self: Arc<Self>, from: Disk, id: EntryId) {
        {
            let mut waiting = lock(&self.waiting);
            if *waiting >= MAX_WAITING_UPLOADS {
                return;
            }
            *waiting += 1;
        }
        RUNTIME.spawn(async move {
            // A task of its own, so that the count goes down even if a library panics.
            let sender = self.clone();
            match tokio::spawn(async move { sender.send(from, id).await })
                .await
                .unwrap_or_else(|_| Err("internal error".into()))
            {
                Ok(true) => (self.listener)(Ok(())),
                Err(failure) if self.writes.trip() => (self.listener)(Err(net::describe(
                    ROLE,
                    &self.service,
                    &format!("cannot upload: {failure}"),
                ))),
                Ok(false) | Err(_) => {}
            }
            *lock(&self.waiting) -= 1;
            self.drained.notify_all();
        });
    }
}
