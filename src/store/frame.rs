//! This file packs and unpacks stored files. They have the same form on disk, in a bundle and in a
//! remote object store:
//!
//! | bytes | content                                              |
//! | ----- | ---------------------------------------------------- |
//! | 4     | `nvc1`                                               |
//! | 32    | the file's name: a blob's digest, or a list's key    |
//! | 8     | the length of the content, little-endian             |
//! | rest  | the content, as one zstd frame that has a checksum   |
//!
//! Only bytes that were read and found wrong are *damage*. A failed read or allocation says nothing
//! about a file, so it stays an ordinary error, and the file is kept.

use std::cell::RefCell;
use std::io::{self, BufReader, ErrorKind, Read};

use zstd::zstd_safe::DCtx;

use super::entry::{EntryList, MAX_BLOB_BYTES, MAX_ENTRIES, MAX_LIST_BYTES};
use crate::base::codec;
use crate::base::digest::{Blob, Digest};

const MAGIC: &[u8; 4] = b"nvc1";
pub const HEADER_BYTES: usize = MAGIC.len() + size_of::<Digest>() + size_of::<u64>();
/// Compression is on the path of every miss, so it uses a fast level.
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Each thread keeps its decompressor, because making one costs more than unpacking a small
    /// file.
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Returns the error for bytes that were found wrong.
pub fn damage() -> io::Error {
    ErrorKind::InvalidData.into()
}

pub fn is_damage(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidData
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
pub fn unpack(expected: Blob, packed: &[u8]) -> io::Result<Vec<u8>> {
    if header(packed) != Some(expected) || expected.size > MAX_BLOB_BYTES {
        return Err(damage());
    }
    let compressed = &packed[HEADER_BYTES..];
    // zstd writes no more than the vector's capacity, so the header bounds the memory used.
    let mut content = Vec::new();
    content.try_reserve_exact(expected.size as usize)?;
    // In a single pass zstd allocates nothing, so each of its errors is about the bytes.
    let size = DECOMPRESSOR
        .with_borrow_mut(|decompressor| decompressor.decompress(&mut content, compressed));
    if size != Ok(expected.size as usize) {
        return Err(damage());
    }
    Ok(content)
}

/// Unpacks a blob and also checks its digest. Use this for bytes that come from elsewhere.
pub fn unpack_checked(expected: Blob, packed: &[u8]) -> io::Result<Vec<u8>> {
    let content = unpack(expected, packed)?;
    if Digest::of(&content) != expected.digest {
        return Err(damage());
    }
    Ok(content)
}

/// Finds the damage that [`unpack`] would, without holding the content.
pub fn check(expected: Blob, packed: impl Read) -> io::Result<()> {
    let (header, _) = stream(packed, |content| {
        let mut pieces = BufReader::with_capacity(DCtx::out_size(), content);
        io::copy(&mut pieces, &mut io::sink())
    })?;
    (header == expected).then_some(()).ok_or_else(damage)
}

/// Finds the damage that [`unpack_checked`] would, without holding the content.
pub fn check_digest(expected: Digest, packed: impl Read) -> io::Result<()> {
    let (header, digest) = stream(packed, |content| Digest::of_reader(content))?;
    let is_right = header.digest == expected && digest == expected;
    is_right.then_some(()).ok_or_else(damage)
}

/// Unpacks a file a piece at a time, for `read_to_end`. Returns the header with that one's result.
fn stream<T>(
    mut packed: impl Read,
    read_to_end: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<(Blob, T)> {
    let mut start = [0; HEADER_BYTES];
    packed.read_exact(&mut start).map_err(as_damage)?;
    let header = header(&start).filter(|header| header.size <= MAX_BLOB_BYTES);
    let header = header.ok_or_else(damage)?;
    // The decoder reaches the checksum only if it is asked for more than the content.
    let mut content = zstd::Decoder::new(packed)?.take(header.size + 1);
    let result = read_to_end(&mut content).map_err(as_damage)?;
    if content.limit() != 1 {
        return Err(damage());
    }
    Ok((header, result))
}

/// zstd refuses bytes with these two kinds of error. The operating system gives neither of them.
fn as_damage(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::Other | ErrorKind::UnexpectedEof => damage(),
        _ => error,
    }
}

pub fn pack_list(key: Digest, list: &EntryList) -> io::Result<Vec<u8>> {
    let encoded = codec::encode(list);
    if encoded.len() as u64 > MAX_LIST_BYTES {
        return Err(io::Error::other("the record is over the size limit"));
    }
    pack(key, &encoded)
}

/// A list that is over a limit, or belongs to another key, counts as damaged.
pub fn unpack_list(key: Digest, packed: &[u8]) -> io::Result<EntryList> {
    let header = header(packed).filter(|header| header.size <= MAX_LIST_BYTES);
    let size = header.ok_or_else(damage)?.size;
    let encoded = unpack(Blob { digest: key, size }, packed)?;
    let list: Option<EntryList> = codec::decode(&encoded);
    list.filter(|list| list.entries.len() <= MAX_ENTRIES)
        .ok_or_else(damage)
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

    fn is_damaged<T>(result: io::Result<T>) -> bool {
        result.is_err_and(|error| is_damage(&error))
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
            prop_assert_eq!(unpack(blob, &packed)?, content.clone());
            check_digest(blob.digest, &packed[..])?;
            let at = at.index(packed.len());
            prop_assert!(content.is_empty() || is_damaged(unpack(blob, &packed[..at])));
            prop_assert!(is_damaged(check_digest(blob.digest, &packed[..at])));
            packed[at] ^= 1_u8 << bit;
            match unpack(blob, &packed) {
                Ok(read) => prop_assert_eq!(read, content),
                Err(error) => prop_assert!(is_damage(&error)),
            }
        }

        #[test]
        fn a_mutated_list_is_refused_or_well_formed(at: prop::sample::Index, noise: Vec<u8>) {
            let key = Digest::of(b"key");
            let mut encoded = codec::encode(&list());
            let at = at.index(encoded.len());
            encoded.splice(at..at + 1, noise);
            if let Ok(read) = unpack_list(key, &pack(key, &encoded).unwrap()) {
                prop_assert_eq!(unpack_list(key, &pack_list(key, &read)?)?, read);
            }
        }
    }

    #[test]
    fn a_list_is_bound_to_its_key_and_limit() {
        let key = Digest::of(b"key");
        let packed = pack_list(key, &list()).unwrap();
        assert_eq!(unpack_list(key, &packed).unwrap(), list());
        assert!(is_damaged(unpack_list(Digest::of(b"other"), &packed)));
        let huge = EntryList {
            entries: vec![Entry {
                source: vec![0; MAX_LIST_BYTES as usize].into(),
                ..Entry::default()
            }],
        };
        let packed = pack(key, &codec::encode(&huge)).unwrap();
        assert!(is_damaged(unpack_list(key, &packed)));
    }

    #[test]
    fn a_read_that_fails_anywhere_is_no_damage() {
        struct FailingDisk;
        impl Read for FailingDisk {
            fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
                Err(nix::errno::Errno::EIO.into())
            }
        }
        let blob = Blob::of(b"content");
        let packed = pack(blob.digest, b"content").unwrap();
        for length in 0..=packed.len() {
            let file = || packed[..length].chain(FailingDisk);
            for result in [check(blob, file()), check_digest(blob.digest, file())] {
                assert_eq!(result.unwrap_err().raw_os_error(), Some(nix::libc::EIO));
            }
        }
    }
}
