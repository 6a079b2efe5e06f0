//! The local store: one file per record and per blob. A file's mtime is its last use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat;
use nix::sys::time::TimeSpec;

use super::frame;
use super::record::{Blob, EntryId, MAX_RECORD_BYTES, Record};
use crate::digest::Digest;
use crate::files::{self, Locked};

const TAG: &str =
    "Signature: 8a477f597d28d172789f06886806bc55\n# This is nvcache's cache directory.\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Record,
    Blob,
}

#[derive(Clone)]
pub struct Disk {
    pub(super) root: PathBuf,
    pub(super) max_size: u64,
    readonly: bool,
}

pub struct StoredFile {
    pub class: Class,
    pub name: Digest,
    pub size: u64,
    pub used: SystemTime,
}

impl Disk {
    pub fn new(dir: &Path, max_size: u64, readonly: bool) -> Self {
        Self {
            root: dir.join("v1"),
            max_size,
            readonly,
        }
    }

    fn directory(&self, class: Class) -> PathBuf {
        self.root.join(if class == Class::Record {
            "records"
        } else {
            "blobs"
        })
    }

    pub(super) fn path(&self, class: Class, name: Digest) -> PathBuf {
        let name = name.to_string();
        self.directory(class).join(&name[..2]).join(&name)
    }

    pub(super) fn staging(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn record(&self, key: Digest) -> io::Result<Option<Record>> {
        self.read(Class::Record, key, MAX_RECORD_BYTES, true, |packed| {
            frame::unpack_record(key, &packed)
        })
    }

    pub fn blob(&self, blob: Blob) -> io::Result<Option<Vec<u8>>> {
        self.read(Class::Blob, blob.digest, blob.size, true, |packed| {
            frame::unpack(blob, &packed)
        })
    }

    /// Reads a blob that may turn out to be of no use.
    pub fn peek_blob(&self, blob: Blob) -> io::Result<Option<Vec<u8>>> {
        self.read(Class::Blob, blob.digest, blob.size, false, |packed| {
            frame::unpack(blob, &packed)
        })
    }

    pub fn mark_used(&self, blob: Blob) {
        let (path, now) = (self.path(Class::Blob, blob.digest), TimeSpec::UTIME_NOW);
        let _ = stat::utimensat(
            AT_FDCWD,
            &path,
            &now,
            &now,
            stat::UtimensatFlags::FollowSymlink,
        );
    }

    /// Reads a record without counting that as a use.
    pub fn peek_record(&self, key: Digest) -> io::Result<Option<Record>> {
        self.read(Class::Record, key, MAX_RECORD_BYTES, false, |packed| {
            frame::unpack_record(key, &packed)
        })
    }

    /// The blob as stored, checked against its digest. This is not a use either.
    pub fn packed_blob(&self, digest: Digest) -> io::Result<Option<Vec<u8>>> {
        self.read(Class::Blob, digest, u64::MAX, false, |packed| {
            frame::unpack_checked(
                Blob {
                    digest,
                    size: frame::header(&packed)?.size,
                },
                &packed,
            )
            .map(|_| packed)
        })
    }

    /// A file that `unpack` refuses is damaged: it is removed, and that is the error.
    fn read<T>(
        &self,
        class: Class,
        name: Digest,
        limit: u64,
        is_use: bool,
        unpack: impl FnOnce(Vec<u8>) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let path = self.path(class, name);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if metadata.len() <= frame::packed_limit(limit) {
            let mut packed = vec![0; metadata.len() as usize];
            if let Some(value) = file
                .read_exact(&mut packed)
                .ok()
                .and_then(|()| unpack(packed))
            {
                let is_fresh = metadata
                    .modified()?
                    .elapsed()
                    .is_ok_and(|age| age < Duration::from_secs(1));
                if is_use && !is_fresh && !self.readonly {
                    let _ = file.set_modified(SystemTime::now());
                }
                return Ok(Some(value));
            }
        }
        if !self.readonly {
            self.remove(class, name);
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("discarded the damaged file {}", path.display()),
        ))
    }

    pub fn has_blob(&self, digest: Digest) -> bool {
        self.path(Class::Blob, digest).exists()
    }

    pub fn put_blob(&self, blob: Blob, content: &[u8]) -> io::Result<()> {
        // Reading what is there proves it sound, and marks it used.
        if matches!(self.blob(blob), Ok(Some(_))) {
            return Ok(());
        }
        self.put_packed_blob(blob.digest, &frame::pack(blob.digest, content)?)
    }

    pub fn put_packed_blob(&self, digest: Digest, packed: &[u8]) -> io::Result<()> {
        let path = self.path(Class::Blob, digest);
        let replaced = size_of_file(&path);
        // A ledger that is first counted after the write would count this file twice.
        drop(self.ledger()?);
        files::write_atomically(&path, &self.staging(), packed)?;
        self.ledger()?.add(packed.len() as i64 - replaced)
    }

    /// Changes a record under the store's lock. A record left empty is removed.
    pub fn update(&self, key: Digest, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        let ledger = self.ledger()?;
        let path = self.path(Class::Record, key);
        let before = size_of_file(&path);
        let stored = (before as u64 <= frame::packed_limit(MAX_RECORD_BYTES))
            .then(|| fs::read(&path).ok())
            .flatten();
        let mut record = stored
            .and_then(|packed| frame::unpack_record(key, &packed))
            .unwrap_or_default();
        change(&mut record);
        if record.0.is_empty() {
            let _ = fs::remove_file(&path);
        } else {
            files::write_atomically(&path, &self.staging(), &frame::pack_record(key, &record)?)?;
        }
        ledger.add(size_of_file(&path) - before)
    }

    pub fn remove(&self, class: Class, name: Digest) {
        let path = self.path(class, name);
        let size = size_of_file(&path);
        if fs::remove_file(path).is_ok() {
            let _ = self.ledger().and_then(|ledger| ledger.add(-size));
        }
    }

    /// Makes an entry, and those it was made from, the first to be evicted. A later hit undoes that.
    pub fn demote(&self, id: EntryId) {
        let entries = self
            .peek_record(id.key)
            .ok()
            .flatten()
            .unwrap_or_default()
            .0;
        let Some(entry) = entries.iter().find(|entry| entry.variant == id.variant) else {
            return;
        };
        let record = (entries.len() == 1).then(|| self.path(Class::Record, id.key));
        for path in entry
            .blobs()
            .map(|blob| self.path(Class::Blob, blob.digest))
            .chain(record)
        {
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH));
        }
    }

    pub fn files(&self, class: Class) -> impl Iterator<Item = StoredFile> + use<> {
        files::children(&self.directory(class))
            .flat_map(|shard| files::children(&shard.path()))
            .filter_map(move |file| {
                let (name, metadata) = (
                    Digest::from_hex(file.file_name().to_str()?)?,
                    file.metadata().ok()?,
                );
                Some(StoredFile {
                    class,
                    name,
                    size: metadata.len(),
                    used: metadata.modified().ok()?,
                })
            })
    }

    pub fn size(&self) -> u64 {
        File::open(self.root.join("size"))
            .ok()
            .and_then(|file| read_size(&file))
            .unwrap_or_else(|| self.count_size())
    }

    fn count_size(&self) -> u64 {
        self.files(Class::Record)
            .chain(self.files(Class::Blob))
            .map(|file| file.size)
            .sum()
    }

    pub(super) fn ledger(&self) -> io::Result<Ledger> {
        let ledger = Ledger(files::open_locked(&self.root.join("size"))?);
        if read_size(&ledger.0.0).is_none() {
            ledger.set(self.count_size())?;
            // The tag keeps the store out of backups. It is not in the parent, which may hold the user's files.
            let _ = fs::write(self.root.join("CACHEDIR.TAG"), TAG);
        }
        Ok(ledger)
    }
}

/// The store's size, kept in a file so that nothing has to scan the store. Holding it is the store's lock.
pub(super) struct Ledger(Locked);

impl Ledger {
    pub fn get(&self) -> u64 {
        read_size(&self.0.0).unwrap_or(0)
    }

    /// The complement beside the number shows damage.
    pub fn set(&self, size: u64) -> io::Result<()> {
        self.0
            .0
            .write_all_at(&[size.to_le_bytes(), (!size).to_le_bytes()].concat(), 0)
    }

    fn add(&self, change: i64) -> io::Result<()> {
        self.set(self.get().saturating_add_signed(change))
    }
}

fn read_size(file: &File) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    let [size, complement] = words.map(u64::from_le_bytes);
    (size == !complement).then_some(size)
}

fn size_of_file(path: &Path) -> i64 {
    path.metadata().map_or(0, |metadata| metadata.len() as i64)
}
