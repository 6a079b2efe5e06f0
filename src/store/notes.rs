//! Notes are the small files beside the store that are safe to lose. This file reads, writes and
//! bounds them. No operation fails: a note that cannot be read is absent.
//!
//! Each topic has a directory and a budget. Writers only keep a tally, and the upkeep removes the
//! oldest notes that are over the budget, so no call scans a directory.

use std::cmp::Reverse;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layout;
use crate::base::files;
use crate::config::Limit;

/// A topic's budget is a twentieth of the cache's limit, within these bounds.
const PARTS_OF_LIMIT: u64 = 20;
const LEAST_BUDGET: u64 = 256 << 10;
const MOST_BUDGET: u64 = 256 << 20;
/// The notes are trimmed this many times while a whole budget is written.
const TRIMS_PER_BUDGET: u64 = 8;
/// This file gets a byte for each block of notes that is written. Appending needs no lock.
const TALLY: &str = "notes-written";
const BLOCK_BYTES: u64 = 4096;
/// This file exists once a note of the history has been trimmed or cleared.
const DROPPED: &str = "notes-dropped";

/// What a directory of notes is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// The last call for each output.
    History,
    /// What the last compile of each source took.
    Hints,
    /// The outputs that keep missing.
    Churn,
    /// The digests of large files.
    Digests,
    /// The services that are resting after a failure.
    Resting,
}

impl Topic {
    const ALL: [Self; 5] = [
        Self::History,
        Self::Hints,
        Self::Churn,
        Self::Digests,
        Self::Resting,
    ];

    fn directory(self) -> &'static str {
        match self {
            Self::History => "history",
            Self::Hints => "hints",
            Self::Churn => "churn",
            Self::Digests => "digests",
            Self::Resting => "resting",
        }
    }
}

/// The notes of one topic. A note's name starts with at least two hexadecimal digits.
pub struct Notes {
    cache_dir: PathBuf,
    topic: Topic,
}

impl Notes {
    pub fn new(cache_dir: &Path, topic: Topic) -> Self {
        let cache_dir = cache_dir.to_owned();
        Self { cache_dir, topic }
    }

    fn directory(&self) -> PathBuf {
        layout::root(&self.cache_dir).join(self.topic.directory())
    }

    /// The topics that have a note for every output are spread over 256 subdirectories.
    pub fn path(&self, name: &str) -> PathBuf {
        match self.topic {
            Topic::History | Topic::Hints => self.directory().join(&name[..2]).join(name),
            Topic::Churn | Topic::Digests | Topic::Resting => self.directory().join(name),
        }
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.path(name)).ok()
    }

    pub fn read_all(&self) -> impl Iterator<Item = Vec<u8>> {
        let files = files_under(&self.directory()).into_iter();
        files.filter_map(|(path, _metadata)| fs::read(path).ok())
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        // Some file systems flush a file that is renamed over another, which is slow.
        self.remove(name);
        let staging = layout::staging(&self.cache_dir);
        let _ = files::write_atomically(&self.path(name), &staging, bytes);

        let marks = vec![b'.'; blocks(bytes.len() as u64) as usize];
        let tally = files::open_or_create(&tally(&self.cache_dir), OpenOptions::new().append(true));
        let _ = tally.and_then(|mut tally| tally.write_all(&marks));
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path(name));
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(self.directory());
        self.mark_dropped();
    }

    /// Removes the oldest notes that are over the budget.
    fn trim(&self, budget_blocks: u64) {
        let now = SystemTime::now();
        let mut notes = files_under(&self.directory());
        notes.sort_by_key(|(_path, metadata)| {
            let modified = metadata.modified().ok();
            Reverse(modified.map(|time| files::recency(time, now)))
        });
        let mut total_blocks = 0;
        for (path, metadata) in notes {
            total_blocks += blocks(metadata.len());
            if total_blocks > budget_blocks {
                let _ = fs::remove_file(path);
            }
        }
        if total_blocks > budget_blocks {
            self.mark_dropped();
        }
    }

    fn mark_dropped(&self) {
        if self.topic == Topic::History {
            let marker = layout::root(&self.cache_dir).join(DROPPED);
            let _ = files::open_or_create(&marker, OpenOptions::new().write(true));
        }
    }
}

pub fn has_dropped_history(cache_dir: &Path) -> bool {
    layout::root(cache_dir).join(DROPPED).exists()
}

pub fn need_trimming(cache_dir: &Path, limit: Limit) -> bool {
    let tally = tally(cache_dir).metadata();
    tally.is_ok_and(|tally| tally.len() > budget_blocks(limit) / TRIMS_PER_BUDGET)
}

pub fn trim_all(cache_dir: &Path, limit: Limit) {
    let _ = fs::remove_file(tally(cache_dir));
    for topic in Topic::ALL {
        Notes::new(cache_dir, topic).trim(budget_blocks(limit));
    }
}

pub fn clear_all(cache_dir: &Path) {
    let _ = fs::remove_file(tally(cache_dir));
    for topic in Topic::ALL {
        Notes::new(cache_dir, topic).clear();
    }
}

fn tally(cache_dir: &Path) -> PathBuf {
    layout::root(cache_dir).join(TALLY)
}

fn budget_blocks(limit: Limit) -> u64 {
    limit.share(PARTS_OF_LIMIT, LEAST_BUDGET, MOST_BUDGET) / BLOCK_BYTES
}

/// An empty note counts as a block too, so that the budget also bounds the number of notes.
fn blocks(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK_BYTES).max(1)
}

fn files_under(directory: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let mut found = Vec::new();
    for child in files::children(directory) {
        match child.metadata() {
            Ok(metadata) if metadata.is_dir() => found.extend(files_under(&child.path())),
            Ok(metadata) => found.push((child.path(), metadata)),
            Err(_) => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_over_its_budget_loses_its_oldest_notes_and_no_others() {
        let cache = tempfile::tempdir().unwrap();
        let limit = Limit::WithUnit(LEAST_BUDGET);
        let [hints, digests] =
            [Topic::Hints, Topic::Digests].map(|it| Notes::new(cache.path(), it));
        digests.write("00", b"small");
        hints.write("01", &[1; LEAST_BUDGET as usize]);
        let older = fs::File::open(hints.path("01")).unwrap();
        older.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        hints.write("02", b"newer");

        assert!(need_trimming(cache.path(), limit));
        trim_all(cache.path(), limit);
        assert!(!need_trimming(cache.path(), limit));
        assert_eq!(Vec::from_iter(hints.read_all()), [b"newer"]);
        assert_eq!(digests.read("00").unwrap(), b"small");
    }
}
