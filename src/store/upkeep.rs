//! This file looks after the local store as a whole: it evicts, clears and verifies.
//!
//! A `progress` argument is called with the number of files done and the number of all files.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::time::{Duration, SystemTime};

use super::disk::{self, Disk, StoredFile};
use super::entry::Entry;
use super::layout::Class;
use crate::digest::Digest;
use crate::files::{self, Locked};

/// A staged file that is this old belongs to a writer that died before it could rename it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// What [`Disk::verify`] found.
#[derive(Default, PartialEq, Debug)]
pub struct Verified {
    pub files: u64,
    pub damaged: u64,
    /// The entries that lack a blob. Eviction leaves such entries, and they are plain misses.
    pub incomplete: u64,
}

impl Disk {
    /// Evicts the least recently used files if the store is over its limit.
    pub fn keep_within_limit(&self) -> io::Result<()> {
        if self.size() <= self.max_size {
            return Ok(());
        }
        let lock_file = File::create(self.root.join("evicting"))?;
        if matches!(lock_file.try_lock(), Err(TryLockError::WouldBlock)) {
            // Another writer is evicting already.
            return Ok(());
        }
        let _eviction_lock = Locked(lock_file);

        // Eviction scans the whole store. Going a tenth below the limit makes such scans rare.
        let target_size = self.max_size / 10 * 9;
        // Other writers go on meanwhile and leave eviction to this one, so one pass may not do.
        loop {
            let freed_bytes = self.evict_down_to(target_size)?;
            if freed_bytes == 0 || self.size() <= self.max_size {
                return Ok(());
            }
        }
    }

    /// Evicts files until no more than `target_size` is left, and returns the bytes freed. It also
    /// removes abandoned files, and corrects the ledger by what the scan found.
    fn evict_down_to(&self, target_size: u64) -> io::Result<u64> {
        let ledger_size_before = self.ledger()?.size();
        let mut files: Vec<StoredFile> = self.all_files().collect();
        files.sort_by_key(|file| file.last_used);
        let scanned_size: u64 = files.iter().map(|file| file.size).sum();

        let mut remaining_size = scanned_size;
        for file in files {
            if remaining_size <= target_size {
                break;
            }
            if fs::remove_file(self.path(file.class, file.name)).is_ok() {
                remaining_size -= file.size;
            }
        }
        self.remove_abandoned_files();

        // The store was not locked during the scan, so other writers may have added to it.
        let ledger = self.ledger()?;
        let added_meanwhile = ledger.size().saturating_sub(ledger_size_before);
        ledger.set_size(remaining_size + added_meanwhile)?;
        Ok(scanned_size - remaining_size)
    }

    fn remove_abandoned_files(&self) {
        for file in files::children(&self.staging()) {
            let path = file.path();
            if files::age(&path).is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Removes the entries that `should_remove` picks, and every blob that no other entry names.
    /// Returns the number of entries removed.
    ///
    /// `should_remove` gets each entry and the time at which its key was last used.
    pub fn clear(
        &self,
        should_remove: impl Fn(&Entry, SystemTime) -> bool,
        progress: impl Fn(u64, u64),
    ) -> io::Result<u64> {
        // Lists come first, so `needed_blobs` is complete when the first blob is reached.
        let files: Vec<StoredFile> = self.all_files().collect();
        let mut needed_blobs = HashSet::new();
        let mut removed_entries = 0;
        for (done, file) in files.iter().enumerate() {
            progress(done as u64, files.len() as u64);
            match file.class {
                Class::List => {
                    removed_entries += self.clear_list(file, &should_remove, &mut needed_blobs)?;
                }
                Class::Blob if needed_blobs.contains(&file.name) => {}
                Class::Blob => self.remove(Class::Blob, file.name),
            }
        }
        // With no target this evicts nothing, but it still tidies up and corrects the ledger.
        self.evict_down_to(u64::MAX)?;
        Ok(removed_entries)
    }

    /// Removes the picked entries of one list, and returns their number. The blobs of the entries
    /// that stay are added to `needed_blobs`.
    fn clear_list(
        &self,
        file: &StoredFile,
        should_remove: impl Fn(&Entry, SystemTime) -> bool,
        needed_blobs: &mut HashSet<Digest>,
    ) -> io::Result<u64> {
        let mut picked = Vec::new();
        for entry in self.peek_list_or_empty(file.name).entries {
            if should_remove(&entry, file.last_used) {
                picked.push(entry);
            } else {
                needed_blobs.extend(entry.blobs().map(|blob| blob.digest));
            }
        }
        if !picked.is_empty() {
            self.update_list(file.name, |list| {
                list.entries.retain(|entry| !picked.contains(entry));
            })?;
        }
        Ok(picked.len() as u64)
    }

    /// Checks every file against its checksum and its digest, and removes the damaged ones.
    pub fn verify(&self, progress: impl Fn(u64, u64)) -> io::Result<Verified> {
        let files: Vec<StoredFile> = self.all_files().collect();
        let mut verified = Verified {
            files: files.len() as u64,
            ..Verified::default()
        };
        // In reverse the blobs come first, so an entry whose blob is damaged counts as incomplete.
        for (done, file) in files.iter().rev().enumerate() {
            progress(done as u64, verified.files);
            match self.verify_file(file) {
                Ok(incomplete_entries) => verified.incomplete += incomplete_entries,
                Err(error) if disk::is_damage(&error) => verified.damaged += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(verified)
    }

    /// Reads one file, which checks it. Returns how many incomplete entries it holds.
    fn verify_file(&self, file: &StoredFile) -> io::Result<u64> {
        match file.class {
            Class::Blob => {
                self.peek_packed_blob(file.name)?;
                Ok(0)
            }
            Class::List => {
                let list = self.peek_list(file.name)?.unwrap_or_default();
                let incomplete = list.entries.iter().filter(|entry| !self.is_complete(entry));
                Ok(incomplete.count() as u64)
            }
        }
    }

    fn is_complete(&self, entry: &Entry) -> bool {
        entry.blobs().all(|blob| self.has_blob(blob.digest))
    }
}
