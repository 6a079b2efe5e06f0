//! This file holds the content of a file that one stage writes and others read.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use memmap2::{Mmap, UncheckedAdvice};

use crate::base::content::{Content, Encoding};
use crate::base::digest::{Blob, Digest};

/// Stands for the directory in which a tool ran, in text that outlives that directory.
pub const WORKSPACE_TOKEN: &str = "<nvcache-scratch>";

/// What stands in for a user's output before its tool runs. It stays if the tool writes no such file.
pub const OLD_OUTPUT: &[u8] = b"not yet written";

const WINDOW_BYTES: usize = 4 << 20;
/// Windows overlap by this much, so no search may be for a longer text. It is twice the longest path.
const OVERLAP_BYTES: usize = 8 << 10;

/// A file's content in its portable form: tokens stand for the workspace and for each base.
///
/// A large one stays on the disk. It is mapped, so that only the pages which are read take memory.
pub struct Artifact {
    content: Content,
    mapping: Option<Mmap>,
    digest: OnceLock<Digest>,
    pub fit: Fit,
}

/// Whether a result is what its tool would write now.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Fit {
    Exact,
    /// It has the same code, but its line markers are those of another version of the source.
    StaleMarkers,
}

/// A part of a new artifact.
pub enum Piece<'a> {
    /// A stretch of the old artifact.
    Old(Range<usize>),
    New(Cow<'a, [u8]>),
}

impl Artifact {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Arc<Self> {
        Self::with_fit(bytes.into(), Fit::Exact)
    }

    pub fn with_fit(bytes: Vec<u8>, fit: Fit) -> Arc<Self> {
        Arc::new(Self {
            content: bytes.into(),
            mapping: None,
            digest: OnceLock::new(),
            fit,
        })
    }

    /// Large content that is packed is unpacked into an unnamed file in `directory`.
    pub fn of_content(mut content: Content, directory: &Path) -> io::Result<Self> {
        if matches!(content, Content::InFile { encoding, .. } if encoding != Encoding::Plain) {
            content = Content::written(directory, |file| content.write_to(file))?;
        }
        let mapping = match &content {
            Content::Held(_) => None,
            Content::InFile { file, .. } => {
                let file = file.as_deref().ok_or(io::ErrorKind::NotFound)?;
                // SAFETY: The file is in a private directory or has no name, and its writer has ended.
                Some(unsafe { Mmap::map(file)? })
            }
        };
        Ok(Self {
            content,
            mapping,
            digest: OnceLock::new(),
            fit: Fit::Exact,
        })
    }

    /// Spares the hashing of content whose digest is known.
    pub fn with_digest(self, digest: Digest) -> Self {
        Self {
            digest: digest.into(),
            ..self
        }
    }

    pub fn content(&self) -> &Content {
        &self.content
    }

    /// To search all of an artifact that may be large, use [`Self::windows`].
    pub fn bytes(&self) -> &[u8] {
        match &self.content {
            Content::Held(bytes) => bytes,
            Content::InFile { .. } => self.mapping.as_deref().unwrap_or_default(),
        }
    }

    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let pieces = self.stretches(0..self.bytes().len(), 0);
            Digest::of_joined(pieces.map(|(_, piece)| piece))
        })
    }

    pub fn blob(&self) -> Blob {
        Blob {
            digest: self.digest(),
            size: self.content.size(),
        }
    }

    /// The content in overlapping parts, so that any name or path in it stands whole in one of them.
    pub fn windows(&self) -> impl Iterator<Item = &[u8]> {
        let windows = self.stretches(0..self.bytes().len(), OVERLAP_BYTES);
        windows.map(|(_, window)| window)
    }

    pub fn contains(&self, text: &[u8]) -> bool {
        self.windows().any(|window| window.contains_str(text))
    }

    /// Where each occurrence of `text` starts.
    pub fn offsets_of(&self, text: &[u8]) -> BTreeSet<usize> {
        let mut offsets = BTreeSet::new();
        for (start, window) in self.stretches(0..self.bytes().len(), OVERLAP_BYTES) {
            offsets.extend(window.find_iter(text).map(|found| start + found));
        }
        offsets
    }

    /// A copy with `new` written over the bytes at each offset.
    pub fn overwritten(
        &self,
        offsets: &BTreeSet<usize>,
        new: &[u8],
        directory: &Path,
    ) -> io::Result<Self> {
        let mut pieces = Vec::new();
        let mut copied_up_to = 0;
        for &offset in offsets {
            pieces.extend([Piece::Old(copied_up_to..offset), Piece::New(new.into())]);
            copied_up_to = offset + new.len();
        }
        pieces.push(Piece::Old(copied_up_to..self.bytes().len()));
        self.spliced(&pieces, directory)
    }

    /// The artifact that these pieces make. If it is large, it goes to an unnamed file in `directory`.
    pub fn spliced(&self, pieces: &[Piece], directory: &Path) -> io::Result<Self> {
        let content = Content::written(directory, |file| {
            pieces.iter().try_for_each(|piece| match piece {
                Piece::New(bytes) => file.write_all(bytes),
                Piece::Old(range) => self
                    .stretches(range.clone(), 0)
                    .try_for_each(|(_, bytes)| file.write_all(bytes)),
            })
        })?;
        Self::of_content(content, directory)
    }

    /// Walks a range in steps, each with its offset. Pages that were read before go back to the kernel.
    fn stretches(
        &self,
        range: Range<usize>,
        overlap: usize,
    ) -> impl Iterator<Item = (usize, &[u8])> {
        range.clone().step_by(WINDOW_BYTES).map(move |start| {
            if let Some(mapping) = &self.mapping {
                // SAFETY: The mapping is read-only and backed by its file, so every byte stays the
                // same.
                let _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
            }
            let end = range.end.min(start + WINDOW_BYTES + overlap);
            (start, &self.bytes()[start..end])
        })
    }
}

/// Whether a line marker's portable name is that of a file which another stage wrote.
pub fn is_intermediate(portable_name: &[u8]) -> bool {
    portable_name.starts_with(WORKSPACE_TOKEN.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_artifact_stays_in_a_file_and_is_searched_and_changed_across_its_windows() {
        let directory = tempfile::tempdir().unwrap();
        let mut bytes = vec![0; 2 * WINDOW_BYTES + 9];
        let offsets = BTreeSet::from([0, WINDOW_BYTES - 1, WINDOW_BYTES + 5, bytes.len() - 3]);
        for &offset in &offsets {
            bytes[offset..offset + 3].copy_from_slice(b"old");
        }
        let content = Content::written(directory.path(), |file| file.write_all(&bytes)).unwrap();
        let artifact = Artifact::of_content(content, directory.path()).unwrap();
        assert_eq!(artifact.digest(), Digest::of(&bytes));
        assert_eq!(artifact.offsets_of(b"old"), offsets);

        let changed = artifact
            .overwritten(&offsets, b"new", directory.path())
            .unwrap();
        assert!(matches!(changed.content(), Content::InFile { .. }));
        assert!(changed.bytes() == bytes.replace("old", "new"));
        assert!(changed.contains(b"new") && !changed.contains(b"old"));
    }
}
