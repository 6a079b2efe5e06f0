//! Keeps the local store within its size, and clears and verifies it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::time::{Duration, SystemTime};

use super::disk::{Class, Disk, StoredFile};
use super::record::Entry;
use crate::files;

#[derive(Default, PartialEq, Debug)]
pub struct Verified {
    pub files: u64,
    pub damaged: u64,
    /// Entries that lack a blob, as eviction leaves them. They are misses already.
    pub incomplete: u64,
}

impl Disk {
    /// Evicts the least recently used files down to nine tenths of the limit, so that scans are rare.
    pub fn keep_within_limit(&self) -> io::Result<()> {
        if self.size() <= self.max_size {
            return Ok(());
        }
        let evicting = File::create(self.root.join("evicting"))?;
        if matches!(evicting.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Ok(());
        }
        let _evicting = files::Locked(evicting);
        // Others keep writing meanwhile, and leave the eviction to us.
        while self.evict_down_to(self.max_size / 10 * 9)? && self.size() > self.max_size {}
        Ok(())
    }

    /// Also sets the ledger right. Returns whether anything was evicted.
    fn evict_down_to(&self, target: u64) -> io::Result<bool> {
        let counted_before = self.ledger()?.get();
        let mut files = self.all_files();
        let found: u64 = files.iter().map(|file| file.size).sum();
        files.sort_by_key(|file| file.used);
        let mut left = found;
        for file in files {
            if left > target && fs::remove_file(self.path(file.class, file.name)).is_ok() {
                left -= file.size;
            }
        }
        let is_abandoned = |file: &fs::DirEntry| {
            let age = file
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            age > Some(Duration::from_secs(3600))
        };
        for file in files::children(&self.staging()).filter(is_abandoned) {
            let _ = fs::remove_file(file.path());
        }
        let ledger = self.ledger()?;
        ledger.set(left + ledger.get().saturating_sub(counted_before))?;
        Ok(left < found)
    }

    fn all_files(&self) -> Vec<StoredFile> {
        self.files(Class::Record)
            .chain(self.files(Class::Blob))
            .collect()
    }

    /// Removes the entries that `doomed` picks, given their record's last use, and the blobs that only they named.
    /// `progress` hears how many files of how many are done.
    pub fn clear(
        &self,
        doomed: impl Fn(&Entry, SystemTime) -> bool,
        progress: impl Fn(u64, u64),
    ) -> io::Result<u64> {
        let files = self.all_files();
        let (mut removed, mut kept_blobs) = (0, HashSet::new());
        for (done, file) in files.iter().enumerate() {
            progress(done as u64, files.len() as u64);
            if file.class == Class::Blob {
                if !kept_blobs.contains(&file.name) {
                    self.remove(file.class, file.name);
                }
                continue;
            }
            let entries = self
                .peek_record(file.name)
                .ok()
                .flatten()
                .unwrap_or_default()
                .0;
            let (gone, kept): (Vec<_>, Vec<_>) = entries
                .into_iter()
                .partition(|entry| doomed(entry, file.used));
            kept_blobs.extend(kept.iter().flat_map(Entry::blobs).map(|blob| blob.digest));
            if !gone.is_empty() {
                self.update(file.name, |record| {
                    record.0.retain(|entry| !gone.contains(entry))
                })?;
                removed += gone.len() as u64;
            }
        }
        self.evict_down_to(u64::MAX)?;
        Ok(removed)
    }

    /// Checks every file against its checksum and digest, and removes the damaged ones.
    pub fn verify(&self, progress: impl Fn(u64, u64)) -> io::Result<Verified> {
        let files = self.all_files();
        let mut verified = Verified {
            files: files.len() as u64,
            ..Verified::default()
        };
        // Blobs first, so that the records are judged by what is left.
        for (done, file) in files.iter().rev().enumerate() {
            progress(done as u64, verified.files);
            let entries = match file.class {
                Class::Blob => self.packed_blob(file.name).map(|_| Vec::new()),
                Class::Record => self
                    .peek_record(file.name)
                    .map(|record| record.unwrap_or_default().0),
            };
            match entries {
                Ok(entries) => {
                    let is_incomplete =
                        |entry: &&Entry| entry.blobs().any(|blob| !self.has_blob(blob.digest));
                    verified.incomplete += entries.iter().filter(is_incomplete).count() as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => verified.damaged += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(verified)
    }
}
