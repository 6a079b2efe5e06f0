//! This file defines stamps. A stamp is what `stat` says of a file, and tells cheaply whether the
//! file has changed.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use nix::libc;
use nix::sys::stat::{self, FileStat};
use serde::Serialize;

/// The kernel stamps files with a clock that is updated at least this often.
const TICK: Duration = Duration::from_millis(20);
/// Some file systems keep only whole seconds, or only even ones, so their tick is this long.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// A stamp changes whenever its file does, unless the file also changed earlier in the same tick.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize)]
pub struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    /// Seconds and nanoseconds.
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
            kind: found.st_mode & libc::S_IFMT,
        }
    }
}

impl Stamp {
    /// The stamp of what the path leads to.
    pub fn of(path: &Path) -> Option<Self> {
        stat::stat(path).ok().map(Self::from)
    }

    /// The stamp of the path itself, if it is a symbolic link.
    pub fn without_following(path: &Path) -> Option<Self> {
        stat::lstat(path).ok().map(Self::from)
    }

    /// The device and the inode, which tell one file from every other.
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    pub fn is_link(&self) -> bool {
        self.kind == libc::S_IFLNK
    }

    pub fn is_file(&self) -> bool {
        self.kind == libc::S_IFREG
    }

    pub fn is_directory(&self) -> bool {
        self.kind == libc::S_IFDIR
    }

    /// The time of the last change, by the file system's clock.
    pub fn changed(&self) -> SystemTime {
        let (seconds, nanoseconds) = self.ctime;
        SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32)
    }

    /// Whether the last change was so long before `moment` that any later one gives another stamp.
    pub fn settled_by(&self, moment: SystemTime) -> bool {
        let tick = if self.ctime.1 == 0 { COARSE_TICK } else { TICK };
        self.changed() + tick < moment
    }
}

/// The paths that a search has looked at, with their stamps. While none of those has changed, the
/// same search would have the same result, and need not be made again.
#[derive(Default)]
pub struct Trail {
    /// `None` for a path that is absent. The keys are no `PathBuf`s, which take `a/.` for `a`.
    stamps: HashMap<OsString, Option<Stamp>>,
    /// The search has used something that can change while every stamp stays the same.
    has_gap: bool,
}

impl Trail {
    /// Returns the path's stamp, which is taken only once.
    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        if let Some(&known) = self.stamps.get(path.as_os_str()) {
            return known;
        }
        let stamp = Stamp::of(path);
        self.stamps.insert(path.into(), stamp);
        stamp
    }

    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn is_unchanged(&self) -> bool {
        let mut stamps = self.stamps.iter();
        !self.has_gap && stamps.all(|(path, stamp)| Stamp::of(path.as_ref()) == *stamp)
    }
}
