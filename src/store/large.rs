//! This file reads blobs that are too large to hold in memory once for each call that wants them.
//!
//! Such a blob is unpacked twice, a piece at a time. The first pass, here, only looks for damage,
//! so that a damaged blob is a miss like any other. Whoever gets the open file makes the second.

use std::fs::File;
use std::io;

use super::disk::{Disk, Reading};
use super::frame::{self, HEADER_BYTES};
use super::layout::Class;
use crate::base::content::{Content, Encoding, MAX_HELD_BYTES};
use crate::base::digest::Blob;

impl Disk {
    /// Like [`Self::blob`], but a large blob stays in its file.
    pub(super) fn part(&self, blob: Blob) -> io::Result<Option<Content>> {
        if blob.size <= MAX_HELD_BYTES {
            return Ok(self.blob(blob)?.map(Content::from));
        }
        let check = |file: &File, _length| frame::check(blob, file);
        let opened = self.open_checked(Class::Blob, blob.digest, Reading::Use, check)?;
        Ok(opened.map(|(file, ())| Content::InFile {
            file: Some(file.into()),
            encoding: Encoding::Packed {
                start: HEADER_BYTES as u64,
            },
            size: blob.size,
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::Limit;
    use crate::store::disk::Access;

    #[test]
    fn a_large_blob_stays_in_its_file_and_damage_anywhere_is_found() {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::new(directory.path(), Limit::Unknown, Access::ReadWrite);
        let mut content = vec![0; MAX_HELD_BYTES as usize + 1];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let blob = Blob::of(&content);
        disk.put_blob(blob, &content).unwrap();
        assert!(matches!(disk.part(blob), Ok(Some(Content::InFile { .. }))));

        let path = disk.path(Class::Blob, blob.digest);
        let intact = fs::read(&path).unwrap();
        let mut damaged_files = vec![[&intact[..], b"more"].concat()];
        for position in [5, HEADER_BYTES, intact.len() / 2, intact.len() - 1] {
            let mut flipped = intact.clone();
            flipped[position] ^= 1;
            damaged_files.push(flipped);
            damaged_files.push(intact[..position].to_vec());
        }
        for damaged in damaged_files {
            fs::write(&path, damaged).unwrap();
            assert!(disk.part(blob).is_err_and(|error| frame::is_damage(&error)));
            assert!(!path.exists());
        }
    }
}
