//! This file holds content of any size: an output, or a part of a stored entry. Large content stays
//! in a file and is read a piece at a time, so that no process holds it in memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::iter;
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
        Self::of_spool(spool)
    }

    /// Makes a spool for content whose size is known. A large one is an unnamed file in `directory`.
    pub fn spool(size: u64, directory: &Path) -> SpooledTempFile {
        let held_bytes = if size > MAX_HELD_BYTES { 0 } else { usize::MAX };
        SpooledTempFile::new_in(held_bytes, directory)
    }

    /// The content of a spool. One that has gone to a file stays there, however small it is.
    pub fn of_spool(spool: SpooledTempFile) -> io::Result<Self> {
        match spool.into_inner() {
            SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
            SpooledData::OnDisk(file) => Self::left_in(file.into()),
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
        Self::left_in(file.into())
    }

    /// Like [`Self::of_file`], but even small content stays in the file.
    pub fn left_in(file: Arc<File>) -> io::Result<Self> {
        Ok(Self::InFile {
            size: file.metadata()?.len(),
            file: Some(file),
            encoding: Encoding::Plain,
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

    pub fn reader(&self) -> io::Result<Box<dyn BufRead + Send>> {
        let (file, encoding) = match self {
            Self::Held(bytes) => return Ok(Box::new(Cursor::new(SharedBytes(bytes.clone())))),
            Self::InFile { file, encoding, .. } => (file, *encoding),
        };
        let file = file.clone().ok_or(io::ErrorKind::NotFound)?;
        let from = |offset| BufReader::with_capacity(PIECE_BYTES, FileReader { file, offset });
        Ok(match encoding {
            Encoding::Plain => Box::new(from(0)),
            Encoding::Packed { start } => {
                let unpacked = zstd::Decoder::with_buffer(from(start))?;
                Box::new(BufReader::with_capacity(PIECE_BYTES, unpacked))
            }
        })
    }

    /// Reads the content in pieces of `piece_bytes`. Only the last piece may be shorter.
    pub fn pieces(
        &self,
        piece_bytes: u64,
    ) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<>> {
        let mut reader = self.reader()?;
        Ok(iter::from_fn(move || {
            let mut piece = Vec::with_capacity(piece_bytes as usize);
            match reader.by_ref().take(piece_bytes).read_to_end(&mut piece) {
                Ok(0) => None,
                read => Some(read.map(|_length| piece)),
            }
        }))
    }

    /// Returns the zstd frame of content that is packed already.
    pub fn packed_frame(&self) -> Option<impl Read> {
        let Self::InFile {
            file: Some(file),
            encoding: Encoding::Packed { start },
            ..
        } = self
        else {
            return None;
        };
        let (file, offset) = (file.clone(), *start);
        Some(BufReader::with_capacity(
            PIECE_BYTES,
            FileReader { file, offset },
        ))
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

struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Reads a file without moving its offset, which other threads and processes share.
struct FileReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
