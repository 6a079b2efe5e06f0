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
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;

use zstd::zstd_safe::DCtx;

use super::entry::{EntryList, MAX_BLOB_BYTES, MAX_ENTRIES, MAX_LIST_BYTES};
use crate::base::codec;
use crate::base::content::{Content, Encoding, MAX_HELD_BYTES};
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

/// Treats a file that was found damaged, and so has been removed, as absent.
pub fn absent_if_damaged<T>(read: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match read {
        Err(error) if is_damage(&error) => Ok(None),
        read => read,
    }
}

fn pack(name: Digest, content: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    let compressed = compressor.compress(content)?;
    Ok([header_bytes(name, content.len() as u64), compressed].concat())
}

/// Packs a blob into `file`, without holding content that is not held already.
pub fn pack_into(blob: Blob, content: &Content, file: &mut File) -> io::Result<()> {
    if blob.size > MAX_BLOB_BYTES {
        return Err(io::Error::other("an output is over the size limit"));
    }
    if content.size() <= MAX_HELD_BYTES {
        return file.write_all(&pack(blob.digest, &content.bytes()?)?);
    }
    file.write_all(&header_bytes(blob.digest, content.size()))?;
    if let Some(mut frame) = content.packed_frame() {
        return io::copy(&mut frame, file).map(drop);
    }
    let mut encoder = zstd::Encoder::new(file, COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(content.size()))?;
    content.write_to(&mut encoder)?;
    encoder.finish().map(drop)
}

fn header_bytes(name: Digest, content_bytes: u64) -> Vec<u8> {
    [MAGIC, name.as_ref(), &content_bytes.to_le_bytes()].concat()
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
    // In a single pass zstd allocates nothing, so each of its errors means damage.
    let size = DECOMPRESSOR
        .with_borrow_mut(|decompressor| decompressor.decompress(&mut content, compressed));
    if size != Ok(expected.size as usize) {
        return Err(damage());
    }
    Ok(content)
}

/// Returns the content of a packed blob that came from elsewhere, after checking its digest.
pub fn unpack_foreign(expected: Blob, packed: Content) -> io::Result<Content> {
    let (found, content) = match &packed {
        Content::Held(bytes) => {
            let content = unpack(expected, bytes)?;
            (Blob::of(&content), content.into())
        }
        Content::InFile { file, .. } => {
            let found = check_digest(packed.reader()?)?;
            (found, left_packed(expected, file.clone()))
        }
    };
    (found == expected).then_some(content).ok_or_else(damage)
}

/// Describes the content of a blob's file, which is unpacked each time that it is read.
pub fn left_packed(blob: Blob, file: Option<Arc<File>>) -> Content {
    let start = HEADER_BYTES as u64;
    Content::InFile {
        file,
        encoding: Encoding::Packed { start },
        size: blob.size,
    }
}

/// Finds the damage that [`unpack`] would, without holding the content.
pub fn check(expected: Blob, packed: impl Read) -> io::Result<()> {
    let (header, _) = stream(packed, |content| {
        let mut pieces = BufReader::with_capacity(DCtx::out_size(), content);
        io::copy(&mut pieces, &mut io::sink())
    })?;
    (header == expected).then_some(()).ok_or_else(damage)
}

/// Checks that a packed blob's content has the digest in its header, and returns the header.
pub fn check_digest(packed: impl Read) -> io::Result<Blob> {
    let (header, digest) = stream(packed, |content| Digest::of_reader(content))?;
    (digest == header.digest)
        .then_some(header)
        .ok_or_else(damage)
}

/// Gives `read_to_end` the content of a packed file as a stream. Returns the file's header, and
/// what `read_to_end` returned.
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
            prop_assert_eq!(check_digest(&packed[..])?, blob);
            let at = at.index(packed.len());
            prop_assert!(content.is_empty() || is_damaged(unpack(blob, &packed[..at])));
            prop_assert!(is_damaged(check_digest(&packed[..at])));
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
            for result in [check(blob, file()), check_digest(file()).map(drop)] {
                assert_eq!(result.unwrap_err().raw_os_error(), Some(nix::libc::EIO));
            }
        }
    }
}
