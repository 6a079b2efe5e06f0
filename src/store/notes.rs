//! This file bounds and clears what the cache holds beside the store: notes that are safe to lose.
//!
//! Their writers limit the number of files in each directory. The limit on their bytes is here.

use std::cmp::Reverse;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::disk::Disk;
use crate::base::files;

/// These directories grow with the number of outputs. Together they get a twentieth of the limit.
const GROWING: [&str; 3] = ["history", "hints", "churn"];
const PARTS_OF_LIMIT: u64 = 20;
const LEAST_BUDGET: u64 = 256 << 10;
const MOST_BUDGET: u64 = 256 << 20;
/// The notes are trimmed each time that this part of their budget has been written.
const TRIMS_PER_BUDGET: u64 = 8;
/// These hold a few small files, or files of the moment.
const SMALL: [&str; 4] = ["digests", "resting", "tmp", "uploads"];

/// This file gets a byte for each block of notes that is written. Appending needs no lock.
const TALLY: &str = "notes-written";
const BLOCK_BYTES: u64 = 4096;
/// This file exists once the notes have lost something that they knew.
const FORGOT: &str = "notes-dropped";
/// A staged file that is this old belongs to a writer that died before it could rename it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

struct Note {
    path: PathBuf,
    modified: SystemTime,
    blocks: u64,
}

impl Disk {
    /// Counts a note of this length towards the next trimming.
    pub fn count_note(&self, bytes: usize) {
        let marks = vec![b'.'; bytes.div_ceil(BLOCK_BYTES as usize)];
        let tally = files::open_or_create(&self.root.join(TALLY), OpenOptions::new().append(true));
        let _ = tally.and_then(|mut tally| tally.write_all(&marks));
    }

    pub fn has_dropped_notes(&self) -> bool {
        self.root.join(FORGOT).exists()
    }

    pub(super) fn are_notes_due(&self) -> bool {
        let tally = self.root.join(TALLY).metadata();
        tally.is_ok_and(|tally| tally.len() > self.budget_blocks() / TRIMS_PER_BUDGET)
    }

    fn budget_blocks(&self) -> u64 {
        self.limit.share(PARTS_OF_LIMIT, LEAST_BUDGET, MOST_BUDGET) / BLOCK_BYTES
    }

    /// Removes the oldest notes that are over the budget.
    pub(super) fn trim_notes(&self) {
        let _ = fs::remove_file(self.root.join(TALLY));
        let mut notes = self.notes_in(&GROWING);
        let now = SystemTime::now();
        notes.sort_by_key(|note| Reverse(files::recency(note.modified, now)));
        let budget = self.budget_blocks();
        let mut blocks = 0;
        for note in notes {
            blocks += note.blocks;
            if blocks > budget {
                let _ = fs::remove_file(note.path);
            }
        }
        if blocks > budget {
            self.mark_notes_dropped();
        }
    }

    pub(super) fn remove_abandoned_files(&self) {
        let now = SystemTime::now();
        for file in self.notes_in(&["tmp"]) {
            if files::recency(file.modified, now) + ABANDONED_AFTER < now {
                let _ = fs::remove_file(file.path);
            }
        }
    }

    /// Removes every note.
    pub fn clear_notes(&self) {
        for directory in GROWING.iter().chain(&SMALL) {
            let _ = fs::remove_dir_all(self.root.join(directory));
        }
        let _ = fs::remove_file(self.root.join(TALLY));
        self.mark_notes_dropped();
    }

    fn mark_notes_dropped(&self) {
        let _ = files::open_or_create(&self.root.join(FORGOT), OpenOptions::new().write(true));
    }

    fn notes_in(&self, directories: &[&str]) -> Vec<Note> {
        let mut notes = Vec::new();
        let mut unread: Vec<_> = directories.iter().map(|it| self.root.join(it)).collect();
        while let Some(directory) = unread.pop() {
            for child in files::children(&directory) {
                let Ok(metadata) = child.metadata() else {
                    continue;
                };
                if metadata.is_dir() {
                    unread.push(child.path());
                } else {
                    notes.push(Note {
                        path: child.path(),
                        modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
                        blocks: metadata.len().div_ceil(BLOCK_BYTES),
                    });
                }
            }
        }
        notes
    }
}
