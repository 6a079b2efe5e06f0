//! This file is one call's view of a remote cache. It limits the time that the call waits, over all
//! of its requests.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::client::RemoteClient;
use super::uploads::Notice;
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::lock;
use crate::store::entry::EntryList;
use crate::store::net::transfer_time;
use crate::store::remote_tier::{RemoteTier, ServiceFault, Upload};

pub struct RemoteView {
    client: Arc<RemoteClient>,
    patience: Patience,
    /// The keys that the remote lacked. A stage may look twice, but need not wait twice.
    absent: Mutex<HashSet<Digest>>,
}

impl RemoteView {
    pub fn new(client: Arc<RemoteClient>, timeout: Duration) -> Self {
        Self {
            client,
            patience: Patience::new(timeout),
            absent: Mutex::default(),
        }
    }
}

impl RemoteTier for RemoteView {
    fn list(&self, key: Digest) -> Result<Option<EntryList>, ServiceFault> {
        if lock(&self.absent).contains(&key) {
            return Ok(None);
        }
        let list = self
            .patience
            .wait(0, |limit| self.client.list(key, limit))?;
        if list.is_none() {
            lock(&self.absent).insert(key);
        }
        Ok(list)
    }

    fn blobs(
        &self,
        blobs: &[Blob],
        spool_directory: &Path,
    ) -> Result<Vec<Option<Content>>, ServiceFault> {
        let download = |limit| self.client.blobs(blobs, spool_directory, limit);
        self.patience.wait(Blob::total_size(blobs), download)
    }

    fn upload(&self, upload: Upload) {
        self.client.upload(upload);
    }

    fn take_upload_fault(&self) -> Option<String> {
        let queue = &self.client.uploads.queue;
        let failure = queue.take(Notice::Failure);
        failure.or_else(|| queue.take(Notice::Refusal))
    }
}

/// The time that a call may still wait. Stages that wait side by side use it up only once.
struct Patience(Mutex<WaitingClock>);

struct WaitingClock {
    left: Duration,
    last_reading: Instant,
    waiting_stages: usize,
}

impl WaitingClock {
    fn advance(&mut self) {
        if self.waiting_stages > 0 {
            self.left = self.left.saturating_sub(self.last_reading.elapsed());
        }
        self.last_reading = Instant::now();
    }
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self(Mutex::new(WaitingClock {
            left: limit,
            last_reading: Instant::now(),
            waiting_stages: 0,
        }))
    }

    /// Runs a request that downloads `bytes`, and tells it how long it may take.
    fn wait<T>(&self, bytes: u64, request: impl FnOnce(Duration) -> T) -> T {
        let mut clock = lock(&self.0);
        clock.advance();
        clock.waiting_stages += 1;
        clock.left = clock.left.saturating_add(transfer_time(bytes));
        let limit = clock.left;
        drop(clock);

        let result = request(limit);
        let mut clock = lock(&self.0);
        clock.advance();
        clock.waiting_stages -= 1;
        result
    }
}
