//! This module exports a part of the local store as one file, called a bundle, and imports such
//! files. This file does the export.

mod format;
mod import;
mod since_import;

use std::collections::HashSet;
use std::io::{self, Write};

use super::layout::Class;
use super::{Disk, Entry, EntryId, frame};
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use format::{BLOB_TAG, BundleWriter, LIST_TAG};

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
        let entry = list.get(id.variant);
        Ok(entry.is_some_and(|entry| self.is_complete(entry)))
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
        let mut written_blobs = HashSet::new();
        let mut entry_count = 0;
        for (done, &key) in keys.iter().enumerate() {
            progress(done as u64, keys.len() as u64);
            let mut list = self.peek_list_or_empty(key)?;
            if let Some(ids) = only {
                list.entries
                    .retain(|entry| ids.contains(&entry.id_under(key)));
            }
            for Blob { digest, .. } in list.entries.iter().flat_map(Entry::blobs) {
                if !written_blobs.contains(&digest)
                    && let Some(packed) = frame::absent_if_damaged(self.peek_packed_blob(digest))?
                {
                    writer.write_item(BLOB_TAG, &Content::left_in(packed)?)?;
                    written_blobs.insert(digest);
                }
            }
            let is_whole = |it: &Entry| it.blobs().all(|blob| written_blobs.contains(&blob.digest));
            list.entries.retain(is_whole);
            if !list.entries.is_empty() {
                writer.write_item(LIST_TAG, &frame::pack_list(key, &list)?.into())?;
                entry_count += list.entries.len() as u64;
            }
        }
        writer.finish()?;
        Ok(entry_count)
    }
}
