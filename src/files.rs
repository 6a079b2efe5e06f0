//! This file has the file operations that stay safe when several processes share a directory, and
//! when a user deletes that directory in the middle of a build.

use std::cmp::Reverse;
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Locks are normally held for microseconds. A holder that takes longer than this is stopped or
/// hung, and must not hold up a build.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause between two attempts to lock starts at this length, and doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// An open file that stays locked until this is dropped.
pub struct Locked(pub File);

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing the file is not enough. Another thread may have forked a child that has not run
        // its program yet, and that child's copy of the descriptor would keep the lock.
        let _ = self.0.unlock();
    }
}

/// Opens a file and locks it. The file and its directory are created if they are missing.
pub fn open_locked(path: &Path) -> io::Result<Locked> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false);
    let file = creating_parent(path, || options.open(path))?;

    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    // Any other error means that the file system has no locks. Going on without one is safe,
    // because a race then only makes sizes and statistics less accurate.
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if started.elapsed() >= LOCK_TIMEOUT {
            return Err(io::Error::other(format!("{} stays locked", path.display())));
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(Locked(file))
}

/// Replaces a file so that readers see either the old content or the new, and never a part.
///
/// The bytes are first written in the directory `staging`, which must be on the same file system.
pub fn write_atomically(path: &Path, staging: &Path, bytes: &[u8]) -> io::Result<()> {
    // Temporary files are private by default. With this mode the umask decides, as it does for
    // any other file, so that users can share a cache.
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o666));
    let mut file = creating_directory(staging, || builder.tempfile_in(staging))?;
    file.write_all(bytes)?;

    let mut staged = file.into_temp_path();
    creating_parent(path, || fs::rename(&staged, path))?;
    staged.disable_cleanup(true);
    Ok(())
}

/// Runs an operation that creates `path`. If the directory of `path` turns out to be missing, this
/// creates it and runs the operation once more.
///
/// The cache may be deleted at any moment, so its directories cannot be made once at the start.
pub fn creating_parent<T>(
    path: &Path,
    mut operation: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    match path.parent() {
        Some(parent) => creating_directory(parent, operation),
        None => operation(),
    }
}

fn creating_directory<T>(
    directory: &Path,
    mut operation: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    match operation() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(directory)?;
            operation()
        }
        result => result,
    }
}

/// Lists a directory. One that is missing or cannot be read counts as empty.
pub fn children(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let listing = fs::read_dir(directory).into_iter().flatten();
    listing.filter_map(Result::ok)
}

/// Returns the time since a file was modified, unless it is missing or its time is in the future.
pub fn age(path: &Path) -> Option<Duration> {
    let modified = path.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// Removes all but the newest `count` files of a directory. This bounds the directories of notes,
/// which the store's eviction does not cover.
pub fn keep_newest(directory: &Path, count: usize) {
    let mut files: Vec<_> = children(directory).collect();
    if files.len() <= count {
        return;
    }
    files.sort_by_cached_key(|file| {
        let modified = file.metadata().and_then(|metadata| metadata.modified());
        Reverse(modified.ok())
    });
    for old_file in &files[count..] {
        let _ = fs::remove_file(old_file.path());
    }
}
