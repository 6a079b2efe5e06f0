//! This file tells whether a file can change through `mmap` while its stamp stays the same.
//!
//! The kernel stamps a mapped file only when a clean page is first written to. Further writes leave
//! no trace until the page has been written back, which a file system in memory never does.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::libc;
use nix::sys::statfs;

use super::stamp::Stamp;
use crate::base::files::set_lease;

/// By default, the kernel writes a page back some 35 s after it was first written to.
const WRITTEN_BACK_AFTER: Duration = Duration::from_secs(120);

/// Whether every change of the open file from now on will change `stamp`.
pub fn stamp_shows_changes(file: &File, stamp: Stamp) -> bool {
    let Ok(volume) = statfs::fstatfs(file) else {
        return false;
    };
    let is_written_back = stamp
        .changed()
        .elapsed()
        .is_ok_and(|age| age > WRITTEN_BACK_AFTER);
    match volume.filesystem_type() {
        statfs::TMPFS_MAGIC => is_program(file),
        // A writer maps the file of the layer below, so a lease on the overlay's file would miss it.
        statfs::OVERLAYFS_SUPER_MAGIC => is_written_back || is_program(file),
        _ => is_written_back || has_no_writer(file) || is_program(file),
    }
}

/// The stamp of a program or a shared library is always trusted, because it is too large to read for
/// each call. A linker that maps such a file to write it has finished before the file can run.
fn is_program(file: &File) -> bool {
    const OBJECT_FILE: u8 = 1;
    let mut header = [0; 17];
    let is_read = file.read_exact_at(&mut header, 0).is_ok();
    is_read && header.starts_with(b"\x7fELF") && header[16] != OBJECT_FILE
}

/// The kernel grants a read lease only if nobody has the file open or mapped for writing.
fn has_no_writer(file: &File) -> bool {
    set_lease(file, libc::F_RDLCK).is_ok() && set_lease(file, libc::F_UNLCK).is_ok()
}
