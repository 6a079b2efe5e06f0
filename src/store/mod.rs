//! The store keeps bytes by key, on the local disk and optionally in a remote cache. It knows
//! nothing of CUDA.
//!
//! A key leads to a short list of entries, and each entry names its content as blobs. No operation
//! of [`Store`] fails: a fault counts as a miss, and is noted in [`Usage`] for the caller to
//! report.

mod background;
#[cfg(feature = "cli")]
mod bundle;
mod disk;
mod entry;
mod eviction;
mod evictions;
mod frame;
mod import_mark;
#[cfg(feature = "cli")]
mod large;
mod layout;
mod ledger;
#[cfg(feature = "cli")]
pub mod net;
mod notes;
mod patience;
#[cfg(feature = "cli")]
pub mod remote;
mod remote_tier;
pub mod signing;
mod transfer;
mod upkeep;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[cfg(feature = "cli")]
use crate::base::content::Content;
pub use crate::base::digest::Blob;
use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::config::{Config, Key};
#[cfg(feature = "cli")]
pub use background::UPKEEP_FLAG;
pub use background::Upkeep;
pub use disk::{Access, Disk};
pub use entry::{Entry, EntryId};
#[cfg(feature = "cli")]
pub use evictions::Evictions;
#[cfg(feature = "cli")]
pub use layout::LOG;
use patience::Patience;
use remote_tier::{Need, Upload};
pub use remote_tier::{RemoteFault, RemoteTier};
use signing::Trust;

/// One call's view of the store.
pub struct Store {
    pub disk: Disk,
    remote: Option<Arc<dyn RemoteTier>>,
    uploads: bool,
    patience: Patience,
    /// The keys that the remote lacked. A stage may look twice, but need not wait twice.
    absent_remotely: Mutex<HashSet<Digest>>,
    signing_key: Option<Key>,
    trust: Trust,
    usage: Mutex<Usage>,
}

/// What one call did with the store.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The faults of the local store, as messages for the user.
    pub faults: Vec<String>,
    /// The faults of the remote cache, as messages for the user.
    pub remote_faults: Vec<String>,
    pub remote_hits: u64,
    /// The look-ups that found entries in the remote, but none with a trusted signature.
    pub untrusted: u64,
    pub queued_uploads: u64,
    pub writes: u64,
    pub write_errors: u64,
    pub write_time: Duration,
}

/// An entry that [`Store::find`] found, with its content.
pub struct Found<T, P = Vec<u8>> {
    pub entry: Entry,
    /// What the caller's `applies` function returned for the entry's condition.
    pub verdict: T,
    /// The contents of `entry.parts`, in the same order.
    pub parts: Vec<P>,
}

/// A way to read a blob from the local store.
type ReadPart<P> = fn(&Disk, Blob) -> io::Result<Option<P>>;

impl Store {
    pub fn new(config: &Config, remote: Option<Arc<dyn RemoteTier>>) -> Self {
        let access = Access::read_only_if(config.readonly);
        Self {
            disk: Disk::new(&config.dir, config.max_size, access),
            remote,
            uploads: config.uploads(),
            patience: Patience::new(
                config
                    .remote
                    .as_ref()
                    .map_or(Duration::ZERO, |it| it.timeout),
            ),
            absent_remotely: Mutex::default(),
            signing_key: config.signing_key,
            trust: Trust::of(config),
            usage: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// Returns the message about an earlier call's failed upload, if nobody has been told of it.
    pub fn take_upload_fault(&self) -> Option<String> {
        self.remote.as_ref()?.take_upload_fault()
    }

    /// Says whether the call has left work for [`Upkeep`].
    pub fn needs_upkeep(&self) -> bool {
        let has_grown = lock(&self.usage).writes > 0;
        (has_grown && self.disk.exceeded_limit().is_some()) || self.disk.are_notes_due()
    }

    /// Returns the first complete entry under `key` that applies, from the local store if it has
    /// one and otherwise from the remote cache.
    ///
    /// `applies` gets each entry and the bytes of its condition, which are empty if it has none.
    /// It accepts the entry by returning `Some`.
    pub fn find<T>(
        &self,
        key: Digest,
        mut applies: impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        self.find_local(key, &mut applies, Disk::blob)
            .or_else(|| self.find_remote(key, &mut applies))
    }

    /// Like [`Self::find`], but large parts stay in their files.
    #[cfg(feature = "cli")]
    pub fn find_parts<T>(
        &self,
        key: Digest,
        mut applies: impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T, Content>> {
        if let Some(found) = self.find_local(key, &mut applies, Disk::part) {
            return Some(found);
        }
        let found = self.find_remote(key, &mut applies)?;
        Some(Found {
            entry: found.entry,
            verdict: found.verdict,
            parts: found.parts.into_iter().map(Content::from).collect(),
        })
    }

    /// Stores an entry and starts its upload. Returns `None` if nothing was stored.
    ///
    /// `condition` is the content of `entry.condition`, and `parts` are those of `entry.parts`.
    pub fn put(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[impl AsRef<[u8]>],
    ) -> Option<EntryId> {
        let signed = self.signing_key.map(|it| signing::signed(&it, key, entry));
        let id = self.put_local(key, signed.as_ref().unwrap_or(entry), condition, parts)?;
        self.upload(id, Need::Certain);
        Some(id)
    }

    fn upload(&self, id: EntryId, need: Need) {
        if let Some(remote) = self.remote.as_ref().filter(|_| self.uploads) {
            remote.upload(Upload { id, need });
            lock(&self.usage).queued_uploads += 1;
        }
    }

    /// Removes one entry from the local store, unless that is read-only. Its blobs are left to
    /// eviction, since other entries may name them too.
    pub fn discard(&self, id: EntryId) {
        if self.disk.is_writable() {
            let removed = self.disk.update_list(id.key, |list| {
                list.entries.retain(|entry| entry.variant != id.variant);
            });
            self.note_disk_fault(removed);
        }
    }

    fn find_local<T, P>(
        &self,
        key: Digest,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
        read_part: ReadPart<P>,
    ) -> Option<Found<T, P>> {
        let list = self.found_on_disk(self.disk.list(key))?;
        for (position, entry) in list.entries.into_iter().enumerate() {
            // A signer vouches for what it builds on, and anything may have filled this store.
            if self.signing_key.is_some() && !self.trust.accepts(key, &entry) {
                continue;
            }
            let Some(found) = self.try_local_entry(entry, applies, read_part) else {
                continue;
            };
            if position > 0 && self.disk.is_writable() {
                // The order only decides which entry is tried first, so a fault costs nothing.
                let entry = found.entry.clone();
                let _ = self.disk.update_list(key, |list| list.put_first(entry));
            }
            self.upload(found.entry.id_under(key), Need::IfMissing);
            return Some(found);
        }
        None
    }

    /// Reads the entry's parts, if its condition applies and none of its blobs was evicted.
    fn try_local_entry<T, P>(
        &self,
        entry: Entry,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
        read_part: ReadPart<P>,
    ) -> Option<Found<T, P>> {
        // A condition counts as used only if it applies. Otherwise every look-up would protect
        // the conditions of stale entries from eviction.
        let condition = match entry.condition {
            Some(blob) => self.found_on_disk(self.disk.peek_blob(blob))?,
            None => Vec::new(),
        };
        let verdict = applies(&entry, &condition)?;
        if let Some(blob) = entry.condition {
            self.disk.mark_used(blob);
        }
        let parts = entry
            .part_blobs()
            .map(|blob| self.found_on_disk(read_part(&self.disk, blob)))
            .collect::<Option<_>>()?;
        Some(Found {
            entry,
            verdict,
            parts,
        })
    }

    /// Looks in the remote cache, and copies what it finds to the local store.
    ///
    /// This takes three round trips: one for the list, one for all of its entries' conditions, and
    /// one for the parts of the entry that applies.
    fn find_remote<T>(
        &self,
        key: Digest,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        let remote = self.remote.as_deref()?;
        if lock(&self.absent_remotely).contains(&key) {
            return None;
        }
        let answer = self.patience.wait(0, |limit| remote.list(key, limit));
        if let Ok(None) = answer {
            lock(&self.absent_remotely).insert(key);
        }
        let mut list = self.note_remote_fault(answer).flatten()?;
        list.entries.retain(|entry| self.trust.accepts(key, entry));
        if list.entries.is_empty() {
            tracing::debug!("the remote has no entry with a trusted signature");
            lock(&self.usage).untrusted += 1;
        }
        let condition_blobs = list.entries.iter().filter_map(|entry| entry.condition);
        let mut conditions = self.fetch(remote, condition_blobs)?.into_iter();

        for entry in list.entries {
            let condition = match entry.condition {
                Some(_) => conditions.next().flatten(),
                None => Some(Vec::new()),
            };
            let Some(condition) = condition else {
                continue;
            };
            let Some(verdict) = applies(&entry, &condition) else {
                continue;
            };
            let fetched = self.fetch(remote, entry.part_blobs())?;
            let parts: Vec<Vec<u8>> = fetched.into_iter().collect::<Option<_>>()?;
            lock(&self.usage).remote_hits += 1;
            self.put_local(key, &entry, &condition, &parts);
            return Some(Found {
                entry,
                verdict,
                parts,
            });
        }
        None
    }

    /// Returns the content of each blob that either store has, or `None` if the remote failed.
    /// The remote is asked only for the blobs that the local store lacks.
    fn fetch(
        &self,
        remote: &dyn RemoteTier,
        blobs: impl Iterator<Item = Blob>,
    ) -> Option<Vec<Option<Vec<u8>>>> {
        let mut contents = Vec::new();
        let mut missing = Vec::new();
        for blob in blobs {
            let content = self.local_blob(blob);
            if content.is_none() {
                missing.push(blob);
            }
            contents.push(content);
        }
        if !missing.is_empty() {
            let bytes = Blob::total_size(&missing);
            let answer = self
                .patience
                .wait(bytes, |limit| remote.blobs(&missing, limit));
            let downloads = self.note_remote_fault(answer)?;
            let gaps = contents.iter_mut().filter(|content| content.is_none());
            for (gap, download) in gaps.zip(downloads) {
                *gap = download;
            }
        }
        Some(contents)
    }

    fn put_local(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[impl AsRef<[u8]>],
    ) -> Option<EntryId> {
        if !self.disk.is_writable() {
            return None;
        }
        let started = Instant::now();
        let written = self.note_disk_fault(self.write_entry(key, entry, condition, parts));
        let mut usage = lock(&self.usage);
        usage.write_time += started.elapsed();
        if written.is_none() {
            usage.write_errors += 1;
            return None;
        }
        usage.writes += 1;
        Some(entry.id_under(key))
    }

    fn write_entry(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[impl AsRef<[u8]>],
    ) -> io::Result<()> {
        // The blobs go first, so that a list never names a blob that has not been written yet.
        if let Some(blob) = entry.condition {
            self.disk.put_blob(blob, condition)?;
        }
        for (blob, content) in entry.part_blobs().zip(parts) {
            self.disk.put_blob(blob, content.as_ref())?;
        }
        self.disk
            .update_list(key, |list| list.put_first(entry.clone()))?;
        if let Some(doubt) = self.disk.doubt_about_limit() {
            tracing::warn!("{doubt}");
            lock(&self.usage).faults.push(doubt);
        }
        Ok(())
    }

    fn local_blob(&self, blob: Blob) -> Option<Vec<u8>> {
        self.found_on_disk(self.disk.blob(blob))
    }

    /// Treats a fault while reading like a file that is absent, after noting it.
    fn found_on_disk<T>(&self, read: io::Result<Option<T>>) -> Option<T> {
        self.note_disk_fault(read).flatten()
    }

    fn note_disk_fault<T>(&self, result: io::Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let fault = if frame::is_damage(&error) {
            // This error names the damaged file itself.
            error.to_string()
        } else {
            let root = self.disk.root.display();
            format!("cannot use the cache in {root}: {error}")
        };
        tracing::warn!("{fault}");
        lock(&self.usage).faults.push(fault);
        None
    }

    fn note_remote_fault<T>(&self, result: Result<T, RemoteFault>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(RemoteFault::New(fault)) => {
                lock(&self.usage).remote_faults.push(fault);
                None
            }
            Err(RemoteFault::Resting) => None,
        }
    }
}
