//! This file reads and writes the local store, which has one file for each list of entries and one
//! for each blob.
//!
//! A file's modification time is the time of its last use, and eviction goes by it. The methods
//! whose names start with `peek` read a file without counting that as a use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::entry::{EntryId, EntryList, MAX_LIST_BYTES};
use super::frame;
use super::layout::{self, Class};
use super::ledger::{self, Ledger};
use crate::base::digest::{Blob, Digest};
use crate::base::files::{self, KeyLock};
use crate::config::Limit;

/// Backup programs skip a directory that has a `CACHEDIR.TAG` with this signature.
const CACHEDIR_TAG: &str =
    "Signature: 8a477f597d28d172789f06886806bc55\n# This is nvcache's cache directory.\n";
/// A file that was used this recently is not marked again, which saves a write.
pub(super) const JUST_USED: Duration = Duration::from_secs(1);
/// How long a writer waits for another writer of the same file, which may have been stopped.
const WRITER_WAIT: Duration = Duration::from_millis(100);

/// The local store.
#[derive(Clone)]
pub struct Disk {
    pub(super) root: PathBuf,
    pub(super) limit: Limit,
    access: Access,
}

/// Whether a store may be changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

impl Access {
    /// Converts one of the `readonly` settings.
    pub fn read_only_if(setting: bool) -> Self {
        if setting {
            Self::ReadOnly
        } else {
            Self::ReadWrite
        }
    }
}

/// A file that a scan of the store found.
pub struct StoredFile {
    pub class: Class,
    pub name: Digest,
    pub size: u64,
    pub last_used: SystemTime,
}

/// Whether reading a file counts as a use, which delays its eviction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Use,
    Peek,
}

impl Disk {
    pub fn new(cache_dir: &Path, limit: Limit, access: Access) -> Self {
        Self {
            root: cache_dir.join(layout::ROOT),
            limit,
            access,
        }
    }

    pub fn cache_dir(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    pub fn is_writable(&self) -> bool {
        self.access == Access::ReadWrite
    }

    /// Closes the store and its log to strangers, which also covers the files of earlier releases.
    /// The cache directory itself is left alone, since it may hold the user's files too.
    pub fn keep_private(&self) {
        files::keep_private(&self.root);
        for log in [layout::LOG, layout::OLDER_LOG] {
            files::keep_private(&self.cache_dir().join(log));
        }
    }

    pub(super) fn path(&self, class: Class, name: Digest) -> PathBuf {
        self.root.join(class.path(name))
    }

    /// Returns the directory in which files are written before they are renamed into place.
    pub(super) fn staging(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn list(&self, key: Digest) -> io::Result<Option<EntryList>> {
        self.read_list(key, Reading::Use)
    }

    pub fn peek_list(&self, key: Digest) -> io::Result<Option<EntryList>> {
        self.read_list(key, Reading::Peek)
    }

    /// Like [`Self::peek_list`], but a list that is absent or damaged counts as empty.
    pub fn peek_list_or_empty(&self, key: Digest) -> io::Result<EntryList> {
        Ok(absent_if_damaged(self.peek_list(key))?.unwrap_or_default())
    }

    pub fn blob(&self, blob: Blob) -> io::Result<Option<Vec<u8>>> {
        self.read_blob(blob, Reading::Use)
    }

    pub fn peek_blob(&self, blob: Blob) -> io::Result<Option<Vec<u8>>> {
        self.read_blob(blob, Reading::Peek)
    }

    /// Returns a blob in its stored form, after checking its content against its digest. A blob
    /// that is damaged counts as absent.
    pub fn peek_packed_blob(&self, digest: Digest) -> io::Result<Option<Vec<u8>>> {
        let check = |packed: Vec<u8>| {
            frame::check_digest(digest, &packed[..])?;
            Ok(packed)
        };
        absent_if_damaged(self.read(Class::Blob, digest, u64::MAX, Reading::Peek, check))
    }

    pub fn has_blob(&self, digest: Digest) -> bool {
        self.path(Class::Blob, digest).exists()
    }

    fn read_list(&self, key: Digest, reading: Reading) -> io::Result<Option<EntryList>> {
        let unpack = |packed: Vec<u8>| frame::unpack_list(key, &packed);
        self.read(Class::List, key, MAX_LIST_BYTES, reading, unpack)
    }

    fn read_blob(&self, blob: Blob, reading: Reading) -> io::Result<Option<Vec<u8>>> {
        let unpack = |packed: Vec<u8>| frame::unpack(blob, &packed);
        self.read(Class::Blob, blob.digest, blob.size, reading, unpack)
    }

    /// Reads and unpacks one file. Returns `None` if there is no such file.
    ///
    /// A file is damaged if it is too long for `max_content_bytes`, or if `unpack` says so. It is
    /// then removed, and the error is one that [`frame::is_damage`] recognises. After any other
    /// error the file stays.
    fn read<T>(
        &self,
        class: Class,
        name: Digest,
        max_content_bytes: u64,
        reading: Reading,
        unpack: impl FnOnce(Vec<u8>) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let read_whole =
            |file: &File, length| unpack(read_packed(file, length, max_content_bytes)?);
        let opened = self.open_checked(class, name, reading, read_whole)?;
        Ok(opened.map(|(_file, value)| value))
    }

    /// Like [`Self::read`], but `check` gets the file and its length, and does the reading. The
    /// open file is returned too.
    pub(super) fn open_checked<T>(
        &self,
        class: Class,
        name: Digest,
        reading: Reading,
        check: impl FnOnce(&File, u64) -> io::Result<T>,
    ) -> io::Result<Option<(File, T)>> {
        let path = self.path(class, name);
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(&path, error)),
        };
        let metadata = file.metadata()?;
        let value = match check(&file, metadata.len()) {
            Ok(value) => value,
            Err(error) if frame::is_damage(&error) => {
                if self.is_writable() {
                    self.remove(class, name);
                }
                let message = format!("discarded the damaged file {}", path.display());
                return Err(io::Error::new(error.kind(), message));
            }
            Err(error) => return Err(unreadable(&path, error)),
        };
        let age = metadata.modified()?.elapsed();
        let was_just_used = age.is_ok_and(|age| age < JUST_USED);
        if reading == Reading::Use && !was_just_used && self.is_writable() {
            files::touch(&file);
        }
        Ok(Some((file, value)))
    }

    /// Counts a use of a blob that was only peeked at.
    pub fn mark_used(&self, blob: Blob) {
        if self.is_writable() {
            let path = self.path(Class::Blob, blob.digest);
            let now = TimeSpec::UTIME_NOW;
            let _ = utimensat(AT_FDCWD, &path, &now, &now, UtimensatFlags::FollowSymlink);
        }
    }

    /// Makes an entry's files the first to be evicted. A later hit undoes that.
    pub fn demote(&self, id: EntryId) {
        let list = self.peek_list_or_empty(id.key).unwrap_or_default();
        let Some(entry) = list.get(id.variant) else {
            return;
        };
        for blob in entry.blobs() {
            mark_never_used(&self.path(Class::Blob, blob.digest));
        }
        // The list keeps its place if other entries need it.
        if list.entries.len() == 1 {
            mark_never_used(&self.path(Class::List, id.key));
        }
    }

    pub fn put_blob(&self, blob: Blob, content: &[u8]) -> io::Result<()> {
        // Reading an existing copy proves that it is intact, and marks it as used.
        if matches!(self.blob(blob), Ok(Some(_))) {
            return Ok(());
        }
        let packed = frame::pack(blob.digest, content)?;
        self.put_packed_blob(blob.digest, &packed)
    }

    pub fn put_packed_blob(&self, digest: Digest, packed: &[u8]) -> io::Result<()> {
        let path = self.path(Class::Blob, digest);
        let _lock = self.lock_file(digest)?;
        let old_size = size_of_file(&path);
        files::write_atomically(&path, &self.staging(), packed)?;
        self.note_resize(old_size, packed.len() as u64)
    }

    /// Changes the list under `key`. A list that is absent or damaged starts empty, and one that
    /// ends up empty is removed.
    pub fn update_list(&self, key: Digest, change: impl FnOnce(&mut EntryList)) -> io::Result<()> {
        let _lock = self.lock_file(key)?;
        let path = self.path(Class::List, key);
        let mut list = self.peek_list_or_empty(key)?;
        let old_size = size_of_file(&path);
        change(&mut list);

        if list.entries.is_empty() {
            let _ = fs::remove_file(&path);
        } else {
            let packed = frame::pack_list(key, &list)?;
            files::write_atomically(&path, &self.staging(), &packed)?;
        }
        self.note_resize(old_size, size_of_file(&path))
    }

    /// Keeps other writers away from one file. A writer that gets no lock goes on without one,
    /// since files are replaced whole: at worst a stopped writer later puts back an older list.
    fn lock_file(&self, name: Digest) -> io::Result<Option<KeyLock>> {
        // The ledger must exist before the write. If it were made afterwards, its first scan could
        // count another writer's file, which that writer would then add again.
        if !self.root.join(ledger::FILE_NAME).exists() {
            self.note_resize(0, 0)?;
        }
        let started = Instant::now();
        let should_wait = || started.elapsed() < WRITER_WAIT;
        Ok(KeyLock::take(&self.root.join("writing"), name, should_wait))
    }

    pub fn remove(&self, class: Class, name: Digest) {
        let path = self.path(class, name);
        let old_size = size_of_file(&path);
        if fs::remove_file(path).is_ok() {
            let _ = self.note_resize(old_size, 0);
        }
    }

    /// Scans the store for the files of one class. What cannot be listed gives an error.
    pub fn files(&self, class: Class) -> impl Iterator<Item = io::Result<StoredFile>> + use<> {
        let shards = listing(Ok(self.root.join(class.directory())));
        shards
            .flat_map(|shard| listing(shard.map(|shard| shard.path())))
            .filter_map(move |file| file.and_then(|it| describe_file(class, &it)).transpose())
    }

    /// Scans the whole store. All lists come before all blobs.
    pub(super) fn all_files(&self) -> impl Iterator<Item = io::Result<StoredFile>> + use<> {
        self.files(Class::List).chain(self.files(Class::Blob))
    }

    /// Returns the total size of the lists and blobs, in bytes.
    pub fn size(&self) -> u64 {
        let noted = self.ledger().peek();
        noted.unwrap_or_else(|| self.size_by_scanning())
    }

    fn size_by_scanning(&self) -> u64 {
        self.all_files().flatten().map(|file| file.size).sum()
    }

    pub(super) fn ledger(&self) -> Ledger {
        Ledger::of(&self.root)
    }

    /// Accounts for a file whose size has changed. A file that does not exist has the size 0.
    pub(super) fn note_resize(&self, old_size: u64, new_size: u64) -> io::Result<()> {
        let change = new_size.wrapping_sub(old_size).cast_signed();
        self.ledger().add(change, || {
            // The tag does not go in the parent directory, which may also hold the user's files.
            let tag = self.root.join("CACHEDIR.TAG");
            let _ = files::write_atomically(&tag, &self.staging(), CACHEDIR_TAG.as_bytes());
            self.size_by_scanning()
        })
    }
}

/// Reads a whole file. One that is longer than `max_content_bytes` can be when packed is damaged.
fn read_packed(file: &File, length: u64, max_content_bytes: u64) -> io::Result<Vec<u8>> {
    if length > frame::packed_limit(max_content_bytes) {
        return Err(frame::damage());
    }
    let mut packed = Vec::new();
    packed.try_reserve_exact(length as usize)?;
    file.take(length).read_to_end(&mut packed)?;
    Ok(packed)
}

fn absent_if_damaged<T>(read: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match read {
        Err(error) if frame::is_damage(&error) => Ok(None),
        read => read,
    }
}

fn unreadable(path: &Path, error: io::Error) -> io::Error {
    let message = format!("cannot read {}: {error}", path.display());
    io::Error::new(error.kind(), message)
}

/// Lists a directory, or passes on the error in its place. Where there is no directory, it is empty.
fn listing(directory: io::Result<PathBuf>) -> impl Iterator<Item = io::Result<fs::DirEntry>> {
    use io::ErrorKind::{NotADirectory, NotFound};

    let opened = directory.and_then(|it| fs::read_dir(&it).map_err(|error| unreadable(&it, error)));
    let (children, fault) = match opened {
        Ok(children) => (Some(children), None),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => (None, None),
        Err(error) => (None, Some(Err(error))),
    };
    children.into_iter().flatten().chain(fault)
}

/// Returns `None` for a file that is not the store's, or that has just been removed.
fn describe_file(class: Class, file: &fs::DirEntry) -> io::Result<Option<StoredFile>> {
    let Some(name) = file.file_name().to_str().and_then(Digest::from_hex) else {
        return Ok(None);
    };
    let metadata = match file.metadata() {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(unreadable(&file.path(), error)),
    };
    Ok(Some(StoredFile {
        class,
        name,
        size: metadata.len(),
        last_used: metadata.modified()?,
    }))
}

fn mark_never_used(path: &Path) {
    if let Ok(file) = File::open(path) {
        let _ = file.set_modified(SystemTime::UNIX_EPOCH);
    }
}

fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
