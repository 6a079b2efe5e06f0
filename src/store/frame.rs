//! This file packs and unpacks stored files. They have the same form on disk, in a bundle and in a
//! remote object store:
//!
//! | bytes | content                                              |
//! | ----- | ---------------------------------------------------- |
//! | 4     | `nvc1`                                               |
//! | 32    | the file's name: a blob's digest, or a list's key    |
//! | 8     | the length of the content, little-endian             |
//! | rest  | the content, as one zstd frame that has a checksum   |

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::DCtx;

use super::entry::{EntryList, MAX_BLOB_BYTES, MAX_ENTRIES, MAX_LIST_BYTES};
use crate::codec;
use crate::digest::{Blob, Digest};

const MAGIC: &[u8; 4] = b"nvc1";
pub const HEADER_BYTES: usize = MAGIC.len() + size_of::<Digest>() + size_of::<u64>();
/// Compression is on the path of every miss, so it uses a fast level.
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Each thread keeps its decompressor, because making one costs more than unpacking a small
    /// file.
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn pack(name: Digest, content: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    let compressed = compressor.compress(content)?;
    let length = (content.len() as u64).to_le_bytes();
    Ok([MAGIC, name.as_ref(), &length, &compressed].concat())
}

/// Returns the most bytes that this much content can take when it is packed. Content that does not
/// compress grows a little.
pub fn packed_limit(content_bytes: u64) -> u64 {
    let overhead = content_bytes / 128 + 1024;
    content_bytes.saturating_add(overhead)
}

/// Returns the name and the length that a packed file claims to have.
pub fn header(packed: &[u8]) -> Option<Blob> {
    let after_magic = packed.strip_prefix(MAGIC)?;
    let (name, after_name) = after_magic.split_first_chunk()?;
    let length = after_name.first_chunk()?;
    Some(Blob {
        digest: Digest(*name),
        size: u64::from_le_bytes(*length),
    })
}

/// Unpacks a file that this machine wrote. This relies on zstd's checksum, which is quick and finds
/// damage, but does not find forgery.
pub fn unpack(expected: Blob, packed: &[u8]) -> Option<Vec<u8>> {
    if header(packed)? != expected || expected.size > MAX_BLOB_BYTES {
        return None;
    }
    let compressed = &packed[HEADER_BYTES..];
    // zstd writes no more than the vector's capacity, so the header bounds the memory used.
    let mut content = Vec::new();
    content.try_reserve_exact(expected.size as usize).ok()?;
    DECOMPRESSOR
        .with_borrow_mut(|decompressor| decompressor.decompress(&mut content, compressed))
        .ok()?;
    (content.len() as u64 == expected.size).then_some(content)
}

/// Unpacks a blob and also checks its digest. Use this for bytes that come from elsewhere.
pub fn unpack_checked(expected: Blob, packed: &[u8]) -> Option<Vec<u8>> {
    let content = unpack(expected, packed)?;
    (Digest::of(&content) == expected.digest).then_some(content)
}

pub fn pack_list(key: Digest, list: &EntryList) -> io::Result<Vec<u8>> {
    let encoded = codec::encode(list);
    if encoded.len() as u64 > MAX_LIST_BYTES {
        return Err(io::Error::other("the record is over the size limit"));
    }
    pack(key, &encoded)
}

/// Returns `None` if the list is damaged, is over a limit, or belongs to another key.
pub fn unpack_list(key: Digest, packed: &[u8]) -> Option<EntryList> {
    let size = header(packed)?.size;
    if size > MAX_LIST_BYTES {
        return None;
    }
    let encoded = unpack(Blob { digest: key, size }, packed)?;
    let list: EntryList = codec::decode(&encoded)?;
    (list.entries.len() <= MAX_ENTRIES).then_some(list)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::entry::Entry;

    fn list() -> EntryList {
        EntryList {
            entries: vec![Entry {
                kind: "cicc".into(),
                parts: vec![("ptx".into(), Blob::of(b"x"))],
                ..Entry::default()
            }],
        }
    }

    proptest! {
        #[test]
        fn damage_never_gives_other_content(
            content: Vec<u8>,
            at: prop::sample::Index,
            bit in 0..8_u8,
        ) {
            let blob = Blob::of(&content);
            let mut packed = pack(blob.digest, &content).unwrap();
            prop_assert!(packed.len() as u64 <= packed_limit(blob.size));
            prop_assert_eq!(unpack(blob, &packed), Some(content.clone()));
            let at = at.index(packed.len());
            prop_assert!(content.is_empty() || unpack(blob, &packed[..at]).is_none());
            packed[at] ^= 1_u8 << bit;
            prop_assert!(unpack(blob, &packed).is_none_or(|read| read == content));
        }

        #[test]
        fn a_mutated_list_is_refused_or_well_formed(at: prop::sample::Index, noise: Vec<u8>) {
            let key = Digest::of(b"key");
            let mut encoded = codec::encode(&list());
            let at = at.index(encoded.len());
            encoded.splice(at..at + 1, noise);
            if let Some(read) = unpack_list(key, &pack(key, &encoded).unwrap()) {
                prop_assert_eq!(unpack_list(key, &pack_list(key, &read).unwrap()), Some(read));
            }
        }
    }

    #[test]
    fn a_list_is_bound_to_its_key_and_limit() {
        let key = Digest::of(b"key");
        let packed = pack_list(key, &list()).unwrap();
        assert_eq!(unpack_list(key, &packed), Some(list()));
        assert_eq!(unpack_list(Digest::of(b"other"), &packed), None);
        let huge = EntryList {
            entries: vec![Entry {
                source: vec![0; MAX_LIST_BYTES as usize].into(),
                ..Entry::default()
            }],
        };
        assert_eq!(
            unpack_list(key, &pack(key, &codec::encode(&huge)).unwrap()),
            None
        );
    }
}
