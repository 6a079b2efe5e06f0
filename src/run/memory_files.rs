//! This file has a program write its outputs into memory instead of onto the disk.
//!
//! Some programs ignore a write that fails. On a disk that is full, even for a moment, they report
//! success and leave a file that lacks its end or a piece of its middle. No check afterwards can
//! find every such file, but a write into memory cannot fail in that way.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

// nix would call the C library, which has this function only since glibc 2.27.

#[derive(Default)]
pub struct MemoryFiles(Vec<OwnedFd>);

impl MemoryFiles {
    /// Makes `path` a link to a new, empty file in memory. The link works in this process, and in
    /// each that inherits [`Self::descriptors`].
    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        let file = memfd_create("nvcache", MemfdFlags::CLOEXEC)?;
        symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), path)?;
        self.0.push(file);
        Ok(())
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.0.iter().map(AsRawFd::as_raw_fd).collect()
    }
}
