//! This file takes tokens from the jobserver of the caller's make or Ninja.
//!
//! A jobserver is a pipe that holds one byte, a token, for each further job that may start.
//! `MAKEFLAGS` names it by a path or by the numbers of two descriptors. Those descriptors are the
//! caller's and not the server's, so the pipe is opened anew through `/proc`.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nix::unistd::Pid;

use crate::os::{Env, as_path};

pub struct Jobserver {
    pipe: File,
}

/// The right to run one further job. Dropping it puts its byte back into the pipe.
pub struct Token<'a> {
    pipe: &'a File,
    byte: u8,
}

impl Jobserver {
    /// Returns `None` if the build has no jobserver, or if make has closed it for this recipe.
    pub fn of(caller: Pid, env: &Env) -> Option<Self> {
        let address = address_in(env)?;
        let path = match address.strip_prefix(b"fifo:") {
            Some(path) => as_path(path).to_owned(),
            None => path_of_descriptors(caller, address)?,
        };
        // Reading a token from anything but a pipe would take a byte of somebody's data.
        inode_of_pipe(&path)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        options.custom_flags(nix::libc::O_NONBLOCK);
        let pipe = options.open(path).ok()?;
        Some(Self { pipe })
    }

    /// Returns `None` if no token is free right now.
    pub fn try_take(&self) -> Option<Token<'_>> {
        let mut pipe = &self.pipe;
        let mut buffer = [0];
        match pipe.read(&mut buffer) {
            Ok(1) => Some(Token {
                pipe,
                byte: buffer[0],
            }),
            _ => None,
        }
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        let _ = self.pipe.write_all(&[self.byte]);
    }
}

/// Returns `fifo:PATH` or `READ,WRITE`. As for make itself, the last such flag counts.
fn address_in(env: &Env) -> Option<&[u8]> {
    let flags = env
        .non_empty("MAKEFLAGS")
        .or(env.non_empty("CARGO_MAKEFLAGS"))?;
    flags.rsplit_str(" ").find_map(|flag| {
        flag.strip_prefix(b"--jobserver-auth=")
            .or(flag.strip_prefix(b"--jobserver-fds="))
    })
}

/// Returns a path to the pipe whose ends are the caller's descriptors `READ,WRITE`.
fn path_of_descriptors(caller: Pid, descriptors: &[u8]) -> Option<PathBuf> {
    let path_of = |descriptor: &str| {
        let number: u32 = descriptor.parse().ok()?;
        Some(PathBuf::from(format!("/proc/{caller}/fd/{number}")))
    };
    let (read_end, write_end) = descriptors.to_str().ok()?.split_once(',')?;
    let read_end = path_of(read_end)?;
    let write_end = path_of(write_end)?;
    // If make has closed the descriptors, their numbers may have gone to unrelated files.
    let is_one_pipe = inode_of_pipe(&read_end)? == inode_of_pipe(&write_end)?;
    is_one_pipe.then_some(read_end)
}

fn inode_of_pipe(path: &Path) -> Option<u64> {
    let found = path.metadata().ok()?;
    found.file_type().is_fifo().then(|| found.ino())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn tokens_are_neither_made_nor_lost() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("tokens");
        let mut env = Env::default();
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        env.set(
            "MAKEFLAGS",
            format!("-j2 --jobserver-auth=fifo:{}", path.display()),
        );
        let jobserver = Jobserver::of(Pid::this(), &env).unwrap();
        let take_all_and_return_them = || -> Vec<u8> {
            let tokens: Vec<Token> = (0..3).filter_map(|_| jobserver.try_take()).collect();
            tokens.iter().map(|token| token.byte).collect()
        };
        assert_eq!(take_all_and_return_them(), b"");
        (&jobserver.pipe).write_all(b"+").unwrap();
        assert_eq!(take_all_and_return_them(), b"+");
        assert_eq!(take_all_and_return_them(), b"+");
    }

    #[test]
    fn descriptors_count_only_as_the_two_ends_of_one_pipe() {
        let (reader, writer) = std::io::pipe().unwrap();
        let (_other_reader, other_writer) = std::io::pipe().unwrap();
        let jobserver_with = |writer: &std::io::PipeWriter| {
            let descriptors = format!("{},{}", reader.as_raw_fd(), writer.as_raw_fd());
            let mut env = Env::default();
            env.set("MAKEFLAGS", format!("--jobserver-auth={descriptors}"));
            Jobserver::of(Pid::this(), &env)
        };
        assert!(jobserver_with(&writer).is_some());
        assert!(jobserver_with(&other_writer).is_none());
    }
}
