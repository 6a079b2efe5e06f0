//! This file adds the entries of a bundle to the local store.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::format::{self, BundleItem, BundleReader};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::store::entry::{Entry, EntryId};
use crate::store::layout::Class;
use crate::store::local::Disk;
use crate::store::signing::Trust;

/// What became of a bundle's entries.
#[derive(Default)]
pub struct Imported {
    pub kept: u64,
    /// The entries that did not fit within the store's limit.
    pub evicted: u64,
    pub untrusted: u64,
}

impl Disk {
    /// Copies a bundle from a stream. A stream that is no bundle is refused after its first line,
    /// because it may be endless.
    pub fn copy_bundle(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        format::read_first_line(&mut from)?;
        to.write_all(format::MAGIC)?;
        io::copy(&mut from, &mut to).map(drop)
    }

    /// Adds those of a bundle's entries to the store that `trust` accepts, as far as they fit.
    pub fn import(&self, mut bundle: impl Read + Seek, trust: &Trust) -> io::Result<Imported> {
        let bundle_bytes = bundle.seek(SeekFrom::End(0))?;
        let room = self.limit.to_enforce(self.size().max(bundle_bytes));
        bundle.rewind()?;
        // The first pass only checks and chooses, so a damaged bundle leaves the store as it was.
        let spool_directory = self.spool_directory();
        let reader = BundleReader::start(&mut bundle, &spool_directory)?;
        let choice = ImportChoice::make(reader, trust, room.unwrap_or(u64::MAX))?;
        bundle.rewind()?;

        let before_import = self.mark_import(choice.entries.keys())?;
        let mut reader = BundleReader::start(&mut bundle, &spool_directory)?;
        while let Some(BundleItem { name, packed, list }) = reader.next_item()? {
            if let Some(mut list) = list {
                list.entries.retain(|entry| choice.has(name, entry));
                if !list.entries.is_empty() {
                    // The imported entries keep their order, in front of those that the key has.
                    let last_first = list.entries.into_iter().rev();
                    self.update_list(name, |ours| last_first.for_each(|it| ours.put_first(it)))?;
                    self.set_last_use(Class::List, name, before_import);
                }
            } else if choice.blobs.contains(&name) {
                self.write_blob(name, |file| packed.write_to(file))?;
                self.set_last_use(Class::Blob, name, before_import);
            }
            self.keep_within_limit()?;
        }
        let mut imported = choice.left_out;
        for &id in choice.entries.keys() {
            if self.holds(id)? {
                imported.kept += 1;
            } else {
                imported.evicted += 1;
            }
        }
        Ok(imported)
    }
}

/// The part of a bundle that an import takes.
///
/// Eviction goes by files, and could leave a full store in which every entry lacks one of them. So
/// an import takes only as many whole entries as fit.
#[derive(Default)]
struct ImportChoice {
    /// The digest of each chosen entry is kept, since a forged entry may have the id of a trusted
    /// one.
    entries: HashMap<EntryId, Digest>,
    blobs: HashSet<Digest>,
    left_out: Imported,
}

impl ImportChoice {
    /// `room` is the most bytes that the chosen files may take.
    fn make(mut bundle: BundleReader<impl Read>, trust: &Trust, mut room: u64) -> io::Result<Self> {
        let mut choice = Self::default();
        let mut blob_sizes = HashMap::new();
        while let Some(BundleItem { name, packed, list }) = bundle.next_item()? {
            let Some(list) = list else {
                blob_sizes.insert(name, packed.size());
                continue;
            };
            let (key, mut list_bytes) = (name, packed.size());
            for entry in &list.entries {
                if !trust.accepts(key, entry) {
                    choice.left_out.untrusted += 1;
                    continue;
                }
                let mut new_blobs: HashSet<Digest> = entry.blobs().map(|it| it.digest).collect();
                new_blobs.retain(|digest| !choice.blobs.contains(digest));
                let blob_bytes: u64 = new_blobs.iter().filter_map(|it| blob_sizes.get(it)).sum();
                let Some(room_left) = room.checked_sub(list_bytes + blob_bytes) else {
                    choice.left_out.evicted += 1;
                    continue;
                };
                room = room_left;
                // The entries of one key share a file.
                list_bytes = 0;
                choice.blobs.extend(new_blobs);
                choice.entries.insert(entry.id_under(key), digest_of(entry));
            }
        }
        Ok(choice)
    }

    fn has(&self, key: Digest, entry: &Entry) -> bool {
        self.entries.get(&entry.id_under(key)) == Some(&digest_of(entry))
    }
}

fn digest_of(entry: &Entry) -> Digest {
    Digest::of(&codec::encode(entry))
}
