//! The caller's make or Ninja jobserver. Its descriptors are the caller's, not ours, so the pipe is opened anew.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use bstr::ByteSlice;
use nix::unistd::Pid;

use crate::os::{Env, as_path};

pub struct Jobserver(File);

pub struct Token<'a>(&'a File, u8);

impl Jobserver {
    /// `None` also where make names a jobserver but closed it for this recipe.
    pub fn of(caller: Pid, env: &Env) -> Option<Self> {
        let flags = env.non_empty("MAKEFLAGS").or(env.non_empty("CARGO_MAKEFLAGS"))?;
        let auth = flags
            .rsplit_str(" ")
            .find_map(|flag| flag.strip_prefix(b"--jobserver-auth=").or(flag.strip_prefix(b"--jobserver-fds=")))?;
        let ends: Vec<PathBuf> = match auth.strip_prefix(b"fifo:") {
            Some(path) => vec![as_path(path).into()],
            None => auth
                .split_str(",")
                .map(|fd| Some(format!("/proc/{caller}/fd/{}", fd.to_str().ok()?.parse::<u32>().ok()?).into()))
                .collect::<Option<_>>()?,
        };
        let inode =
            |end: &PathBuf| end.metadata().ok().filter(|found| found.file_type().is_fifo()).map(|found| found.ino());
        if inode(ends.first()?)? != inode(ends.last()?)? {
            return None;
        }
        OpenOptions::new().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&ends[0]).ok().map(Self)
    }

    pub fn try_take(&self) -> Option<Token<'_>> {
        let mut byte = [0];
        matches!((&self.0).read(&mut byte), Ok(1)).then_some(Token(&self.0, byte[0]))
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        let _ = self.0.write_all(&[self.1]);
    }
}
