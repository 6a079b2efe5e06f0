//! This file has the commands that go through every file of the local store: `clear` and `verify`.
//!
//! A `progress` argument is called with the number of files done and the number of all files.

use std::collections::HashSet;
use std::time::SystemTime;
use std::{fs, io};

use super::disk::{Disk, Reading, StoredFile};
use super::precompiled::Precompiled;
use crate::base::digest::Digest;
use crate::store::entry::Entry;
use crate::store::layout::{self, Class};
use crate::store::{frame, notes};

/// What [`Disk::verify`] found.
#[derive(Default, PartialEq, Debug)]
pub struct Verified {
    pub files: u64,
    pub damaged: u64,
    /// The entries that lack a blob. Eviction leaves such entries, and they are plain misses.
    pub incomplete: u64,
}

impl Disk {
    /// Removes the entries that are old enough and picked, and every blob that no other entry names.
    /// Returns the number of entries removed.
    ///
    /// `is_old_enough` gets the time of a last use. It alone decides on precompiled headers, since
    /// those belong to no one source.
    pub fn clear(
        &self,
        is_old_enough: impl Fn(SystemTime) -> bool,
        is_picked: impl Fn(&Entry) -> bool,
        progress: impl Fn(u64, u64),
    ) -> io::Result<u64> {
        // Lists come first, so `needed_blobs` is complete when the first blob is reached.
        let files: Vec<StoredFile> = self.all_files().collect::<io::Result<_>>()?;
        let mut needed_blobs = HashSet::new();
        let mut removed_entries = 0;
        for (done, file) in files.iter().enumerate() {
            progress(done as u64, files.len() as u64);
            let is_old = is_old_enough(file.demoted.unwrap_or(file.last_used));
            match file.class {
                Class::List => {
                    let should_remove = |entry: &Entry| is_old && is_picked(entry);
                    removed_entries += self.clear_list(file, should_remove, &mut needed_blobs)?;
                }
                Class::Precompiled if !is_old => {}
                Class::Blob if needed_blobs.contains(&file.name) => {}
                Class::Blob | Class::Precompiled => self.remove(file.class, file.name),
            }
        }
        self.remove_abandoned_files();
        self.recount(|_file| ())?;
        Ok(removed_entries)
    }

    /// Removes the picked entries of one list, and returns their number. The blobs of the entries
    /// that stay are added to `needed_blobs`.
    fn clear_list(
        &self,
        file: &StoredFile,
        should_remove: impl Fn(&Entry) -> bool,
        needed_blobs: &mut HashSet<Digest>,
    ) -> io::Result<u64> {
        let mut picked = Vec::new();
        for entry in self.peek_list_or_empty(file.name)?.entries {
            if should_remove(&entry) {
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

    /// Removes the notes, and with them the staged files and the queued uploads.
    pub fn clear_notes(&self) {
        notes::clear_all(self.cache_dir());
        let _ = fs::remove_dir_all(self.staging());
        let _ = fs::remove_dir_all(layout::upload_queues(self.cache_dir()));
    }

    /// Checks every file against its checksum and its digest, and removes the damaged ones.
    pub fn verify(&self, progress: impl Fn(u64, u64)) -> io::Result<Verified> {
        let files: Vec<StoredFile> = self.all_files().collect::<io::Result<_>>()?;
        let mut verified = Verified {
            files: files.len() as u64,
            ..Verified::default()
        };
        // In reverse the blobs come first, so an entry whose blob is damaged counts as incomplete.
        for (done, file) in files.iter().rev().enumerate() {
            progress(done as u64, verified.files);
            match self.verify_file(file) {
                Ok(incomplete_entries) => verified.incomplete += incomplete_entries,
                Err(error) if frame::is_damage(&error) => verified.damaged += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(verified)
    }

    /// Reads one file, which checks it. Returns how many incomplete entries it holds.
    fn verify_file(&self, file: &StoredFile) -> io::Result<u64> {
        match file.class {
            Class::Blob => return self.peek_packed_blob(file.name).map(|_| 0),
            Class::Precompiled => {
                return self
                    .open_precompiled(Precompiled::named(file.name), Reading::Peek)
                    .map(|_| 0);
            }
            Class::List => {}
        }
        let list = self.list(file.name, Reading::Peek)?.unwrap_or_default();
        let incomplete = list.entries.iter().filter(|entry| !self.is_complete(entry));
        Ok(incomplete.count() as u64)
    }
}
