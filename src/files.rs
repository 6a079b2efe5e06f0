//! File operations that are safe between processes.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Locks are held for microseconds. Past this, the holder is stopped or hung, and must not hold up a build.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Opens the file, creating it and its directory if need be, and locks it until it is closed.
pub fn open_locked(path: &Path) -> io::Result<Locked> {
    let file = creating_parent(path, || {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
    })?;
    let (started, mut pause) = (Instant::now(), Duration::from_micros(20));
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                std::thread::sleep(pause)
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other(format!("{} stays locked", path.display())));
            }
            // A file system without locks loses only the accuracy of counts.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok(Locked(file)),
        }
        pause = (pause * 2).min(Duration::from_millis(5));
    }
}

pub struct Locked(pub File);

impl Drop for Locked {
    /// Closing is not enough while a child that another thread forked still has the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Readers see the old file or the new one. `staging` must be on the same file system.
pub fn write_atomically(path: &Path, staging: &Path, bytes: &[u8]) -> io::Result<()> {
    let create = || {
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(staging)
    };
    let mut file = creating_parent(&staging.join("file"), create)?;
    file.write_all(bytes)?;
    let mut staged = file.into_temp_path();
    creating_parent(path, || fs::rename(&staged, path))?;
    staged.disable_cleanup(true);
    Ok(())
}

/// The cache may be deleted at any moment, so directories are made when they are missed.
pub fn creating_parent<T>(
    path: &Path,
    mut operation: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    match (operation(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| operation())
        }
        (result, _) => result,
    }
}

pub fn children(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// Bounds a directory of notes that nothing else cleans.
pub fn keep_newest(directory: &Path, count: usize) {
    let mut all: Vec<_> = children(directory).collect();
    if all.len() > count {
        all.sort_by_cached_key(|file| {
            std::cmp::Reverse(file.metadata().and_then(|found| found.modified()).ok())
        });
        all[count..]
            .iter()
            .for_each(|file| drop(fs::remove_file(file.path())));
    }
}
