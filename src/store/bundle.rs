//! A part of the store as one file.
//!
//! The magic line, then items (a tag byte, a 64-bit length, a packed file), then the tag `.` and the SHA-256 of
//! the items' digests. Blobs come before the records that name them.

use std::collections::HashSet;
use std::io::{self, Read, Seek, Write};

use super::disk::{Class, Disk};
use super::frame;
use super::record::{EntryId, MAX_BLOB_BYTES, Record};
use crate::digest::Digest;

const MAGIC: &[u8] = b"nvcache bundle 1\n";

enum Item {
    Blob(Digest, Vec<u8>),
    Record(Digest, Record),
}

impl Disk {
    /// The given entries, and those that they were made from.
    pub fn with_related(&self, ids: impl IntoIterator<Item = EntryId>) -> HashSet<EntryId> {
        let mut all: HashSet<_> = ids.into_iter().collect();
        for id in all.clone() {
            let entries = self
                .peek_record(id.key)
                .ok()
                .flatten()
                .unwrap_or_default()
                .0;
            all.extend(
                entries
                    .into_iter()
                    .filter(|entry| entry.variant == id.variant)
                    .flat_map(|entry| entry.related),
            );
        }
        all
    }

    /// Writes every complete entry, or just those in `only`. Returns their number.
    pub fn export(
        &self,
        only: Option<&HashSet<EntryId>>,
        mut to: impl Write,
        progress: impl Fn(u64, u64),
    ) -> io::Result<u64> {
        let mut keys: Vec<Digest> = match only {
            Some(ids) => ids.iter().map(|id| id.key).collect(),
            None => self.files(Class::Record).map(|file| file.name).collect(),
        };
        keys.sort();
        keys.dedup();
        to.write_all(MAGIC)?;
        let (mut digests, mut written_blobs, mut count) = (Vec::new(), HashSet::new(), 0);
        let mut write = |tag: u8, packed: &[u8]| {
            digests.push(Digest::of(packed));
            [&[tag][..], &(packed.len() as u64).to_le_bytes(), packed]
                .iter()
                .try_for_each(|part| to.write_all(part))
        };
        for (done, &key) in keys.iter().enumerate() {
            progress(done as u64, keys.len() as u64);
            let mut record = self.peek_record(key).ok().flatten().unwrap_or_default();
            record.0.retain(|entry| {
                only.is_none_or(|ids| {
                    ids.contains(&EntryId {
                        key,
                        variant: entry.variant,
                    })
                })
            });
            for blob in record.0.iter().flat_map(|entry| entry.blobs()) {
                if !written_blobs.contains(&blob.digest)
                    && let Ok(Some(packed)) = self.packed_blob(blob.digest)
                {
                    write(b'b', &packed)?;
                    written_blobs.insert(blob.digest);
                }
            }
            record.0.retain(|entry| {
                entry
                    .blobs()
                    .all(|blob| written_blobs.contains(&blob.digest))
            });
            if !record.0.is_empty() {
                write(b'r', &frame::pack_record(key, &record)?)?;
                count += record.0.len() as u64;
            }
        }
        to.write_all(&[b".", Digest::of_parts(digests).as_ref()].concat())?;
        to.flush().map(|()| count)
    }

    /// Checks the whole bundle before it stores any of it. Returns the number of entries.
    pub fn import(&self, mut bundle: impl Read + Seek) -> io::Result<u64> {
        read_items(&mut bundle, |_| Ok(()))?;
        bundle.rewind()?;
        let mut count = 0;
        read_items(&mut bundle, |item| {
            match item {
                Item::Blob(digest, packed) => self.put_packed_blob(digest, &packed)?,
                Item::Record(key, imported) => {
                    count += imported.0.len() as u64;
                    self.update(key, |record| {
                        imported
                            .0
                            .into_iter()
                            .rev()
                            .for_each(|entry| record.put_first(entry))
                    })?;
                }
            }
            self.keep_within_limit()
        })?;
        Ok(count)
    }
}

fn read_items(
    bundle: &mut impl Read,
    mut take: impl FnMut(Item) -> io::Result<()>,
) -> io::Result<()> {
    let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why);
    // Grows with what arrives, so a false length allocates nothing.
    let mut read = |count: u64| -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bundle.by_ref().take(count).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == count {
            Ok(bytes)
        } else {
            Err(invalid("the bundle is cut short"))
        }
    };
    match read(MAGIC.len() as u64) {
        Ok(magic) if magic == MAGIC => {}
        Ok(magic) if magic.starts_with(b"nvcache bundle ") => {
            return Err(invalid("the bundle is of a later format"));
        }
        Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
        _ => return Err(invalid("this is not an nvcache bundle")),
    }
    let mut digests = Vec::new();
    loop {
        let tag = read(1)?[0];
        if tag == b'.' {
            let is_whole = read(32)? == Digest::of_parts(digests).0;
            return if is_whole {
                Ok(())
            } else {
                Err(invalid("the bundle is damaged: its checksum is wrong"))
            };
        }
        let damaged = || {
            invalid(&format!(
                "the bundle is damaged at item {}",
                digests.len() + 1
            ))
        };
        let length = u64::from_le_bytes(read(8)?.try_into().map_err(|_| damaged())?);
        if length > frame::packed_limit(MAX_BLOB_BYTES) {
            return Err(damaged());
        }
        let packed = read(length)?;
        let (header, digest) = (
            frame::header(&packed).ok_or_else(damaged)?,
            Digest::of(&packed),
        );
        let item = match tag {
            b'b' => {
                frame::unpack_checked(header, &packed).map(|_| Item::Blob(header.digest, packed))
            }
            b'r' => frame::unpack_record(header.digest, &packed)
                .map(|record| Item::Record(header.digest, record)),
            _ => None,
        };
        take(item.ok_or_else(damaged)?)?;
        digests.push(digest);
    }
}
