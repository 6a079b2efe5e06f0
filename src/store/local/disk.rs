//! This file reads and writes the local store, which has one file for each list of entries and one
//! for each blob.
//!
//! A file's modification time is the time of its last use, and eviction goes by it. To *peek* is to
//! read a file without counting that as a use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use crate::base::content::{Content, MAX_HELD_BYTES};
use crate::base::digest::{Blob, Digest};
use crate::base::files::{self, KeyLock};
use crate::config::{Config, Limit};
use crate::store::entry::{Entry, EntryId, EntryList, MAX_LIST_BYTES};
use crate::store::frame;
use crate::store::layout::{self, Class};

/// A file that was used this recently is not marked again, which saves a write.
pub const JUST_USED: Duration = Duration::from_secs(1);
/// How long a writer waits for another writer of the same file, which may have been stopped.
const WRITER_WAIT: Duration = Duration::from_millis(100);

/// The local store.
#[derive(Clone)]
pub struct Disk {
    pub root: PathBuf,
    pub limit: Limit,
    pub is_writable: bool,
}

/// A file that a scan of the store found.
pub struct StoredFile {
    pub class: Class,
    pub name: Digest,
    pub size: u64,
    pub last_used: SystemTime,
    /// When the file was [demoted](Disk::demote), which hides its last use.
    pub demoted: Option<SystemTime>,
}

/// Whether reading a file counts as a use, which delays its eviction.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Use,
    Peek,
}

impl Disk {
    pub fn new(cache_dir: &Path, limit: Limit) -> Self {
        Self {
            root: layout::root(cache_dir),
            limit,
            is_writable: true,
        }
    }

    /// Opens the configured store only to look at it. Not even a damaged file is removed.
    pub fn read_only(config: &Config) -> Self {
        Self {
            is_writable: false,
            ..Self::new(&config.dir, config.max_size)
        }
    }

    pub fn cache_dir(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    /// Closes the store and its log to other users, whatever modes the files inside have.
    /// The cache directory itself is left alone, since it may hold the user's files too.
    pub fn keep_private(&self) {
        files::keep_private(&self.root);
        for log in [layout::LOG, layout::OLDER_LOG] {
            files::keep_private(&self.cache_dir().join(log));
        }
    }

    /// Tells `export --since-import` that a build has stopped early, if there has been an import.
    pub fn mark_failed_build(&self) {
        if self.root.join(layout::IMPORTED).exists() {
            let marker = self.root.join(layout::BUILD_FAILED);
            let _ = files::open_or_create(&marker, fs::OpenOptions::new().write(true));
        }
    }

    pub fn path(&self, class: Class, name: Digest) -> PathBuf {
        self.root.join(class.path(name))
    }

    pub fn staging(&self) -> PathBuf {
        layout::staging(self.cache_dir())
    }

    /// Returns a directory for the unnamed files that hold large content on its way to the store.
    pub fn spool_directory(&self) -> PathBuf {
        if !self.is_writable {
            return std::env::temp_dir();
        }
        let _ = files::create_directories(&self.staging());
        self.staging()
    }

    pub fn list(&self, key: Digest, reading: Reading) -> io::Result<Option<EntryList>> {
        self.read(Class::List, key, reading, |file, length| {
            frame::unpack_list(key, &read_packed(file, length, MAX_LIST_BYTES)?)
        })
    }

    /// A list that is absent or damaged counts as empty.
    pub fn peek_list_or_empty(&self, key: Digest) -> io::Result<EntryList> {
        Ok(frame::absent_if_damaged(self.list(key, Reading::Peek))?.unwrap_or_default())
    }

    /// Returns a blob's content. A large blob stays in its file, and is unpacked once here to look
    /// for damage, so that a damaged one is a miss and not a failed delivery.
    pub fn blob(&self, blob: Blob) -> io::Result<Option<Content>> {
        if blob.size <= MAX_HELD_BYTES {
            return Ok(self.blob_bytes(blob, Reading::Use)?.map(Content::from));
        }
        self.read(Class::Blob, blob.digest, Reading::Use, |file, _length| {
            frame::check(blob, &**file)?;
            Ok(frame::left_packed(blob, Some(file.clone())))
        })
    }

    /// Returns all of a blob in memory, however large it is.
    pub fn blob_bytes(&self, blob: Blob, reading: Reading) -> io::Result<Option<Vec<u8>>> {
        self.read(Class::Blob, blob.digest, reading, |file, length| {
            frame::unpack(blob, &read_packed(file, length, blob.size)?)
        })
    }

    /// Opens a blob's file, after checking the blob against its digest.
    pub fn peek_packed_blob(&self, digest: Digest) -> io::Result<Option<Arc<File>>> {
        self.read(Class::Blob, digest, Reading::Peek, |file, _length| {
            let is_intact = frame::check_digest(&**file)?.digest == digest;
            is_intact.then(|| file.clone()).ok_or_else(frame::damage)
        })
    }

    /// Says whether the store has every blob of the entry.
    pub fn is_complete(&self, entry: &Entry) -> bool {
        let mut blobs = entry.blobs();
        blobs.all(|blob| self.path(Class::Blob, blob.digest).exists())
    }

    /// Opens one file, and gives it and its length to `check`. Returns `None` if there is no such
    /// file.
    ///
    /// If `check` finds damage, the file is removed, and the error is one that [`frame::is_damage`]
    /// recognises. After any other error the file stays.
    pub(super) fn read<T>(
        &self,
        class: Class,
        name: Digest,
        reading: Reading,
        check: impl FnOnce(&Arc<File>, u64) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let path = self.path(class, name);
        let file = match File::open(&path) {
            Ok(file) => Arc::new(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(&path, error)),
        };
        let metadata = file.metadata()?;
        let value = match check(&file, metadata.len()) {
            Ok(value) => value,
            Err(error) if frame::is_damage(&error) => {
                if self.is_writable {
                    self.remove(class, name);
                }
                let message = format!("discarded the damaged file {}", path.display());
                return Err(io::Error::new(error.kind(), message));
            }
            Err(error) => return Err(unreadable(&path, error)),
        };
        let age = metadata.modified()?.elapsed();
        let was_just_used = age.is_ok_and(|age| age < JUST_USED);
        if reading == Reading::Use && !was_just_used && self.is_writable {
            files::touch(&file);
        }
        Ok(Some(value))
    }

    /// Counts a use of a blob that was only peeked at.
    pub fn mark_used(&self, blob: Blob) {
        if self.is_writable {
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
            self.set_last_use(Class::Blob, blob.digest, SystemTime::UNIX_EPOCH);
        }
        // A list that other entries share keeps its time of last use.
        if list.entries.len() == 1 {
            self.set_last_use(Class::List, id.key, SystemTime::UNIX_EPOCH);
        }
    }

    pub fn set_last_use(&self, class: Class, name: Digest, time: SystemTime) {
        if let Ok(file) = File::open(self.path(class, name)) {
            let _ = file.set_modified(time);
        }
    }

    /// `contents` are those of the entry's blobs, in their order.
    pub fn put_entry<'a>(
        &self,
        key: Digest,
        entry: &Entry,
        contents: impl Iterator<Item = &'a Content>,
    ) -> io::Result<()> {
        // The blobs go first, so that a list never names a blob that has not been written yet.
        for (blob, content) in entry.blobs().zip(contents) {
            self.put_blob(blob, content)?;
        }
        self.update_list(key, |list| list.put_first(entry.clone()))
    }

    fn put_blob(&self, blob: Blob, content: &Content) -> io::Result<()> {
        // Reading an existing copy proves that it is intact, and marks it as used.
        if matches!(self.blob(blob), Ok(Some(_))) {
            return Ok(());
        }
        self.write_blob(blob.digest, |file| frame::pack_into(blob, content, file))
    }

    /// Stores the file that `write` writes, which must be a packed blob.
    pub fn write_blob(
        &self,
        digest: Digest,
        write: impl Fn(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.path(Class::Blob, digest);
        let _lock = self.lock_file(digest)?;
        let (mut old_size, mut new_size) = (0, 0);
        files::stream_atomically(&path, &self.staging(), |file| {
            write(file)?;
            // A large write outlasts the wait for the lock, so another writer may have come first.
            old_size = size_of_file(&path);
            new_size = file.metadata()?.len();
            Ok(())
        })?;
        self.count_resize(old_size, new_size)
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
        self.count_resize(old_size, size_of_file(&path))
    }

    /// Keeps other writers away from one file. A writer that gets no lock goes on without one,
    /// since files are replaced whole: at worst a stopped writer later puts back an older list.
    fn lock_file(&self, name: Digest) -> io::Result<Option<KeyLock>> {
        self.start_ledger()?;
        let started = Instant::now();
        let should_wait = || started.elapsed() < WRITER_WAIT;
        Ok(KeyLock::take(&self.root.join("writing"), name, should_wait))
    }

    pub fn remove(&self, class: Class, name: Digest) {
        let path = self.path(class, name);
        let old_size = size_of_file(&path);
        if fs::remove_file(path).is_ok() {
            let _ = self.count_resize(old_size, 0);
        }
    }

    /// Scans the store for the files of one class. A directory that cannot be listed gives an error.
    pub fn files(&self, class: Class) -> impl Iterator<Item = io::Result<StoredFile>> + use<> {
        let shards = listing(Ok(self.root.join(class.directory())));
        shards
            .flat_map(|shard| listing(shard.map(|shard| shard.path())))
            .filter_map(move |file| file.and_then(|it| describe_file(class, &it)).transpose())
    }

    /// Scans the whole store. All lists come before all blobs.
    pub(super) fn all_files(&self) -> impl Iterator<Item = io::Result<StoredFile>> + use<> {
        let of_entries = self.files(Class::List).chain(self.files(Class::Blob));
        of_entries.chain(self.files(Class::Precompiled))
    }
}

/// Reads a whole file. The file is damaged if it is longer than `max_content_bytes` can pack to.
fn read_packed(file: &File, length: u64, max_content_bytes: u64) -> io::Result<Vec<u8>> {
    if length > frame::packed_limit(max_content_bytes) {
        return Err(frame::damage());
    }
    let mut packed = Vec::new();
    packed.try_reserve_exact(length as usize)?;
    file.take(length).read_to_end(&mut packed)?;
    Ok(packed)
}

fn unreadable(path: &Path, error: io::Error) -> io::Error {
    let message = format!("cannot read {}: {error}", path.display());
    io::Error::new(error.kind(), message)
}

/// Lists a directory. An error becomes the only item, and a missing directory has no items.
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
    let last_used = metadata.modified()?;
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().max(0) as u64);
    Ok(Some(StoredFile {
        class,
        name,
        size: metadata.len(),
        last_used,
        demoted: (last_used == SystemTime::UNIX_EPOCH).then_some(changed),
    }))
}

fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::store::frame::HEADER_BYTES;

    #[test]
    fn a_large_blob_stays_in_its_file_and_damage_anywhere_is_found() {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::new(directory.path(), Limit::Unknown);
        let mut content = vec![0; MAX_HELD_BYTES as usize + 1];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let blob = Blob::of(&content);
        let in_file = Content::written(directory.path(), |file| file.write_all(&content));
        disk.put_blob(blob, &in_file.unwrap()).unwrap();
        let stored = disk.blob(blob).unwrap().unwrap();
        assert!(matches!(stored, Content::InFile { .. }));

        // Packed content is stored again as it is.
        disk.remove(Class::Blob, blob.digest);
        disk.put_blob(blob, &stored).unwrap();
        assert!(disk.blob_bytes(blob, Reading::Peek).unwrap() == Some(content));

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
            assert!(disk.blob(blob).is_err_and(|error| frame::is_damage(&error)));
            assert!(!path.exists());
        }
    }
}
