//! This file tells which entries have been used since the last import.
//!
//! It goes by the files' times of last use, since the journal of a long job forgets its early calls.

use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime};

use super::disk::{Disk, JUST_USED};
use super::entry::{Entry, EntryId};
use super::layout::Class;
use crate::digest::Digest;
use crate::files;

/// This file's modification time is when the last import began.
const MARK: &str = "imported";
/// Some file systems keep only whole seconds.
const COARSEST_TICK: Duration = Duration::from_secs(1);

impl Disk {
    /// Returns the time to give the imported files. It is so early that their next use is noted.
    pub(super) fn mark_import(&self) -> io::Result<SystemTime> {
        let path = self.root.join(MARK);
        files::write_atomically(&path, &self.staging(), b"\n")?;
        Ok(path.metadata()?.modified()? - JUST_USED - 2 * COARSEST_TICK)
    }

    pub(super) fn set_last_use(&self, class: Class, name: Digest, time: SystemTime) {
        if let Ok(file) = File::open(self.path(class, name)) {
            let _ = file.set_modified(time);
        }
    }

    /// Returns the entries that were used or made since then. Without an import, that is all.
    pub fn used_since_import(&self) -> impl Iterator<Item = EntryId> {
        let mark = self.root.join(MARK).metadata().and_then(|it| it.modified());
        // A file that was used just before the import is not marked again just after it.
        let start = mark.map_or(SystemTime::UNIX_EPOCH, |mark| mark - JUST_USED);
        // Only a call demotes files, so their time of the epoch stands for a use too.
        let is_recent = move |time| time >= start || time == SystemTime::UNIX_EPOCH;
        let is_used = move |entry: &Entry| {
            let mut files = entry
                .blobs()
                .map(|it| self.path(Class::Blob, it.digest).metadata());
            files.all(|file| file.and_then(|it| it.modified()).is_ok_and(is_recent))
        };
        let lists = self
            .files(Class::List)
            .filter(move |file| is_recent(file.last_used));
        lists.flat_map(move |file| {
            let entries = self.peek_list_or_empty(file.name).entries.into_iter();
            entries
                .filter(is_used)
                .map(move |entry| entry.id_under(file.name))
        })
    }
}
