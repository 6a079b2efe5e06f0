//! This file creates files and directories.
//!
//! A directory that is setgid and group-writable is *shared*. Whatever is made in it is open to
//! its group, whatever the umask, and has those permissions before it gets its name. Elsewhere the
//! umask decides.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

const SETGID_AND_GROUP_WRITE: u32 = 0o2020;
const GROUP_FILE_ACCESS: u32 = 0o060;
const GROUP_DIRECTORY_ACCESS: u32 = 0o2070;

/// Replaces a file so that readers see either the old content or the new, and never a part.
///
/// The bytes are first written in the directory `staging`, which must be on the same file system.
pub fn write_atomically(path: &Path, staging: &Path, bytes: &[u8]) -> io::Result<()> {
    // `nvcache clear` may remove the staged file, so a second attempt starts from the beginning.
    creating_directory(staging, || {
        let mut file = temporary_file(staging)?;
        file.write_all(bytes)?;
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
            // This fails if another process has just made the file, which is as good.
            let _ = temporary_file(directory)?.persist_noclobber(path);
        }
        options.clone().create(true).open(path)
    })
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
        fs::create_dir(directory)
    };
    // Another process may have been quicker.
    if directory.is_dir() { Ok(()) } else { created }
}

fn create_shared_directory(directory: &Path, parent: &Path) -> io::Result<()> {
    let mut staged = tempfile::tempdir_in(parent)?;
    add_permissions(&File::open(staged.path())?, GROUP_DIRECTORY_ACCESS);
    fs::rename(staged.path(), directory)?;
    staged.disable_cleanup(true);
    Ok(())
}

fn temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    // Temporary files are private by default. With this mode the umask decides.
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o666));
    let file = builder.tempfile_in(directory)?;
    if is_shared(directory) {
        add_permissions(file.as_file(), GROUP_FILE_ACCESS);
    }
    Ok(file)
}

fn is_shared(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|metadata| {
        metadata.permissions().mode() & SETGID_AND_GROUP_WRITE == SETGID_AND_GROUP_WRITE
    })
}

/// Some file systems have fixed permissions, so a refusal is no fault.
fn add_permissions(file: &File, bits: u32) {
    if let Ok(metadata) = file.metadata() {
        let mode = metadata.permissions().mode() | bits;
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
}
