//! The store keeps bytes by key, on the local disk and optionally in a remote cache. It knows
//! nothing of CUDA.
//!
//! A key leads to a short list of entries, and each entry names its content as blobs. No operation
//! of [`Store`] fails: a fault counts as a miss, and is kept in [`Usage`] for the caller to
//! report.
//!
//! `local` is the cache directory, `remote` the remote cache, and `bundle` the export and import of
//! entries. All three hold the same `entry` lists and blobs, packed by `frame`. `net` has the
//! network code that the executor shares, and `notes` the disposable files beside the store.

#[cfg(feature = "cli")]
mod bundle;
mod entry;
mod frame;
mod layout;
mod local;
#[cfg(feature = "cli")]
pub mod net;
pub mod notes;
#[cfg(feature = "cli")]
pub mod remote;
mod remote_tier;
pub mod signing;

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::lock;
use crate::config::{Config, Ed25519Key};
pub use entry::{Entry, EntryId};
#[cfg(feature = "cli")]
pub use layout::LOG;
pub use layout::root;
use local::Reading;
pub use local::{Claim, Disk, Upkeep};
#[cfg(feature = "cli")]
pub use local::{Evictions, Precompiled, UPKEEP_FLAG};
pub use remote_tier::{RemoteTier, ServiceFault};
use remote_tier::{Upload, UploadReason};
use signing::Trust;

/// One call's view of the store.
pub struct Store {
    pub disk: Disk,
    remote: Option<Box<dyn RemoteTier>>,
    uploads: bool,
    signing_key: Option<Ed25519Key>,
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
pub struct Found<T> {
    pub entry: Entry,
    /// What the caller's `applies` function returned for the entry's condition.
    pub verdict: T,
    /// The contents of `entry.parts`, in the same order. A large one stays in a file.
    pub parts: Vec<Content>,
}

impl Store {
    pub fn new(config: &Config, remote: Option<Box<dyn RemoteTier>>) -> Self {
        let mut disk = Disk::new(&config.dir, config.max_size);
        disk.is_writable = !config.readonly;
        Self {
            disk,
            remote,
            uploads: config.uploads(),
            signing_key: config.signing_key,
            trust: Trust::of(config),
            usage: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// Returns the message about an earlier call's failed upload, unless a call has taken it.
    pub fn take_upload_fault(&self) -> Option<String> {
        self.remote.as_ref()?.take_upload_fault()
    }

    /// Says whether the call has left work for [`Upkeep`].
    pub fn needs_upkeep(&self) -> bool {
        let has_grown = lock(&self.usage).writes > 0;
        self.disk.needs_upkeep(has_grown)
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
        self.find_local(key, &mut applies)
            .or_else(|| self.find_remote(key, &mut applies))
    }

    /// Stores an entry and starts its upload. Returns `None` if nothing was stored.
    ///
    /// `condition` is the content of `entry.condition`, and `parts` are those of `entry.parts`.
    pub fn put(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[Content],
    ) -> Option<EntryId> {
        let signed = self.signing_key.map(|it| signing::signed(&it, key, entry));
        let id = self.put_local(key, signed.as_ref().unwrap_or(entry), condition, parts)?;
        self.upload(id, UploadReason::New);
        Some(id)
    }

    fn upload(&self, id: EntryId, reason: UploadReason) {
        if let Some(remote) = self.remote.as_ref().filter(|_| self.uploads) {
            remote.upload(Upload { id, reason });
            lock(&self.usage).queued_uploads += 1;
        }
    }

    /// Removes one entry from the local store, unless that is read-only. Its blobs are left to
    /// eviction, since other entries may name them too.
    pub fn discard(&self, id: EntryId) {
        if self.disk.is_writable {
            let removed = self.disk.update_list(id.key, |list| {
                list.entries.retain(|entry| entry.variant != id.variant);
            });
            self.ok_on_disk(removed);
        }
    }

    fn find_local<T>(
        &self,
        key: Digest,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        let list = self.found_on_disk(self.disk.list(key, Reading::Use))?;
        for (position, entry) in list.entries.into_iter().enumerate() {
            // A signed entry vouches for the entries that it was built from, and the local store
            // may hold entries from anywhere.
            if self.signing_key.is_some() && !self.trust.accepts(key, &entry) {
                continue;
            }
            let Some(found) = self.try_local_entry(entry, applies) else {
                continue;
            };
            if position > 0 && self.disk.is_writable {
                // The order only decides which entry is tried first, so a fault costs nothing.
                let entry = found.entry.clone();
                let _ = self.disk.update_list(key, |list| list.put_first(entry));
            }
            self.upload(found.entry.id_under(key), UploadReason::Used);
            return Some(found);
        }
        None
    }

    /// Reads the entry's parts, if its condition applies and none of its blobs was evicted.
    fn try_local_entry<T>(
        &self,
        entry: Entry,
        applies: &mut impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        // A condition counts as used only if it applies. Otherwise every look-up would protect
        // the conditions of stale entries from eviction.
        let condition = match entry.condition {
            Some(blob) => self.found_on_disk(self.disk.blob_bytes(blob, Reading::Peek))?,
            None => Vec::new(),
        };
        let verdict = applies(&entry, &condition)?;
        if let Some(blob) = entry.condition {
            self.disk.mark_used(blob);
        }
        let parts = entry
            .part_blobs()
            .map(|blob| self.found_on_disk(self.disk.blob(blob)))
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
        let mut list = self.ok_remotely(remote.list(key)).flatten()?;
        list.entries.retain(|entry| self.trust.accepts(key, entry));
        if list.entries.is_empty() {
            tracing::debug!("the remote has no entry with a trusted signature");
            lock(&self.usage).untrusted += 1;
        }
        let condition_blobs = list.entries.iter().filter_map(|entry| entry.condition);
        let conditions = self.fetch(remote, condition_blobs)?;

        for entry in list.entries {
            let condition = match entry.condition.map(|blob| conditions.get(&blob)) {
                None => Cow::default(),
                Some(Some(content)) => self.ok_on_disk(content.bytes())?,
                Some(None) => continue,
            };
            let Some(verdict) = applies(&entry, &condition) else {
                continue;
            };
            let fetched = self.fetch(remote, entry.part_blobs())?;
            let parts = entry.part_blobs().map(|blob| fetched.get(&blob).cloned());
            // A blob can expire alone, and another entry may apply too.
            let Some(parts) = parts.collect::<Option<Vec<Content>>>() else {
                continue;
            };
            lock(&self.usage).remote_hits += 1;
            self.put_local(key, &entry, &condition, &parts);
            if remote.has_fetched_old() {
                self.upload(entry.id_under(key), UploadReason::Used);
            }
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
    ) -> Option<HashMap<Blob, Content>> {
        let mut contents = HashMap::new();
        let mut missing = Vec::new();
        for blob in blobs {
            match self.found_on_disk(self.disk.blob(blob)) {
                Some(content) => drop(contents.insert(blob, content)),
                None => missing.push(blob),
            }
        }
        if !missing.is_empty() {
            let answer = remote.blobs(&missing, &self.disk.spool_directory());
            let downloads = missing.into_iter().zip(self.ok_remotely(answer)?);
            contents.extend(downloads.filter_map(|(blob, content)| Some((blob, content?))));
        }
        Some(contents)
    }

    /// Writes an entry to the local store, unless that is read-only.
    fn put_local(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[Content],
    ) -> Option<EntryId> {
        if !self.disk.is_writable {
            return None;
        }
        let condition = entry.condition.map(|_| condition.to_vec().into());
        let contents = condition.iter().chain(parts);
        let started = Instant::now();
        let written = self.ok_on_disk(self.disk.put_entry(key, entry, contents));
        let doubt = written.and_then(|()| self.disk.doubt_about_limit());

        let mut usage = lock(&self.usage);
        usage.write_time += started.elapsed();
        if written.is_none() {
            usage.write_errors += 1;
            return None;
        }
        usage.writes += 1;
        if let Some(doubt) = doubt {
            tracing::warn!("{doubt}");
            usage.faults.push(doubt);
        }
        Some(entry.id_under(key))
    }

    /// Treats a fault while reading like a file that is absent, after adding it to the usage.
    fn found_on_disk<T>(&self, read: io::Result<Option<T>>) -> Option<T> {
        self.ok_on_disk(read).flatten()
    }

    /// Returns the value, or else adds its error to the usage.
    fn ok_on_disk<T>(&self, result: io::Result<T>) -> Option<T> {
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

    /// Returns the value, or else adds its fault to the usage.
    fn ok_remotely<T>(&self, result: Result<T, ServiceFault>) -> Option<T> {
        if let Err(ServiceFault::New(fault)) = &result {
            lock(&self.usage).remote_faults.push(fault.clone());
        }
        result.ok()
    }
}
