//! This file holds the content of an output. A large one that comes from the store is passed on as
//! an open file, so that neither the server nor the shim holds it in memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::DCtx;

/// The bytes and the file are not encoded with the reply. They follow it on the socket.
#[derive(Serialize, Deserialize)]
pub enum Content {
    Held(#[serde(skip)] Vec<u8>),
    /// One zstd frame with a checksum, which runs from `start` to the end of the file.
    Packed {
        /// The kernel drops a descriptor on its way to a process that has too many already.
        #[serde(skip)]
        file: Option<File>,
        start: u64,
        /// The size of the unpacked content.
        size: u64,
    },
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Held(bytes) => bytes.len() as u64,
            Self::Packed { size, .. } => *size,
        }
    }

    /// Returns false if the content's file was lost on the way.
    pub fn has_arrived(&self) -> bool {
        !matches!(self, Self::Packed { file: None, .. })
    }

    pub fn write_to(&self, destination: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Held(bytes) => destination.write_all(bytes),
            Self::Packed { file, start, size } => {
                let mut file = file.as_ref().ok_or(io::ErrorKind::NotFound)?;
                file.seek(SeekFrom::Start(*start))?;
                // The decoder reaches the checksum only if it is asked for more than the content.
                let content = zstd::Decoder::new(file)?.take(size + 1);
                let mut pieces = BufReader::with_capacity(DCtx::out_size(), content);
                if io::copy(&mut pieces, destination)? != *size {
                    return Err(io::Error::other("the stored file has changed"));
                }
                Ok(())
            }
        }
    }

    /// Returns all of the content, or `None` if its file cannot be read.
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Held(bytes) => Some(bytes),
            Self::Packed { .. } => self.copy_of_bytes(),
        }
    }

    fn copy_of_bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// Contents are equal if their bytes are, whichever form each has.
impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        let own_bytes = self.copy_of_bytes();
        own_bytes.is_some() && own_bytes == other.copy_of_bytes()
    }
}
