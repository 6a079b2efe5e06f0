//! The form of a stored file, on disk, in a bundle and in a remote store.
//!
//! `nvc1`, the 32 bytes of the file's name, the content's length, and one checksummed zstd frame.

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::DCtx;

use super::record::{Blob, MAX_BLOB_BYTES, MAX_ENTRIES, MAX_RECORD_BYTES, Record};
use crate::codec;
use crate::digest::Digest;

const MAGIC: &[u8; 4] = b"nvc1";
const HEADER_BYTES: usize = 44;

thread_local! {
    /// Making one costs more than unpacking a small file.
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn pack(name: Digest, content: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    Ok([
        &MAGIC[..],
        &name.0[..],
        &(content.len() as u64).to_le_bytes(),
        &compressor.compress(content)?,
    ]
    .concat())
}

/// The most that a packed file of this much content can take.
pub fn packed_limit(content_bytes: u64) -> u64 {
    content_bytes.saturating_add(content_bytes / 128 + 1024)
}

/// The blob that a packed file claims to be.
pub fn header(packed: &[u8]) -> Option<Blob> {
    let (name, size) = packed
        .get(..HEADER_BYTES)?
        .strip_prefix(MAGIC)?
        .split_first_chunk()?;
    Some(Blob {
        digest: Digest(*name),
        size: u64::from_le_bytes(size.try_into().ok()?),
    })
}

/// Relies on the checksum, which finds damage but not forgery.
pub fn unpack(blob: Blob, packed: &[u8]) -> Option<Vec<u8>> {
    if header(packed)? != blob || blob.size > MAX_BLOB_BYTES {
        return None;
    }
    let mut content = Vec::new();
    content.try_reserve_exact(blob.size as usize).ok()?;
    DECOMPRESSOR
        .with_borrow_mut(|context| context.decompress(&mut content, &packed[HEADER_BYTES..]))
        .ok()?;
    (content.len() as u64 == blob.size).then_some(content)
}

/// For bytes from elsewhere: also checks the digest.
pub fn unpack_checked(blob: Blob, packed: &[u8]) -> Option<Vec<u8>> {
    unpack(blob, packed).filter(|content| Digest::of(content) == blob.digest)
}

pub fn pack_record(key: Digest, record: &Record) -> io::Result<Vec<u8>> {
    let encoded = codec::encode(record);
    if encoded.len() as u64 > MAX_RECORD_BYTES {
        return Err(io::Error::other("the record is over the size limit"));
    }
    pack(key, &encoded)
}

pub fn unpack_record(key: Digest, packed: &[u8]) -> Option<Record> {
    let size = header(packed)?.size;
    if size > MAX_RECORD_BYTES {
        return None;
    }
    codec::decode(&unpack(Blob { digest: key, size }, packed)?)
        .filter(|record: &Record| record.0.len() <= MAX_ENTRIES)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::Entry;

    fn record() -> Record {
        Record(vec![Entry {
            kind: "cicc".into(),
            parts: vec![("ptx".into(), Blob::of(b"x"))],
            ..Entry::default()
        }])
    }

    proptest! {
        #[test]
        fn damage_never_gives_other_content(content: Vec<u8>, at: prop::sample::Index, bit in 0..8_u8) {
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
        fn a_mutated_record_is_refused_or_well_formed(at: prop::sample::Index, noise: Vec<u8>) {
            let key = Digest::of(b"key");
            let mut encoded = codec::encode(&record());
            let at = at.index(encoded.len());
            encoded.splice(at..at + 1, noise);
            if let Some(read) = unpack_record(key, &pack(key, &encoded).unwrap()) {
                prop_assert_eq!(unpack_record(key, &pack_record(key, &read).unwrap()), Some(read));
            }
        }
    }

    #[test]
    fn a_record_is_bound_to_its_key_and_limit() {
        let key = Digest::of(b"key");
        let packed = pack_record(key, &record()).unwrap();
        assert_eq!(unpack_record(key, &packed), Some(record()));
        assert_eq!(unpack_record(Digest::of(b"other"), &packed), None);
        let huge = Record(vec![Entry {
            source: vec![0; MAX_RECORD_BYTES as usize].into(),
            ..Entry::default()
        }]);
        assert_eq!(
            unpack_record(key, &pack(key, &codec::encode(&huge)).unwrap()),
            None
        );
    }
}
