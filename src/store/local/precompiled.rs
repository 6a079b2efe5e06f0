//! This file keeps precompiled headers in the local store. They count towards its size, and are the
//! first to be evicted. No entry names one, so none is ever uploaded or exported.
//!
//! A compiler reads such a file in place, so it is not packed. Its name says all else that is known of
//! it, so that one listing finds the best for a text.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tempfile::TempPath;

use super::disk::{Disk, Reading};
use crate::base::digest::Digest;
use crate::base::files;
use crate::store::frame;
use crate::store::layout::Class;

/// Precompiled headers may take one part in this many of the cache's limit.
const PARTS_OF_LIMIT: u64 = 4;
const KEY_BYTES: usize = 24;

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Precompiled {
    /// The start of a digest of the compiler, its flags and the text.
    key: [u8; KEY_BYTES],
    /// The CPU time that it took to make.
    pub millis: u32,
    checksum: u32,
}

impl Precompiled {
    pub(super) fn named(name: Digest) -> Self {
        let number =
            |at: usize| u32::from_be_bytes(std::array::from_fn(|index| name.0[at + index]));
        Self {
            key: std::array::from_fn(|index| name.0[index]),
            millis: number(KEY_BYTES),
            checksum: number(KEY_BYTES + 4),
        }
    }

    fn name(self) -> Digest {
        let bytes = [
            &self.key[..],
            &self.millis.to_be_bytes(),
            &self.checksum.to_be_bytes(),
        ]
        .concat();
        Digest(std::array::from_fn(|index| bytes[index]))
    }

    pub fn has_key(&self, key: Digest) -> bool {
        key.0.starts_with(&self.key)
    }
}

impl Disk {
    pub fn list_precompiled(&self) -> Vec<Precompiled> {
        let files = self.files(Class::Precompiled).flatten();
        files.map(|file| Precompiled::named(file.name)).collect()
    }

    /// Returns the number of the precompiled headers, and their size.
    pub fn count_precompiled(&self) -> (u64, u64) {
        let files = self.files(Class::Precompiled).flatten();
        files.fold((0, 0), |(count, bytes), file| {
            (count + 1, bytes + file.size)
        })
    }

    /// Opens the file after checking it. It stays readable even if it is evicted meanwhile.
    pub fn use_precompiled(&self, header: Precompiled) -> Option<Arc<File>> {
        self.open_precompiled(header, Reading::Use).ok().flatten()
    }

    pub(super) fn open_precompiled(
        &self,
        header: Precompiled,
        reading: Reading,
    ) -> io::Result<Option<Arc<File>>> {
        self.read(
            Class::Precompiled,
            header.name(),
            reading,
            |file, _length| {
                let is_intact = checksum(file)? == header.checksum;
                is_intact.then(|| file.clone()).ok_or_else(frame::damage)
            },
        )
    }

    /// The most that all precompiled headers may take. It is zero if none may be stored.
    pub fn room_for_precompiled(&self) -> u64 {
        let limit = self.limit.bytes().filter(|_| self.is_writable);
        limit.unwrap_or(0) / PARTS_OF_LIMIT
    }

    /// Returns a path for a compiler to write a precompiled header to. Dropping it removes the file.
    pub fn stage_precompiled(&self) -> io::Result<TempPath> {
        files::create_directories(&self.staging())?;
        Ok(tempfile::NamedTempFile::new_in(self.staging())?.into_temp_path())
    }

    /// Takes a staged file into the store, in place of the least recently used ones if need be.
    pub fn add_precompiled(
        &self,
        key: Digest,
        staged: TempPath,
        millis: u64,
    ) -> io::Result<Precompiled> {
        let file = File::open(&staged)?;
        let size = file.metadata()?.len();
        let no_room = || io::Error::other("it would take over a quarter of the cache's limit");
        let room = self
            .room_for_precompiled()
            .checked_sub(size)
            .ok_or_else(no_room)?;
        let mut older = Vec::from_iter(self.files(Class::Precompiled).flatten());
        older.sort_by_key(|file| file.last_used);
        let mut taken: u64 = older.iter().map(|file| file.size).sum();
        for file in older {
            if taken > room {
                self.remove(Class::Precompiled, file.name);
                taken -= file.size;
            }
        }

        let header = Precompiled {
            millis: millis.try_into().unwrap_or(u32::MAX),
            checksum: checksum(&file)?,
            ..Precompiled::named(key)
        };
        let path = self.path(Class::Precompiled, header.name());
        self.start_ledger()?;
        files::give_usual_mode(&file, &self.staging());
        files::creating_parent(&path, || fs::rename(&staged, &path))?;
        self.count_resize(0, size)?;
        Ok(header)
    }
}

/// This is checked before each use, and a digest would take a large part of the time that is spared.
fn checksum(file: &File) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; 256 << 10];
    let mut offset = 0;
    loop {
        match file.read_at(&mut buffer, offset)? {
            0 => return Ok(hasher.finalize()),
            count => {
                hasher.update(&buffer[..count]);
                offset += count as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Limit;

    fn add(disk: &Disk, key: &str, size: usize) -> io::Result<Precompiled> {
        let staged = disk.stage_precompiled()?;
        fs::write(&staged, vec![1; size])?;
        disk.add_precompiled(Digest::of(key.as_bytes()), staged, 7)
    }

    #[test]
    fn they_count_towards_the_size_and_stay_within_their_share() {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::new(directory.path(), Limit::WithUnit(4000));
        let first = add(&disk, "first", 600).unwrap();
        assert!(first.has_key(Digest::of(b"first")) && first.millis == 7);
        assert_eq!((disk.list_precompiled(), disk.size()), (vec![first], 600));

        let second = add(&disk, "second", 500).unwrap();
        assert!(add(&disk, "third", 1001).is_err());
        assert_eq!((disk.list_precompiled(), disk.size()), (vec![second], 500));
    }

    #[test]
    fn a_damaged_one_is_removed_and_not_used() {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::new(directory.path(), Limit::WithUnit(4000));
        let header = add(&disk, "key", 100).unwrap();
        assert!(disk.use_precompiled(header).is_some());
        fs::write(disk.path(Class::Precompiled, header.name()), [2; 100]).unwrap();
        assert!(disk.use_precompiled(header).is_none());
        assert_eq!(disk.count_precompiled(), (0, 0));
    }
}
