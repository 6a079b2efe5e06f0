//! Digests of files, remembered by what `stat` says of them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use bstr::BString;
use foldhash::{HashMap, HashSet};
use nix::sys::stat::{self, FileStat};
use nix::sys::statfs;
use serde::Serialize;

use super::directives::Directives;
use crate::digest::Digest;
use crate::os::lock;
use crate::{codec, files};

/// Digests of files this large, which are compilers, also survive the process.
const PERSISTED_FROM_BYTES: u64 = 1 << 20;
/// Each table starts afresh at this size, which bounds the server's memory.
const MAX_REMEMBERED: usize = 50_000;

/// Changes whenever the file does, unless it changed within the same tick of the clock before.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize)]
pub struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    pub mtime: (i64, i64),
    pub ctime: (i64, i64),
    kind: u32,
}

impl From<FileStat> for Stamp {
    fn from(found: FileStat) -> Self {
        Self {
            device: found.st_dev,
            inode: found.st_ino,
            size: found.st_size as u64,
            mtime: (found.st_mtime, found.st_mtime_nsec),
            ctime: (found.st_ctime, found.st_ctime_nsec),
            kind: found.st_mode & nix::libc::S_IFMT,
        }
    }
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        stat::stat(path).ok().map(Self::from)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn is_file(&self) -> bool {
        self.kind == nix::libc::S_IFREG
    }

    pub fn is_directory(&self) -> bool {
        self.kind == nix::libc::S_IFDIR
    }

    /// Whether the last change was so long before `moment` that any change since then gives another stamp.
    pub fn settled_by(&self, moment: SystemTime) -> bool {
        let has_whole_seconds_only = self.ctime.1 == 0;
        let tick = Duration::from_millis(if has_whole_seconds_only { 2000 } else { 20 });
        SystemTime::UNIX_EPOCH
            + Duration::new(self.ctime.0.max(0) as u64, self.ctime.1 as u32)
            + tick
            < moment
    }
}

pub struct Digests {
    persisted: PathBuf,
    files: Mutex<HashMap<Stamp, Digest>>,
    /// Large files being read, so that calls which start together hash each only once.
    reading: Mutex<HashMap<Stamp, Arc<OnceLock<Option<Digest>>>>>,
    absent: Mutex<HashMap<Stamp, HashSet<BString>>>,
    directives: Mutex<HashMap<Digest, Arc<Directives>>>,
}

impl Digests {
    pub fn new(cache_dir: &Path) -> Self {
        let persisted = cache_dir.join("v1/digests");
        Self {
            persisted,
            files: Mutex::default(),
            reading: Mutex::default(),
            absent: Mutex::default(),
            directives: Mutex::default(),
        }
    }

    pub fn remembered(&self, stamp: Stamp) -> Option<Digest> {
        lock(&self.files).get(&stamp).copied()
    }

    /// The digest of the file at `path`, which `stamp` was just taken of. Anything but a regular file has the
    /// zero digest. `None` if the file cannot be read, or is changing.
    pub fn of(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        if !stamp.is_file() {
            return Some(Digest::default());
        }
        if let Some(digest) = self.remembered(stamp) {
            return Some(digest);
        }
        if !stamp.settled_by(SystemTime::now()) {
            return read(path, stamp);
        }
        let digest = if stamp.size < PERSISTED_FROM_BYTES {
            read(path, stamp)
        } else {
            let reading = lock(&self.reading).entry(stamp).or_default().clone();
            let digest = *reading.get_or_init(|| self.of_large_file(path, stamp));
            lock(&self.reading).remove(&stamp);
            digest
        }?;
        bounded(&mut lock(&self.files), MAX_REMEMBERED).insert(stamp, digest);
        Some(digest)
    }

    fn of_large_file(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        // The cache directory may be shared between machines, whose inode numbers mean different files.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = Digest::of(&codec::encode(&(host, path.as_os_str(), stamp)));
        let note = self.persisted.join(name.to_string());
        let checked = |digest: Digest| (digest, Digest::of_parts([name, digest]));
        let noted = fs::read(&note)
            .ok()
            .and_then(|bytes| codec::decode::<(Digest, Digest)>(&bytes));
        if let Some((digest, _)) = noted.filter(|noted| *noted == checked(noted.0)) {
            return Some(digest);
        }
        let digest = read(path, stamp)?;
        if files::write_atomically(&note, &self.persisted, &codec::encode(&checked(digest))).is_ok()
        {
            files::keep_newest(&self.persisted, 512);
        }
        Some(digest)
    }

    /// Whether none of `names`, each ended by a NUL, is in the directory. While the directory's own stamp stays, that costs one `fstat`.
    pub fn all_absent(&self, directory: impl AsFd, names: &BString) -> bool {
        let (now, Ok(stamp)) = (SystemTime::now(), stat::fstat(&directory).map(Stamp::from)) else {
            return false;
        };
        if lock(&self.absent)
            .get(&stamp)
            .is_some_and(|known| known.contains(names))
        {
            return true;
        }
        let look =
            |name: &[u8], flags| stat::fstatat(&directory, crate::os::as_path(name), flags).is_ok();
        // A dangling link is absent, but can come alive with no change to this directory.
        let links: Vec<_> = names
            .split(|&byte| byte == 0)
            .filter(|name| look(name, nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW))
            .collect();
        if links.is_empty() && stamp.settled_by(now) && has_reliable_directory_times(&directory) {
            let mut absent = lock(&self.absent);
            let known = bounded(&mut absent, 1000).entry(stamp).or_default();
            if known.len() >= 32 {
                known.clear();
            }
            known.insert(names.clone());
        }
        !links
            .iter()
            .any(|name| look(name, nix::fcntl::AtFlags::empty()))
    }

    /// The directives of the file at `path`, whose content must have this digest.
    pub(super) fn directives(&self, path: &Path, digest: Digest) -> Option<Arc<Directives>> {
        if let Some(known) = lock(&self.directives).get(&digest) {
            return Some(known.clone());
        }
        let text = fs::read(path)
            .ok()
            .filter(|text| Digest::of(text) == digest)?;
        let directives = Arc::new(Directives::scan(&text));
        bounded(&mut lock(&self.directives), MAX_REMEMBERED / 5).insert(digest, directives.clone());
        Some(directives)
    }
}

fn bounded<K, V>(table: &mut HashMap<K, V>, limit: usize) -> &mut HashMap<K, V> {
    if table.len() >= limit {
        table.clear();
    }
    table
}

fn read(path: &Path, stamp: Stamp) -> Option<Digest> {
    let hash = || -> io::Result<_> {
        let file = File::open(path)?;
        Ok((Digest::of_reader(&file)?, Stamp::from(stat::fstat(&file)?)))
    };
    hash()
        .ok()
        .filter(|&(_, after)| after == stamp)
        .map(|(digest, _)| digest)
}

/// Network and FUSE file systems may not touch a directory when a file appears in it.
fn has_reliable_directory_times(directory: impl AsFd) -> bool {
    use statfs::{
        BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
        XFS_SUPER_MAGIC,
    };
    let local = [
        EXT4_SUPER_MAGIC,
        XFS_SUPER_MAGIC,
        BTRFS_SUPER_MAGIC,
        F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,
        OVERLAYFS_SUPER_MAGIC,
    ];
    statfs::fstatfs(directory).is_ok_and(|found| local.contains(&found.filesystem_type()))
}
