//! This file keeps the local store within its size limit. It scans the whole store, so a call never
//! runs it, but leaves that to `background`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::disk::{Disk, StoredFile};
use super::evictions::Evictions;
use super::layout::Class;
use crate::base::digest::Digest;
use crate::base::files::{self, Locked};

/// The process that evicts holds the lock of this file.
const TURN: &str = "evicting";
/// One scan remembers this many of the oldest files, which takes under 10 MB.
const MAX_CANDIDATES: usize = 130_000;
/// The process whose turn it is marks the turn's file this often. If that stops for the longer
/// time, the process has been stopped, and another takes over.
const MARK_INTERVAL: Duration = Duration::from_millis(500);
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// A file that may be evicted. Candidates are ordered with the one to go first as the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    recency: SystemTime,
    last_used: SystemTime,
    /// An import gives all its files one time, and so may an archive. Losing any file costs an
    /// entry, so the largest go first. Lists and widely shared blobs are small, and stay.
    size: Reverse<u64>,
    class: Class,
    name: [u8; 32],
}

/// The right to evict, which one process has at a time.
struct Turn {
    file: Locked,
    marked: Instant,
    /// The time of the last mark, by the clock of the file system, which also dates the store.
    now: SystemTime,
}

impl Turn {
    /// Returns `None` if another process is at work.
    fn take(path: &Path) -> io::Result<Option<Self>> {
        let file = files::open_or_create(path, OpenOptions::new().write(true))?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && is_marked_lately(&file)? {
            return Ok(None);
        }
        let mut turn = Self {
            file: Locked(file),
            marked: Instant::now(),
            now: SystemTime::now(),
        };
        turn.mark();
        Ok(Some(turn))
    }

    fn keep_alive(&mut self) {
        if self.marked.elapsed() > MARK_INTERVAL {
            self.mark();
        }
    }

    fn mark(&mut self) {
        files::touch(&self.file);
        self.marked = Instant::now();
        let marked_at = self.file.metadata().and_then(|file| file.modified());
        self.now = marked_at.unwrap_or_else(|_| SystemTime::now());
    }
}

fn is_marked_lately(file: &File) -> io::Result<bool> {
    let age = file.metadata()?.modified()?.elapsed();
    Ok(age.unwrap_or_else(|ahead| ahead.duration()) < STUCK_AFTER)
}

impl Disk {
    /// Returns the limit, if the store is over it and it is beyond doubt.
    pub fn exceeded_limit(&self) -> Option<u64> {
        let size = self.ledger().peek()?;
        self.limit.to_enforce(size).filter(|&limit| size > limit)
    }

    /// Returns a message for the user if the store's size is a reason not to trust the limit.
    pub fn doubt_about_limit(&self) -> Option<String> {
        self.limit.doubt(self.ledger().peek()?)
    }

    /// Evicts the least recently used files if the store is over its limit.
    pub fn keep_within_limit(&self) -> io::Result<()> {
        // Other writers go on meanwhile and leave eviction to this one, so one round may not do.
        while let Some(limit) = self.exceeded_limit() {
            let Some(mut turn) = Turn::take(&self.root.join(TURN))? else {
                break;
            };
            // Eviction scans the whole store. Going a tenth below the limit makes such scans rare.
            if self.evict_down_to(limit / 10 * 9, MAX_CANDIDATES, &mut turn)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Does the upkeep now, after any other process that is at it. The ledger is checked first.
    pub fn trim(&self) -> io::Result<()> {
        while Turn::take(&self.root.join(TURN))?.is_none() {
            std::thread::sleep(MARK_INTERVAL);
        }
        self.recount(|_file| ())?;
        self.keep_within_limit()?;
        self.trim_notes();
        self.remove_abandoned_files();
        Ok(())
    }

    /// Evicts files until no more than `target_size` is left, and returns the bytes freed.
    fn evict_down_to(&self, target_size: u64, batch: usize, turn: &mut Turn) -> io::Result<u64> {
        let mut freed_bytes = 0;
        while self.size() > target_size {
            let candidates = self.oldest_files(batch, turn)?;
            if self.limit.doubt(self.size()).is_some() {
                break;
            }
            let mut evicted = Evictions::default();
            for candidate in candidates {
                if self.size() <= target_size {
                    break;
                }
                turn.keep_alive();
                if self.evict(&candidate)? {
                    evicted.count(candidate.size.0, candidate.recency);
                }
            }
            if evicted.files == 0 {
                break;
            }
            self.add_evictions(evicted);
            freed_bytes += evicted.bytes;
        }
        Ok(freed_bytes)
    }

    /// Returns up to `count` files, the first to evict first.
    fn oldest_files(&self, count: usize, turn: &mut Turn) -> io::Result<Vec<Candidate>> {
        let mut oldest = BinaryHeap::new();
        self.recount(|file| {
            turn.keep_alive();
            oldest.push(Candidate {
                recency: files::recency(file.last_used, turn.now),
                last_used: file.last_used,
                class: file.class,
                name: file.name.0,
                size: Reverse(file.size),
            });
            if oldest.len() > count {
                oldest.pop();
            }
        })?;
        Ok(oldest.into_sorted_vec())
    }

    /// Removes a file, unless it has been used since the scan. Returns whether it did.
    fn evict(&self, candidate: &Candidate) -> io::Result<bool> {
        let path = self.path(candidate.class, Digest(candidate.name));
        let last_used = path.metadata().and_then(|file| file.modified());
        if last_used.ok() != Some(candidate.last_used) || fs::remove_file(path).is_err() {
            return Ok(false);
        }
        // The ledger follows each file, because the process may end at any moment.
        self.note_resize(candidate.size.0, 0)?;
        Ok(true)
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
        self.note_resize(scanned_size.clamp(least, most), scanned_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Limit;
    use crate::store::disk::Access;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Makes a store with a file of 1000 bytes for each time of last use.
    fn store(directory: &Path, limit: Limit, times: &[SystemTime]) -> Disk {
        let disk = Disk::new(directory, limit, Access::ReadWrite);
        for (number, &time) in times.iter().enumerate() {
            let name = Digest([number as u8; 32]);
            disk.put_packed_blob(name, &[0; 1000]).unwrap();
            let file = File::open(disk.path(Class::Blob, name)).unwrap();
            file.set_modified(time).unwrap();
        }
        disk
    }

    fn survivors(disk: &Disk) -> Vec<u8> {
        let mut numbers: Vec<u8> = disk
            .all_files()
            .map(|file| file.unwrap().name.0[0])
            .collect();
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
        let mut turn = Turn::take(&disk.root.join("evicting")).unwrap().unwrap();
        assert_eq!(disk.evict_down_to(3000, 3, &mut turn).unwrap(), 5000);
        assert_eq!(survivors(&disk), [1, 3, 5]);
    }

    #[test]
    fn a_ledger_that_is_too_high_costs_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let disk = store(directory.path(), Limit::WithUnit(3000), &days_ago([1, 2]));
        disk.note_resize(0, 50_000).unwrap();
        disk.keep_within_limit().unwrap();
        assert_eq!(survivors(&disk), [0, 1]);
    }

    #[test]
    fn locks_of_a_stopped_process_stop_neither_eviction_nor_the_count() {
        let directory = tempfile::tempdir().unwrap();
        let disk = store(directory.path(), Limit::WithUnit(3000), &days_ago([1]));
        let ledger_lock = files::open_locked(&disk.root.join("size")).unwrap();
        let turn_lock = files::open_locked(&disk.root.join("evicting")).unwrap();
        turn_lock.set_modified(SystemTime::now() - DAY).unwrap();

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
