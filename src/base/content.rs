//! This file holds content of any size: an output, or a part of a stored entry. Large content stays
//! in a file and is read a piece at a time, so that no process holds it in memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::{SpooledData, SpooledTempFile};

use super::digest::{Blob, Digest};

/// Up to this size, holding content costs little, and is quicker than reading it several times.
pub const MAX_HELD_BYTES: u64 = 4 << 20;
const PIECE_BYTES: usize = 256 << 10;

/// A clone shares the bytes or the file. Those are not encoded: they follow the reply on the socket.
#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    Held(#[serde(skip)] Arc<Vec<u8>>),
    InFile {
        /// The kernel drops a descriptor on its way to a process that has too many already.
        #[serde(skip)]
        file: Option<Arc<File>>,
        encoding: Encoding,
        /// The size of the content itself, whatever its encoding.
        size: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
    Plain,
    /// One zstd frame with a checksum, which runs from `start` to the end of the file.
    Packed {
        start: u64,
    },
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Held(Arc::new(bytes))
    }
}

impl Content {
    /// The content that `write` writes. If it is large, it goes to an unnamed file in `directory`.
    pub fn written(
        directory: &Path,
        write: impl FnOnce(&mut SpooledTempFile) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut spool = SpooledTempFile::new_in(MAX_HELD_BYTES as usize, directory);
        write(&mut spool)?;
        match spool.into_inner() {
            SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
            SpooledData::OnDisk(file) => Self::of_file(file),
        }
    }

    /// The content of a file that nobody will change.
    pub fn of_file(mut file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if size <= MAX_HELD_BYTES {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(bytes.into());
        }
        Ok(Self::InFile {
            file: Some(Arc::new(file)),
            encoding: Encoding::Plain,
            size,
        })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Held(bytes) => bytes.len() as u64,
            Self::InFile { size, .. } => *size,
        }
    }

    /// Returns false if the content's file was lost on the way.
    pub fn has_arrived(&self) -> bool {
        !matches!(self, Self::InFile { file: None, .. })
    }

    pub fn reader(&self) -> io::Result<Box<dyn BufRead + Send + '_>> {
        let (file, encoding) = match self {
            Self::Held(bytes) => return Ok(Box::new(&bytes[..])),
            Self::InFile { file, encoding, .. } => (file, *encoding),
        };
        let file = file.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let from = |offset| BufReader::with_capacity(PIECE_BYTES, FileReader { file, offset });
        Ok(match encoding {
            Encoding::Plain => Box::new(from(0)),
            Encoding::Packed { start } => {
                let unpacked = zstd::Decoder::with_buffer(from(start))?;
                Box::new(BufReader::with_capacity(PIECE_BYTES, unpacked))
            }
        })
    }

    pub fn write_to(&self, destination: &mut impl Write) -> io::Result<()> {
        // The decoder reaches the checksum only if it is asked for more than the content.
        let mut pieces = self.reader()?.take(self.size() + 1);
        let mut written = 0;
        while let piece @ [_, ..] = pieces.fill_buf()? {
            destination.write_all(piece)?;
            let length = piece.len();
            pieces.consume(length);
            written += length as u64;
        }
        if written != self.size() {
            return Err(io::Error::other("the stored file has changed"));
        }
        Ok(())
    }

    /// All of the content in memory. This is for text that has to be parsed.
    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        if let Self::Held(bytes) = self {
            return Ok(Cow::Borrowed(bytes));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size() as usize)?;
        self.write_to(&mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    pub fn blob(&self) -> io::Result<Blob> {
        let digest = match self {
            Self::Held(bytes) => Digest::of(bytes),
            Self::InFile { .. } => Digest::of_reader(self.reader()?)?,
        };
        let size = self.size();
        Ok(Blob { digest, size })
    }
}

/// Reads a file without moving its offset, which other threads and processes share.
struct FileReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
