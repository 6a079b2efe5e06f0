//! This file replaces a file that the user has named, such as a bundle, and changes only its content.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use tempfile::NamedTempFile;

use super::create::{PRIVATE_FILE, set_mode};
use crate::base::os::with_signals_blocked;

/// The kernel follows no more links than this.
const MAX_LINKS: usize = 40;
const GROUP_ACCESS: u32 = 0o070;

/// Gives `path` what `write` writes, all at once. A link stays a link, and the file keeps its mode
/// and its owner. If there is no file yet, it gets `mode_if_new`.
///
/// The new file has no name until it is whole, so a process that is killed leaves nothing behind.
pub fn replace<T>(
    path: &Path,
    mode_if_new: u32,
    write: impl FnOnce(&File) -> io::Result<T>,
) -> io::Result<T> {
    let path = behind_links(path)?;
    let directory = path.with_file_name("");
    let unnamed = tempfile::tempfile_in(&directory)?;
    set_mode(&unnamed, PRIVATE_FILE);
    let result = write(&unnamed)?;
    // A network file system reports a full disk no earlier than this.
    unnamed.sync_data()?;

    // A signal must not end the process while the file has its temporary name.
    with_signals_blocked(|| {
        let staged = with_name(unnamed, &directory)?;
        let mode = match path.metadata() {
            Ok(old) => take_over_owner(staged.as_file(), &old),
            Err(_) => mode_if_new,
        };
        set_mode(staged.as_file(), mode);
        staged.persist(&path)?;
        Ok(result)
    })
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path = path.with_file_name("").join(target),
            Err(_) => return Ok(path),
        }
    }
    Err(Errno::ELOOP.into())
}

/// Gives the file a temporary name. NFS and some others cannot do that, and get a copy.
fn with_name(mut unnamed: File, directory: &Path) -> io::Result<NamedTempFile> {
    let descriptor = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
    let link = |name: &Path| {
        let follow = AtFlags::AT_SYMLINK_FOLLOW;
        linkat(AT_FDCWD, descriptor.as_str(), AT_FDCWD, name, follow).map_err(io::Error::from)
    };
    if let Ok(name) = tempfile::Builder::new().make_in(directory, link) {
        return Ok(NamedTempFile::from_parts(unnamed, name.into_temp_path()));
    }
    let mut copy = NamedTempFile::new_in(directory)?;
    unnamed.rewind()?;
    io::copy(&mut unnamed, copy.as_file_mut())?;
    copy.as_file().sync_data()?;
    Ok(copy)
}

/// Gives the new file the owner and the group of the old one, as far as this user may. Returns the
/// mode that it may then have: what was granted to one group must not pass to another.
fn take_over_owner(new: &File, old: &Metadata) -> u32 {
    let _ = fchown(new, Some(old.uid()), None);
    match fchown(new, None, Some(old.gid())) {
        Ok(()) => old.mode(),
        Err(_) => old.mode() & !GROUP_ACCESS,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let directory = tempfile::tempdir().unwrap();
        // This is what a file system without unnamed files gives: one whose name was removed.
        let mut removed = NamedTempFile::new_in(&directory).unwrap().into_file();
        removed.write_all(b"content").unwrap();
        let named = with_name(removed, directory.path()).unwrap();
        assert_eq!(fs::read(&named).unwrap(), b"content");
    }
}
