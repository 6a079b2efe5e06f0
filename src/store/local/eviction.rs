//! This file keeps the local store within its size limit, and counts what that removes. Eviction
//! scans the whole store, so a call leaves it to `upkeep`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::disk::{Disk, StoredFile};
use crate::base::digest::Digest;
use crate::base::files;
use crate::store::layout::Class;
use crate::store::notes;

/// Only the holder of this claim evicts, so the file of the totals needs no lock of its own.
const JOB: &str = "evicting";
const TOTALS: &str = "evictions.json";
/// One scan remembers this many of the oldest files, which takes under 10 MB.
const MAX_CANDIDATES: usize = 130_000;
/// A staged file that is this old belongs to a writer that died before it could rename it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// What eviction has removed since the last `--zero-stats`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evictions {
    pub files: u64,
    pub bytes: u64,
    /// The latest time at which any of those files of entries had been used, in microseconds since 1970.
    pub latest_use: u64,
}

/// A file that may be evicted. The least candidate is evicted first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// Losing any other file costs only the time of parsing some headers.
    is_of_entry: bool,
    recency: SystemTime,
    last_used: SystemTime,
    /// An import gives all its files one time, and so may an archive. Losing any file costs an
    /// entry, so the largest go first. Lists and widely shared blobs are small, and stay.
    size: Reverse<u64>,
    class: Class,
    name: Digest,
}

impl Disk {
    /// Returns the limit if the store is over it, unless the limit is in doubt.
    pub fn exceeded_limit(&self) -> Option<u64> {
        let size = self.counted_size()?;
        self.limit.to_enforce(size).filter(|&limit| size > limit)
    }

    /// Returns a message for the user if the store's size is a reason not to trust the limit.
    pub fn doubt_about_limit(&self) -> Option<String> {
        self.limit.doubt(self.counted_size()?)
    }

    /// Evicts the least recently used files if the store is over its limit.
    pub fn keep_within_limit(&self) -> io::Result<()> {
        // Other processes keep writing and leave eviction to this one, so it may take several
        // rounds.
        while let Some(limit) = self.exceeded_limit() {
            let Some(claim) = self.claim_eviction(Duration::ZERO) else {
                break;
            };
            // Eviction scans the whole store. Going a tenth below the limit makes such scans rare.
            if self.evict_down_to(limit / 10 * 9, MAX_CANDIDATES, &claim)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Corrects the ledger and does all the upkeep now, after any eviction that is under way.
    pub fn trim(&self) -> io::Result<()> {
        drop(self.claim_eviction(Duration::MAX));
        self.recount(|_file| ())?;
        self.keep_within_limit()?;
        notes::trim_all(self.cache_dir(), self.limit);
        self.remove_abandoned_files();
        Ok(())
    }

    fn claim_eviction(&self, longest_wait: Duration) -> Option<Claim> {
        Claim::take(self, JOB, Digest::default(), longest_wait)
    }

    /// Evicts files until no more than `target_size` is left, and returns the bytes freed.
    fn evict_down_to(&self, target_size: u64, batch: usize, claim: &Claim) -> io::Result<u64> {
        let mut freed_bytes = 0;
        while self.size() > target_size {
            let candidates = self.oldest_files(batch, claim)?;
            if self.limit.doubt(self.size()).is_some() {
                break;
            }
            let before = self.evictions();
            let mut totals = before;
            for candidate in candidates {
                if self.size() <= target_size {
                    break;
                }
                self.evict(&candidate, &mut totals)?;
            }
            if totals.files == before.files {
                break;
            }
            // The totals are only for the statistics, so a fault is ignored.
            let json = serde_json::to_vec(&totals).unwrap_or_default();
            let _ = files::write_atomically(&self.root.join(TOTALS), &self.staging(), &json);
            freed_bytes += totals.bytes - before.bytes;
        }
        Ok(freed_bytes)
    }

    /// Returns up to `count` files, the first to evict first.
    fn oldest_files(&self, count: usize, claim: &Claim) -> io::Result<Vec<Candidate>> {
        let mut oldest = BinaryHeap::new();
        self.recount(|file| {
            oldest.push(Candidate {
                is_of_entry: file.class != Class::Precompiled,
                recency: files::recency(file.last_used, claim.file_system_time()),
                last_used: file.last_used,
                class: file.class,
                name: file.name,
                size: Reverse(file.size),
            });
            if oldest.len() > count {
                oldest.pop();
            }
        })?;
        Ok(oldest.into_sorted_vec())
    }

    /// Removes a file and adds it to `totals`, unless it has been used since the scan.
    fn evict(&self, candidate: &Candidate, totals: &mut Evictions) -> io::Result<()> {
        let path = self.path(candidate.class, candidate.name);
        let last_used = path.metadata().and_then(|file| file.modified());
        if last_used.ok() != Some(candidate.last_used) || fs::remove_file(path).is_err() {
            return Ok(());
        }
        let since_1970 = candidate.recency.duration_since(SystemTime::UNIX_EPOCH);
        let last_use = since_1970.unwrap_or_default().as_micros() as u64;
        totals.files += 1;
        totals.bytes += candidate.size.0;
        if candidate.is_of_entry {
            totals.latest_use = totals.latest_use.max(last_use);
        }
        // The ledger is updated after each file, because the process may end at any moment.
        self.count_resize(candidate.size.0, 0)
    }

    /// Shows every file to `visit`, and corrects the ledger by what the scan found.
    pub(super) fn recount(&self, mut visit: impl FnMut(&StoredFile)) -> io::Result<()> {
        let size_before = self.size();
        let mut scanned_size = 0;
        for file in self.all_files().flatten() {
            scanned_size += file.size;
            visit(&file);
        }
        // The scan may or may not have seen what others wrote and removed in the meantime. So the
        // ledger is wrong only if it was outside the sizes that the scan allows at either end.
        let size_after = self.size();
        let least = size_before.min(size_after);
        let most = size_before.max(size_after);
        self.count_resize(scanned_size.clamp(least, most), scanned_size)
    }

    pub(super) fn remove_abandoned_files(&self) {
        let now = SystemTime::now();
        for file in files::children(&self.staging()) {
            let modified = file.metadata().and_then(|it| it.modified());
            if modified.is_ok_and(|time| files::recency(time, now) + ABANDONED_AFTER < now) {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// A missing or damaged file counts as no evictions.
    pub fn evictions(&self) -> Evictions {
        let json = fs::read(self.root.join(TOTALS)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn forget_evictions(&self) {
        let _ = fs::remove_file(self.root.join(TOTALS));
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::base::files::KeyLock;
    use crate::config::Limit;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Makes a store with a file of 1000 bytes for each time of last use.
    fn store(directory: &Path, limit: Limit, times: &[SystemTime]) -> Disk {
        let disk = Disk::new(directory, limit);
        for (number, &time) in times.iter().enumerate() {
            let name = Digest([number as u8; 32]);
            disk.write_blob(name, |file| file.set_len(1000)).unwrap();
            disk.set_last_use(Class::Blob, name, time);
        }
        disk
    }

    fn survivors(disk: &Disk) -> Vec<u8> {
        let files = disk.all_files().map(Result::unwrap);
        let mut numbers: Vec<u8> = files.map(|file| file.name.0[0]).collect();
        numbers.sort();
        assert_eq!(disk.size(), numbers.len() as u64 * 1000);
        numbers
    }

    fn days_ago<const COUNT: usize>(days: [u32; COUNT]) -> [SystemTime; COUNT] {
        days.map(|days| SystemTime::now() - DAY * days)
    }

    #[test]
    fn files_from_the_future_go_first() {
        let directory = tempfile::tempdir().unwrap();
        let now = SystemTime::now();
        let times = [now - DAY, now + DAY, now, now + DAY * 365];
        let disk = store(directory.path(), Limit::WithUnit(3000), &times);
        disk.keep_within_limit().unwrap();
        assert_eq!(survivors(&disk), [0, 2]);
    }

    #[test]
    fn small_batches_evict_the_same_files() {
        let directory = tempfile::tempdir().unwrap();
        let times = days_ago([7, 1, 5, 3, 8, 2, 6, 4]);
        let disk = store(directory.path(), Limit::WithUnit(3000), &times);
        let claim = disk.claim_eviction(Duration::ZERO).unwrap();
        assert_eq!(disk.evict_down_to(3000, 3, &claim).unwrap(), 5000);
        assert_eq!(survivors(&disk), [1, 3, 5]);
    }

    #[test]
    fn a_ledger_that_is_too_high_costs_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let disk = store(directory.path(), Limit::WithUnit(3000), &days_ago([1, 2]));
        disk.count_resize(0, 50_000).unwrap();
        disk.keep_within_limit().unwrap();
        assert_eq!(survivors(&disk), [0, 1]);
    }

    #[test]
    fn locks_of_a_stopped_process_stop_neither_eviction_nor_the_count() {
        let directory = tempfile::tempdir().unwrap();
        let disk = store(directory.path(), Limit::WithUnit(3000), &days_ago([1]));
        let ledger_lock = files::open_locked(&disk.root.join("size")).unwrap();
        let _eviction_lock =
            KeyLock::take(&disk.root.join(JOB), Digest::default(), || false).unwrap();

        let times = days_ago([1, 4, 3, 2]);
        store(directory.path(), Limit::Unknown, &times);
        assert_eq!(disk.size(), 4000);
        disk.keep_within_limit().unwrap();
        assert_eq!(survivors(&disk), [0, 3]);
        drop(ledger_lock);
        disk.remove(Class::Blob, Digest([0; 32]));
        assert_eq!(survivors(&disk), [3]);
    }
}
