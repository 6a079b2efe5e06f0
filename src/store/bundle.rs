//! This file exports a part of the store as one file, called a bundle, and imports such files.
//!
//! A bundle starts with the line [`MAGIC`]. Each item that follows is a tag byte, a 64-bit
//! little-endian length, and a packed file. Blobs come before the lists that name them. The bundle
//! ends with [`END_TAG`] and a checksum, which is the digest of all the items' digests.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::disk::Disk;
use super::entry::{Entry, EntryId, EntryList, MAX_BLOB_BYTES};
use super::frame;
use super::layout::Class;
use super::signing::Trust;
use crate::base::codec;
use crate::base::digest::Digest;

const MAGIC: &[u8] = b"nvcache bundle 1\n";
/// The first line of every version of the format starts with this.
const MAGIC_OF_ANY_VERSION: &[u8] = b"nvcache bundle ";
const BLOB_TAG: u8 = b'b';
const LIST_TAG: u8 = b'r';
const END_TAG: u8 = b'.';

/// What became of a bundle's entries.
#[derive(Default)]
pub struct Imported {
    pub kept: u64,
    /// These did not fit within the store's limit.
    pub evicted: u64,
    pub untrusted: u64,
}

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

        let mut writer = Writer::start(to)?;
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
    fn export_blobs(&self, list: &EntryList, writer: &mut Writer<impl Write>) -> io::Result<()> {
        for blob in list.entries.iter().flat_map(Entry::blobs) {
            if !writer.has_blob(blob.digest)
                && let Some(packed) = self.peek_packed_blob(blob.digest)?
            {
                writer.write_blob(blob.digest, &packed)?;
            }
        }
        Ok(())
    }

    /// Copies a bundle from a stream. Anything else is refused by its first line, however long it is.
    pub fn copy_bundle(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        Reader::start(&mut from)?;
        to.write_all(MAGIC)?;
        io::copy(&mut from, &mut to).map(drop)
    }

    /// Adds those of a bundle's entries to the store that `trust` accepts, as far as they fit.
    pub fn import(&self, mut bundle: impl Read + Seek, trust: &Trust) -> io::Result<Imported> {
        let bundle_bytes = bundle.seek(SeekFrom::End(0))?;
        let room = self.limit.to_enforce(self.size().max(bundle_bytes));
        bundle.rewind()?;
        // The first pass only checks and chooses, so a damaged bundle leaves the store as it was.
        let choice = Choice::make(Reader::start(&mut bundle)?, trust, room.unwrap_or(u64::MAX))?;
        bundle.rewind()?;

        let before_import = self.mark_import(choice.entries.keys())?;
        let mut reader = Reader::start(&mut bundle)?;
        while let Some(item) = reader.next_item()? {
            match item {
                Item::Blob { digest, .. } if !choice.blobs.contains(&digest) => {}
                Item::Blob { digest, packed } => {
                    self.put_packed_blob(digest, &packed)?;
                    self.set_last_use(Class::Blob, digest, before_import);
                }
                Item::List { key, mut list, .. } => {
                    list.entries.retain(|entry| choice.has(key, entry));
                    if !list.entries.is_empty() {
                        self.import_list(key, list)?;
                        self.set_last_use(Class::List, key, before_import);
                    }
                }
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

    /// Puts the imported entries, in their order, in front of those that the key has already.
    fn import_list(&self, key: Digest, imported: EntryList) -> io::Result<()> {
        self.update_list(key, |list| {
            for entry in imported.entries.into_iter().rev() {
                list.put_first(entry);
            }
        })
    }
}

/// The part of a bundle that an import takes.
///
/// Eviction goes by files, and could leave a full store in which every entry lacks one of them. So
/// an import takes only as many whole entries as fit.
#[derive(Default)]
struct Choice {
    /// Each entry is held by its digest, since a forged entry may have the id of a trusted one.
    entries: HashMap<EntryId, Digest>,
    blobs: HashSet<Digest>,
    left_out: Imported,
}

impl Choice {
    /// `room` is the most bytes that the chosen files may take.
    fn make(mut bundle: Reader<impl Read>, trust: &Trust, mut room: u64) -> io::Result<Self> {
        let mut choice = Self::default();
        let mut blob_sizes = HashMap::new();
        while let Some(item) = bundle.next_item()? {
            let (key, list, mut list_bytes) = match item {
                Item::Blob { digest, packed } => {
                    blob_sizes.insert(digest, packed.len() as u64);
                    continue;
                }
                Item::List {
                    key,
                    list,
                    packed_bytes,
                } => (key, list, packed_bytes),
            };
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

struct Writer<W> {
    output: W,
    item_digests: Vec<Digest>,
    written_blobs: HashSet<Digest>,
}

impl<W: Write> Writer<W> {
    fn start(mut output: W) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        Ok(Self {
            output,
            item_digests: Vec::new(),
            written_blobs: HashSet::new(),
        })
    }

    fn has_blob(&self, digest: Digest) -> bool {
        self.written_blobs.contains(&digest)
    }

    fn has_blobs_of(&self, entry: &Entry) -> bool {
        entry.blobs().all(|blob| self.has_blob(blob.digest))
    }

    fn write_blob(&mut self, digest: Digest, packed: &[u8]) -> io::Result<()> {
        self.written_blobs.insert(digest);
        self.write_item(BLOB_TAG, packed)
    }

    fn write_list(&mut self, key: Digest, list: &EntryList) -> io::Result<()> {
        self.write_item(LIST_TAG, &frame::pack_list(key, list)?)
    }

    fn write_item(&mut self, tag: u8, packed: &[u8]) -> io::Result<()> {
        self.item_digests.push(Digest::of(packed));
        let length = packed.len() as u64;
        self.output.write_all(&[tag])?;
        self.output.write_all(&length.to_le_bytes())?;
        self.output.write_all(packed)
    }

    fn finish(mut self) -> io::Result<()> {
        let checksum = Digest::of_parts(&self.item_digests);
        self.output.write_all(&[END_TAG])?;
        self.output.write_all(checksum.as_ref())?;
        self.output.flush()
    }
}

/// An item of a bundle that has passed its checks.
enum Item {
    Blob {
        digest: Digest,
        packed: Vec<u8>,
    },
    List {
        key: Digest,
        list: EntryList,
        packed_bytes: u64,
    },
}

impl Item {
    /// An unknown tag counts as damage.
    fn parse(tag: u8, packed: Vec<u8>) -> io::Result<Self> {
        let name = frame::header(&packed).ok_or_else(frame::damage)?.digest;
        match tag {
            BLOB_TAG => {
                frame::check_digest(name, &packed[..])?;
                let digest = name;
                Ok(Self::Blob { digest, packed })
            }
            LIST_TAG => {
                let list = frame::unpack_list(name, &packed)?;
                let packed_bytes = packed.len() as u64;
                Ok(Self::List {
                    key: name,
                    list,
                    packed_bytes,
                })
            }
            _ => Err(frame::damage()),
        }
    }
}

struct Reader<R> {
    input: R,
    item_digests: Vec<Digest>,
}

impl<R: Read> Reader<R> {
    fn start(input: R) -> io::Result<Self> {
        let mut reader = Self {
            input,
            item_digests: Vec::new(),
        };
        let first_line = reader.read_up_to(MAGIC.len() as u64)?;
        if first_line == MAGIC {
            Ok(reader)
        } else if first_line.len() == MAGIC.len() && first_line.starts_with(MAGIC_OF_ANY_VERSION) {
            Err(invalid("the bundle is of a later format"))
        } else {
            Err(invalid("this is not an nvcache bundle"))
        }
    }

    /// Returns the next item, or `None` at the end of a bundle whose checksum is right.
    fn next_item(&mut self) -> io::Result<Option<Item>> {
        let [tag] = self.read_array()?;
        if tag == END_TAG {
            let checksum = Digest(self.read_array()?);
            if checksum != Digest::of_parts(&self.item_digests) {
                return Err(invalid("the bundle is damaged: its checksum is wrong"));
            }
            return Ok(None);
        }
        let length = u64::from_le_bytes(self.read_array()?);
        if length > frame::packed_limit(MAX_BLOB_BYTES) {
            return Err(self.damaged_item());
        }
        let packed = self.read_exactly(length)?;
        let item_digest = Digest::of(&packed);
        let item = match Item::parse(tag, packed) {
            Err(error) if frame::is_damage(&error) => return Err(self.damaged_item()),
            item => item?,
        };
        self.item_digests.push(item_digest);
        Ok(Some(item))
    }

    fn damaged_item(&self) -> io::Error {
        let number = self.item_digests.len() + 1;
        invalid(&format!("the bundle is damaged at item {number}"))
    }

    fn read_array<const LENGTH: usize>(&mut self) -> io::Result<[u8; LENGTH]> {
        let mut array = [0; LENGTH];
        array.copy_from_slice(&self.read_exactly(LENGTH as u64)?);
        Ok(array)
    }

    fn read_exactly(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let bytes = self.read_up_to(length)?;
        if bytes.len() as u64 != length {
            return Err(invalid("the bundle is cut short"));
        }
        Ok(bytes)
    }

    /// The buffer grows only as bytes arrive, so a false length in a bundle costs no memory.
    fn read_up_to(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
