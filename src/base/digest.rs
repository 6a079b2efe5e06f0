//! This file defines the SHA-256 digests that serve as keys and as the names of stored content.

use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// A SHA-256 digest. `Display` shows all of it in hexadecimal, and `Debug` shows the short form.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of the pieces when they are joined.
    pub fn of_joined<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Sha256::new();
        pieces.into_iter().for_each(|piece| hasher.update(piece));
        Self(hasher.finalize().into())
    }

    /// Hashes a list of parts. Each part is preceded by its length, so that `["ab", "c"]` and
    /// `["a", "bc"]` have different digests.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            let length = part.as_ref().len() as u64;
            hasher.update(length.to_le_bytes());
            hasher.update(part.as_ref());
        }
        Self(hasher.finalize().into())
    }

    /// Hashes everything that `reader` gives, without holding all of it in memory.
    pub fn of_reader(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Self(hasher.finalize().into())),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    /// Returns the first 16 hexadecimal digits, which are enough for a note's name or a message.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.short())
    }
}

/// The name of some content: its digest and its size in bytes. It does not hold the content.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Blob {
    pub fn total_size(blobs: &[Self]) -> u64 {
        let sizes = blobs.iter().map(|blob| blob.size);
        sizes.fold(0, u64::saturating_add)
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self {
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
        }
    }
}
