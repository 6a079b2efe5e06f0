//! This file tells what has happened since the last import: which entries have been used, and
//! whether a build has failed.
//!
//! It goes by the files' times of last use, since the journal of a long job forgets its early calls.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::time::{Duration, SystemTime};

use super::disk::{Disk, JUST_USED};
use super::entry::{Entry, EntryId};
use super::layout::Class;
use crate::base::digest::Digest;
use crate::base::files;

/// This file's modification time is when the last import began. Its lines name the entries taken.
const MARK: &str = "imported";
/// This file exists if a build has failed since then.
const FAILURE: &str = "build-failed";
/// Some file systems keep only whole seconds.
const COARSEST_TICK: Duration = Duration::from_secs(1);

impl Disk {
    /// Returns the time to give the imported files. It is so early that their next use is noted.
    pub(super) fn mark_import<'a>(
        &self,
        taken: impl Iterator<Item = &'a EntryId>,
    ) -> io::Result<SystemTime> {
        let path = self.root.join(MARK);
        let lines: String = taken.map(|id| id.to_text() + "\n").collect();
        files::write_atomically(&path, &self.staging(), lines.as_bytes())?;
        self.keep_private();
        let _ = fs::remove_file(self.root.join(FAILURE));
        Ok(path.metadata()?.modified()? - JUST_USED - 2 * COARSEST_TICK)
    }

    pub(super) fn set_last_use(&self, class: Class, name: Digest, time: SystemTime) {
        if let Ok(file) = File::open(self.path(class, name)) {
            let _ = file.set_modified(time);
        }
    }

    /// Returns the entries that the last import took.
    pub fn last_imported(&self) -> io::Result<HashSet<EntryId>> {
        let lines = match fs::read_to_string(self.root.join(MARK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            lines => lines?,
        };
        Ok(lines.lines().filter_map(EntryId::from_text).collect())
    }

    /// Only an import gives the note a meaning, so a cache without one is left as it is.
    pub fn note_failed_build(&self) {
        if self.root.join(MARK).exists() {
            let _ = files::open_or_create(&self.root.join(FAILURE), OpenOptions::new().write(true));
        }
    }

    pub fn has_build_failed_since_import(&self) -> bool {
        self.root.join(FAILURE).exists()
    }

    /// Returns the entries that were used or made since then. Without an import, that is all.
    pub fn used_since_import(&self) -> io::Result<HashSet<EntryId>> {
        let mark = self.root.join(MARK).metadata().and_then(|it| it.modified());
        // A file that was used just before the import is not marked again just after it.
        let start = mark.map_or(SystemTime::UNIX_EPOCH, |mark| mark - JUST_USED);
        // Files get the time of the epoch when a call demotes them, so that time means a use too.
        let is_recent = |time| time >= start || time == SystemTime::UNIX_EPOCH;
        let is_used = |entry: &&Entry| {
            let mut files = entry
                .blobs()
                .map(|it| self.path(Class::Blob, it.digest).metadata());
            files.all(|file| file.and_then(|it| it.modified()).is_ok_and(is_recent))
        };
        let mut used = HashSet::new();
        for file in self.files(Class::List) {
            let file = file?;
            if is_recent(file.last_used) {
                let list = self.peek_list_or_empty(file.name)?;
                let entries = list.entries.iter().filter(is_used);
                used.extend(entries.map(|entry| entry.id_under(file.name)));
            }
        }
        Ok(used)
    }
}
