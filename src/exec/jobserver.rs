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
        let flags = env
            .non_empty("MAKEFLAGS")
            .or(env.non_empty("CARGO_MAKEFLAGS"))?;
        let auth = flags.rsplit_str(" ").find_map(|flag| {
            flag.strip_prefix(b"--jobserver-auth=")
                .or(flag.strip_prefix(b"--jobserver-fds="))
        })?;
        let ends: Vec<PathBuf> = match auth.strip_prefix(b"fifo:") {
            Some(path) => vec![as_path(path).into()],
            None => auth
                .split_str(",")
                .map(|fd| {
                    Some(
                        format!(
                            "/proc/{caller}/fd/{}",
                            fd.to_str().ok()?.parse::<u32>().ok()?
                        )
                        .into(),
                    )
                })
                .collect::<Option<_>>()?,
        };
        let inode = |end: &PathBuf| {
            end.metadata()
                .ok()
                .filter(|found| found.file_type().is_fifo())
                .map(|found| found.ino())
        };
        if inode(ends.first()?)? != inode(ends.last()?)? {
            return None;
        }
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(&ends[0])
            .ok()
            .map(Self)
    }

    pub fn try_take(&self) -> Option<Token<'_>> {
        let mut byte = [0];
        matches!((&self.0).read(&mut byte), Ok(1)).then(|| Token(&self.0, byte[0]))
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        let _ = self.0.write_all(&[self.1]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_neither_made_nor_lost() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut env) = (directory.path().join("tokens"), Env::default());
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        env.set(
            "MAKEFLAGS",
            format!("-j2 --jobserver-auth=fifo:{}", path.display()),
        );
        let jobserver = Jobserver::of(Pid::this(), &env).unwrap();
        let take_all = || {
            [(); 3]
                .map(|()| jobserver.try_take())
                .iter()
                .flatten()
                .map(|token| token.1)
                .collect::<Vec<_>>()
        };
        assert_eq!(take_all(), b"");
        (&jobserver.0).write_all(b"+").unwrap();
        assert_eq!([take_all(), take_all()], [b"+", b"+"]);
    }
}
