//! Bytes by key, in a local tier and an optional remote one. Knows nothing of CUDA.
//!
//! No operation here fails: a fault is a miss, and is noted for the caller to report.

#[cfg(feature = "cli")]
mod bundle;
mod disk;
mod frame;
mod record;
#[cfg(feature = "cli")]
pub mod remote;
mod upkeep;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::digest::Digest;
use crate::os::lock;
pub use disk::Disk;
pub use record::{Blob, Entry, EntryId, Record};

/// A store that others share. Everything that it returns has been checked against its digest.
pub trait RemoteTier: Send + Sync {
    fn record(&self, key: Digest) -> Result<Option<Record>, RemoteFault>;
    /// One round trip for all of them.
    fn blobs(&self, blobs: &[Blob]) -> Result<Vec<Option<Vec<u8>>>, RemoteFault>;
    /// Sends a local entry in the background.
    fn upload(self: Arc<Self>, from: Disk, id: EntryId);
}

pub enum RemoteFault {
    New(String),
    /// The remote failed lately, and is being left alone.
    Resting,
}

/// What one call did with the store.
#[derive(Clone, Default)]
pub struct Usage {
    pub faults: Vec<String>,
    pub remote_faults: Vec<String>,
    pub remote_hits: u64,
    pub writes: u64,
    pub write_errors: u64,
    pub write_time: Duration,
}

/// One call's view of the store.
pub struct Store {
    pub disk: Disk,
    remote: Option<Arc<dyn RemoteTier>>,
    readonly: bool,
    uploads: bool,
    usage: Mutex<Usage>,
}

pub struct Found<T> {
    pub entry: Entry,
    /// What `applies` made of the entry's condition.
    pub verdict: T,
    /// The contents of `entry.parts`.
    pub parts: Vec<Vec<u8>>,
}

impl Store {
    pub fn new(config: &Config, remote: Option<Arc<dyn RemoteTier>>) -> Self {
        let disk = Disk::new(&config.dir, config.max_size, config.readonly);
        Self {
            disk,
            remote,
            readonly: config.readonly,
            uploads: !config.remote_readonly,
            usage: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// The first whole entry under `key` whose condition `applies`. An entry without one is offered no bytes.
    pub fn find<T>(
        &self,
        key: Digest,
        mut applies: impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        self.find_local(key, &mut applies)
            .or_else(|| self.find_remote(key, &mut applies))
    }

    pub fn find_local<T>(
        &self,
        key: Digest,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        let record = self.noting(self.disk.record(key))??;
        record.0.into_iter().enumerate().find_map(|(rank, entry)| {
            let condition = entry.condition.map_or(Some(Vec::new()), |blob| {
                self.noting(self.disk.peek_blob(blob))?
            })?;
            let verdict = applies(&entry, &condition)?;
            entry
                .condition
                .filter(|_| !self.readonly)
                .into_iter()
                .for_each(|blob| self.disk.mark_used(blob));
            let parts = entry
                .parts
                .iter()
                .map(|&(_, blob)| self.local_blob(blob))
                .collect::<Option<_>>()?;
            if rank > 0 && !self.readonly {
                let _ = self
                    .disk
                    .update(key, |record| record.put_first(entry.clone()));
            }
            Some(Found {
                entry,
                verdict,
                parts,
            })
        })
    }

    /// Three round trips: the record, its entries' conditions, and the parts of the one that applies.
    fn find_remote<T>(
        &self,
        key: Digest,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        let remote = self.remote.as_deref()?;
        let record = self.noting_remote(remote.record(key))??;
        let conditions: Vec<Blob> = record
            .0
            .iter()
            .filter_map(|entry| entry.condition)
            .collect();
        let mut conditions = self.fetch(remote, &conditions)?.into_iter();
        let (entry, condition, verdict) = record.0.into_iter().find_map(|entry| {
            let condition = if entry.condition.is_some() {
                conditions.next()??
            } else {
                Vec::new()
            };
            applies(&entry, &condition).map(|verdict| (entry, condition, verdict))
        })?;
        let wanted: Vec<Blob> = entry.parts.iter().map(|&(_, blob)| blob).collect();
        let parts: Vec<_> = self
            .fetch(remote, &wanted)?
            .into_iter()
            .collect::<Option<_>>()?;
        lock(&self.usage).remote_hits += 1;
        self.put_local(key, &entry, &condition, &parts);
        Some(Found {
            entry,
            verdict,
            parts,
        })
    }

    fn fetch(&self, remote: &dyn RemoteTier, blobs: &[Blob]) -> Option<Vec<Option<Vec<u8>>>> {
        let local: Vec<_> = blobs.iter().map(|&blob| self.local_blob(blob)).collect();
        let missing: Vec<_> = blobs
            .iter()
            .zip(&local)
            .filter(|(_, have)| have.is_none())
            .map(|(&blob, _)| blob)
            .collect();
        let fetched = if missing.is_empty() {
            Vec::new()
        } else {
            self.noting_remote(remote.blobs(&missing))?
        };
        let mut fetched = fetched.into_iter();
        Some(
            local
                .into_iter()
                .map(|have| have.or_else(|| fetched.next()?))
                .collect(),
        )
    }

    /// `parts` holds the contents of `entry.parts`.
    pub fn put(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[impl AsRef<[u8]>],
    ) -> Option<EntryId> {
        let id = self.put_local(key, entry, condition, parts)?;
        if let Some(remote) = self.remote.clone().filter(|_| self.uploads) {
            remote.upload(self.disk.clone(), id);
        }
        Some(id)
    }

    fn put_local(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[impl AsRef<[u8]>],
    ) -> Option<EntryId> {
        if self.readonly {
            return None;
        }
        let started = Instant::now();
        let contents = entry
            .condition
            .map(|_| condition)
            .into_iter()
            .chain(parts.iter().map(AsRef::as_ref));
        // Blobs first: a record never names what has not been written.
        let written = (entry.blobs().zip(contents))
            .try_for_each(|(blob, content)| self.disk.put_blob(blob, content))
            .and_then(|()| {
                self.disk
                    .update(key, |record| record.put_first(entry.clone()))
            })
            .and_then(|()| self.disk.keep_within_limit());
        let written = self.noting(written);
        let mut usage = lock(&self.usage);
        usage.write_time += started.elapsed();
        *(if written.is_some() {
            &mut usage.writes
        } else {
            &mut usage.write_errors
        }) += 1;
        written.map(|()| EntryId {
            key,
            variant: entry.variant,
        })
    }

    fn local_blob(&self, blob: Blob) -> Option<Vec<u8>> {
        self.noting(self.disk.blob(blob))?
    }

    fn noting<T>(&self, result: io::Result<T>) -> Option<T> {
        let note = |error: io::Error| {
            let fault = match error.kind() {
                io::ErrorKind::InvalidData => error.to_string(),
                _ => format!(
                    "cannot use the cache in {}: {error}",
                    self.disk.root.display()
                ),
            };
            tracing::warn!("{fault}");
            lock(&self.usage).faults.push(fault);
        };
        result.map_err(note).ok()
    }

    fn noting_remote<T>(&self, result: Result<T, RemoteFault>) -> Option<T> {
        if let Err(RemoteFault::New(fault)) = &result {
            lock(&self.usage).remote_faults.push(fault.clone());
        }
        result.ok()
    }
}
