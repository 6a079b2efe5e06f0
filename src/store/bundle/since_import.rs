//! This file tells what has happened since the last import: which entries have been used, and
//! whether a build has failed.
//!
//! It goes by the files' times of last use, since the journal of a long job forgets its early calls.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use crate::base::files;
use crate::store::entry::{Entry, EntryId};
use crate::store::layout::{BUILD_FAILED, Class, IMPORTED};
use crate::store::local::{Disk, JUST_USED};

/// Some file systems keep only whole seconds.
const COARSEST_TICK: Duration = Duration::from_secs(1);

impl Disk {
    /// Marks the start of an import, and returns the time to give the imported files. That time is
    /// early enough that a read right after the import still updates it.
    pub(super) fn mark_import<'a>(
        &self,
        taken: impl Iterator<Item = &'a EntryId>,
    ) -> io::Result<SystemTime> {
        let path = self.root.join(IMPORTED);
        let lines: String = taken.map(|id| id.to_text() + "\n").collect();
        files::write_atomically(&path, &self.staging(), lines.as_bytes())?;
        self.keep_private();
        let _ = fs::remove_file(self.root.join(BUILD_FAILED));
        Ok(modified(&path)? - JUST_USED - 2 * COARSEST_TICK)
    }

    /// Returns the entries that the last import took.
    pub fn last_imported(&self) -> io::Result<HashSet<EntryId>> {
        let lines = match fs::read_to_string(self.root.join(IMPORTED)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            lines => lines?,
        };
        Ok(lines.lines().filter_map(EntryId::from_text).collect())
    }

    pub fn has_build_failed_since_import(&self) -> bool {
        self.root.join(BUILD_FAILED).exists()
    }

    /// Returns the entries that were used or made since the last import, or all if there was none.
    pub fn used_since_import(&self) -> io::Result<HashSet<EntryId>> {
        let mark = modified(&self.root.join(IMPORTED));
        // A file that was used just before the import is not marked again just after it.
        let start = mark.map_or(SystemTime::UNIX_EPOCH, |mark| mark - JUST_USED);
        // A call that demotes an entry dates its files to the epoch, so that date shows a use too.
        let is_recent = |time| time >= start || time == SystemTime::UNIX_EPOCH;
        let is_used = |entry: &&Entry| {
            let mut paths = entry.blobs().map(|it| self.path(Class::Blob, it.digest));
            paths.all(|path| modified(&path).is_ok_and(is_recent))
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

fn modified(path: &Path) -> io::Result<SystemTime> {
    path.metadata()?.modified()
}
