//! This file is one call's view of a remote cache. It limits the time that the call waits, over all
//! of its requests.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::backend::Backend;
use super::backend::age::Age;
use super::client::RemoteClient;
use super::queue::Notice;
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::lock;
use crate::store::entry::EntryList;
use crate::store::net::{self, NetFailure};
use crate::store::remote_tier::{RemoteTier, ServiceFault, Upload};

/// Which process sends the uploads that calls queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    ThisProcess,
    /// A process that is started for the purpose, because this one ends with its call.
    AnotherProcess,
}

pub struct RemoteView {
    client: Arc<RemoteClient>,
    sender: Sender,
    patience: Mutex<Patience>,
    /// The keys that the remote lacked. A stage may look twice, but need not wait twice.
    absent: Mutex<HashSet<Digest>>,
    has_fetched_old: AtomicBool,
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
            has_fetched_old: AtomicBool::new(false),
        }
    }

    fn note_age<T>(&self, fetched: Option<(T, Age)>) -> Option<T> {
        let (content, age) = fetched?;
        self.has_fetched_old.fetch_or(age == Age::Due, Relaxed);
        Some(content)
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
        Ok(self.note_age(list))
    }

    fn blobs(&self, blobs: &[Blob], spool: &Path) -> Result<Vec<Option<Content>>, ServiceFault> {
        let fetched = self.download(Blob::total_size(blobs), async |backend| {
            try_join_all(blobs.iter().map(|&blob| backend.blob(blob, spool))).await
        })?;
        Ok(fetched.into_iter().map(|it| self.note_age(it)).collect())
    }

    fn has_fetched_old(&self) -> bool {
        self.has_fetched_old.load(Relaxed)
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
