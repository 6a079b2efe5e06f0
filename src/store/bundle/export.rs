//! This file writes the entries of the local store into a bundle.

use std::collections::HashSet;
use std::io::{self, Write};

use super::format::BundleWriter;
use crate::base::content::Content;
use crate::base::digest::Digest;
use crate::store::entry::{Entry, EntryId, EntryList};
use crate::store::frame;
use crate::store::layout::Class;
use crate::store::local::Disk;

impl Disk {
    /// Returns the given entries together with those that they were made from.
    pub fn with_related(&self, given: HashSet<EntryId>) -> io::Result<HashSet<EntryId>> {
        let mut all = given.clone();
        for id in given {
            if let Some(entry) = self.peek_list_or_empty(id.key)?.get(id.variant) {
                all.extend(&entry.related);
            }
        }
        Ok(all)
    }

    /// Says whether the store has the entry, with all of its blobs.
    pub fn holds(&self, id: EntryId) -> io::Result<bool> {
        let list = self.peek_list_or_empty(id.key)?;
        Ok(list
            .get(id.variant)
            .is_some_and(|entry| self.is_complete(entry)))
    }

    /// Writes a bundle of every complete entry, or just of those in `only`, and returns their
    /// number. `progress` is called with the number of keys done and the number of all keys.
    pub fn export(
        &self,
        only: Option<&HashSet<EntryId>>,
        to: impl Write,
        progress: impl Fn(u64, u64),
    ) -> io::Result<u64> {
        let mut keys: Vec<Digest> = match only {
            Some(ids) => ids.iter().map(|id| id.key).collect(),
            None => {
                let keys = self.files(Class::List).map(|file| Ok(file?.name));
                keys.collect::<io::Result<_>>()?
            }
        };
        keys.sort();
        keys.dedup();

        let mut writer = BundleWriter::start(to)?;
        let mut entry_count = 0;
        for (done, &key) in keys.iter().enumerate() {
            progress(done as u64, keys.len() as u64);
            let mut list = self.peek_list_or_empty(key)?;
            if let Some(ids) = only {
                list.entries
                    .retain(|entry| ids.contains(&entry.id_under(key)));
            }
            self.export_blobs(&list, &mut writer)?;
            list.entries.retain(|entry| writer.has_blobs_of(entry));
            if !list.entries.is_empty() {
                writer.write_list(key, &list)?;
                entry_count += list.entries.len() as u64;
            }
        }
        writer.finish()?;
        Ok(entry_count)
    }

    /// Writes those blobs of `list` that the store has and the bundle does not have yet.
    fn export_blobs(
        &self,
        list: &EntryList,
        writer: &mut BundleWriter<impl Write>,
    ) -> io::Result<()> {
        for blob in list.entries.iter().flat_map(Entry::blobs) {
            if !writer.has_blob(blob.digest)
                && let Some(packed) = frame::absent_if_damaged(self.peek_packed_blob(blob.digest))?
            {
                writer.write_blob(blob.digest, &Content::left_in(packed)?)?;
            }
        }
        Ok(())
    }
}
