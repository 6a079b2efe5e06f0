//! This file creates files and directories, and decides who may use them.
//!
//! A cache holds source code, so a file is for its owner alone. A directory that is setgid and
//! group-writable is *shared*. Whatever is made in it is open to its group too, and has those
//! permissions before it gets its name. The umask opens nothing, since a server has only that of
//! the call that happened to start it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

const SETGID_AND_GROUP_WRITE: u32 = 0o2020;
const GROUP_FILE_ACCESS: u32 = 0o060;
const GROUP_DIRECTORY_ACCESS: u32 = 0o2070;
pub const PRIVATE_FILE: u32 = 0o600;
/// A missing directory above the cache or the log may be the build's own, so it is not made
/// private. Without write access for the group, it cannot become shared by accident.
const PLAIN_DIRECTORY: u32 = 0o755;

/// Closes an existing file or directory to everyone but its owner. The group keeps its access if
/// `path` or its parent is a shared directory.
pub fn keep_private(path: &Path) {
    let Ok(metadata) = path.metadata() else {
        return;
    };
    let mode = metadata.permissions().mode();
    let is_for_group = || is_shared(path) || path.parent().is_some_and(is_shared);
    let strangers = if mode & 0o070 != 0 && is_for_group() {
        0o007
    } else {
        0o077
    };
    // Only the owner can do this. A link may lead to a device, which is not ours to change.
    if mode & strangers != 0 && (metadata.is_dir() || metadata.is_file()) {
        let _ = fs::set_permissions(path, Permissions::from_mode(mode & !strangers));
    }
}

/// Replaces a file so that readers see either the old content or the new, and never a part.
///
/// The bytes are first written in the directory `staging`, which must be on the same file system.
pub fn write_atomically(path: &Path, staging: &Path, bytes: &[u8]) -> io::Result<()> {
    stream_atomically(path, staging, |file| file.write_all(bytes))
}

/// Like [`write_atomically`], for the content that `write` writes. `write` may be called twice.
pub fn stream_atomically(
    path: &Path,
    staging: &Path,
    mut write: impl FnMut(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    // `nvcache clear` may remove the staged file, so a second attempt starts from the beginning.
    creating_directory(staging, || {
        let mut file = temporary_file(staging)?;
        write(file.as_file_mut())?;
        let mut staged = file.into_temp_path();
        creating_parent(path, || fs::rename(&staged, path))?;
        staged.disable_cleanup(true);
        Ok(())
    })
}

/// Opens a file for writing. The file and its directory are created if they are missing.
pub fn open_or_create(path: &Path, options: &OpenOptions) -> io::Result<File> {
    match options.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        result => return result,
    }
    creating_parent(path, || {
        if let Some(directory) = path.parent().filter(|parent| is_shared(parent)) {
            // If another process has just made the file, this fails and that file is opened below.
            let _ = temporary_file(directory)?.persist_noclobber(path);
        }
        options.clone().create(true).mode(PRIVATE_FILE).open(path)
    })
}

/// Runs an operation that creates `path`. If the directory of `path` turns out to be missing, this
/// creates it and runs the operation once more.
///
/// The cache may be deleted at any moment, so its directories cannot be made once at the start.
pub fn creating_parent<T>(path: &Path, operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    creating_directory(path.parent().unwrap_or(path), operation)
}

fn creating_directory<T>(
    directory: &Path,
    mut operation: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    match operation() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_directories(directory)?;
            operation()
        }
        result => result,
    }
}

/// Creates a directory and those above it, where they are missing.
pub fn create_directories(directory: &Path) -> io::Result<()> {
    let Some(parent) = directory.parent().filter(|_| !directory.is_dir()) else {
        return Ok(());
    };
    create_directories(parent)?;
    let created = if is_shared(parent) {
        create_shared_directory(directory, parent)
    } else {
        DirBuilder::new().mode(PLAIN_DIRECTORY).create(directory)
    };
    // Another process may have been quicker.
    if directory.is_dir() { Ok(()) } else { created }
}

fn create_shared_directory(directory: &Path, parent: &Path) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(PLAIN_DIRECTORY));
    let mut staged = builder.tempdir_in(parent)?;
    add_permissions(&File::open(staged.path())?, GROUP_DIRECTORY_ACCESS);
    fs::rename(staged.path(), directory)?;
    staged.disable_cleanup(true);
    Ok(())
}

fn temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    // Temporary files are private from the start.
    let file = NamedTempFile::new_in(directory)?;
    if is_shared(directory) {
        add_permissions(file.as_file(), GROUP_FILE_ACCESS);
    }
    Ok(file)
}

/// Gives a file that another program has made in `directory` the mode that our own would have.
pub fn give_usual_mode(file: &File, directory: &Path) {
    let for_group = if is_shared(directory) {
        GROUP_FILE_ACCESS
    } else {
        0
    };
    set_mode(file, PRIVATE_FILE | for_group);
}

pub fn is_shared(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|metadata| {
        metadata.permissions().mode() & SETGID_AND_GROUP_WRITE == SETGID_AND_GROUP_WRITE
    })
}

fn add_permissions(file: &File, bits: u32) {
    if let Ok(metadata) = file.metadata() {
        set_mode(file, metadata.permissions().mode() | bits);
    }
}

/// Some file systems have fixed permissions, so a refusal is no fault.
pub(super) fn set_mode(file: &File, mode: u32) {
    let _ = file.set_permissions(Permissions::from_mode(mode));
}
