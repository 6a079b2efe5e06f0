//! Remembers what has been learnt from files, by their stamps, so that a hit reads none of them.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use bstr::BString;
use foldhash::{HashMap, HashSet};
use nix::fcntl::AtFlags;
use nix::sys::{stat, statfs};

use super::directives::Directives;
use super::stamp::Stamp;
use crate::digest::Digest;
use crate::os::{as_path, lock};
use crate::{codec, files, progress};

/// The digests of files this large, which are compilers, are also noted on disk for other processes.
const LARGE_BYTES: u64 = 1 << 20;
const MAX_NOTES: usize = 512;
/// Each table starts afresh at its limit, which bounds the server's memory.
const MAX_FILES: usize = 50_000;
const MAX_SCANS: usize = 10_000;
const MAX_DIRECTORIES: usize = 1000;
const MAX_LISTS_PER_DIRECTORY: usize = 32;

pub struct Digests {
    notes: PathBuf,
    files: Mutex<HashMap<Stamp, Digest>>,
    /// The large files that are being read, so that calls which start together hash each only once.
    reading: Mutex<HashMap<Stamp, Arc<OnceLock<Option<Digest>>>>>,
    /// For each directory, the lists of names that were found absent from it.
    absent: Mutex<HashMap<Stamp, HashSet<BString>>>,
    directives: Mutex<HashMap<Digest, Arc<Directives>>>,
}

impl Digests {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            notes: cache_dir.join("v1/digests"),
            files: Mutex::default(),
            reading: Mutex::default(),
            absent: Mutex::default(),
            directives: Mutex::default(),
        }
    }

    pub fn remembered(&self, stamp: Stamp) -> Option<Digest> {
        lock(&self.files).get(&stamp).copied()
    }

    /// The digest of the file at `path`, whose stamp has just been taken. Anything but a regular
    /// file has the zero digest. `None` if the file cannot be read, or is changing.
    pub fn of(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        if !stamp.is_file() {
            return Some(Digest::default());
        }
        if let Some(digest) = self.remembered(stamp) {
            return Some(digest);
        }
        // The file could still change and keep this stamp, so its digest must not be remembered.
        if !stamp.settled_by(SystemTime::now()) {
            return hash(path, stamp);
        }
        let digest = if stamp.size < LARGE_BYTES {
            hash(path, stamp)?
        } else {
            let reading = lock(&self.reading).entry(stamp).or_default().clone();
            let _waiting = progress::excuse(progress::LONGEST_WORK);
            let digest = *reading.get_or_init(|| self.of_large_file(path, stamp));
            lock(&self.reading).remove(&stamp);
            digest?
        };
        with_room(&mut lock(&self.files), MAX_FILES).insert(stamp, digest);
        Some(digest)
    }

    /// A note holds the digest, and a second digest that shows damage.
    fn of_large_file(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        // Machines may share the cache directory, and their inode numbers mean different files.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = Digest::of(&codec::encode(&(host, path.as_os_str(), stamp)));
        let note = self.notes.join(name.to_string());
        let check_of = |digest: Digest| Digest::of_parts([name, digest]);
        if let Ok(bytes) = fs::read(&note)
            && let Some((digest, check)) = codec::decode::<(Digest, Digest)>(&bytes)
            && check == check_of(digest)
        {
            return Some(digest);
        }
        let digest = hash(path, stamp)?;
        let encoded = codec::encode(&(digest, check_of(digest)));
        if files::write_atomically(&note, &self.notes, &encoded).is_ok() {
            files::keep_newest(&self.notes, MAX_NOTES);
        }
        Some(digest)
    }

    /// Whether none of `names`, each of which ends in a NUL, is in the directory. While the
    /// directory's own stamp stays the same, the answer costs one `fstat`.
    pub fn all_absent(&self, directory: impl AsFd, names: &BString) -> bool {
        let now = SystemTime::now();
        let Ok(stamp) = stat::fstat(&directory).map(Stamp::from) else {
            return false;
        };
        if let Some(known) = lock(&self.absent).get(&stamp)
            && known.contains(names)
        {
            return true;
        }
        let exists = |name: &[u8], flags| stat::fstatat(&directory, as_path(name), flags).is_ok();
        let mut present: Vec<_> = names.split(|&byte| byte == 0).collect();
        present.retain(|name| exists(name, AtFlags::AT_SYMLINK_NOFOLLOW));
        // A dangling link counts as absent, but it can come alive with no change to this directory.
        if present.is_empty() && stamp.settled_by(now) && has_reliable_times(&directory) {
            let mut absent = lock(&self.absent);
            let known = with_room(&mut absent, MAX_DIRECTORIES)
                .entry(stamp)
                .or_default();
            if known.len() >= MAX_LISTS_PER_DIRECTORY {
                known.clear();
            }
            known.insert(names.clone());
        }
        !present.iter().any(|name| exists(name, AtFlags::empty()))
    }

    /// The directives of the file at `path`. `None` unless its content has this digest.
    pub(super) fn directives(&self, path: &Path, digest: Digest) -> Option<Arc<Directives>> {
        if let Some(known) = lock(&self.directives).get(&digest) {
            return Some(known.clone());
        }
        let text = fs::read(path)
            .ok()
            .filter(|text| Digest::of(text) == digest)?;
        let directives = Arc::new(Directives::scan(&text));
        with_room(&mut lock(&self.directives), MAX_SCANS).insert(digest, directives.clone());
        Some(directives)
    }
}

fn with_room<K, V>(table: &mut HashMap<K, V>, limit: usize) -> &mut HashMap<K, V> {
    if table.len() >= limit {
        table.clear();
    }
    table
}

/// `None` unless the file has the stamp when it has been read.
fn hash(path: &Path, stamp: Stamp) -> Option<Digest> {
    let file = File::open(path).ok()?;
    let digest = Digest::of_reader(&file).ok()?;
    let after = Stamp::from(stat::fstat(&file).ok()?);
    (after == stamp).then_some(digest)
}

/// Network and FUSE file systems may leave a directory's times alone when a file appears in it.
fn has_reliable_times(directory: impl AsFd) -> bool {
    let local = [
        statfs::BTRFS_SUPER_MAGIC,
        statfs::EXT4_SUPER_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::XFS_SUPER_MAGIC,
    ];
    statfs::fstatfs(directory).is_ok_and(|found| local.contains(&found.filesystem_type()))
}
