//! This file takes tokens from the jobserver of the caller's make, Ninja or cargo, and hands that
//! jobserver on to the tools that ask for it.
//!
//! A jobserver is a pipe that holds one byte, a token, for each further job that may start.
//! `MAKEFLAGS` names it by a path or by the numbers of two descriptors. Those descriptors are the
//! caller's and not the server's, so the pipe is opened anew through `/proc`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::base::os::{Env, as_path};
use crate::base::procfs::ProcFile;

pub struct Jobserver {
    pipe: File,
}

/// The right to run one further job. Dropping it puts its byte back into the pipe.
pub struct Token<'a> {
    pipe: &'a File,
    byte: u8,
}

/// The caller's jobserver descriptors, opened anew for one program to inherit.
pub struct Handover {
    ends: [File; 2],
    /// The caller's `MAKEFLAGS`, with the new descriptors' numbers.
    pub make_flags: BString,
}

/// Returns whether the words tell a compiler or one of its tools to use the jobserver.
pub fn is_requested(words: &[BString]) -> bool {
    let mut flags = words
        .iter()
        .flat_map(|word| word.split(|byte| b",= ".contains(byte)));
    flags.any(|flag| flag == b"-jobserver" || flag == b"--jobserver")
}

/// Returns whether NVIDIA's tools would find a jobserver that works. They read only `MAKEFLAGS`.
pub fn works_for_tools(caller: Pid, env: &Env) -> bool {
    let address = address_in(env, "MAKEFLAGS");
    address.is_some_and(|address| Jobserver::at(caller, address).is_some())
}

impl Jobserver {
    /// Returns `None` if the build has no jobserver, or if make has closed it for this recipe.
    pub fn of(caller: Pid, env: &Env) -> Option<Self> {
        // cargo sets its own variable for a build script, and leaves an outer make's as it was.
        let address = address_in(env, "CARGO_MAKEFLAGS").or(address_in(env, "MAKEFLAGS"))?;
        Self::at(caller, address)
    }

    fn at(caller: Pid, address: &[u8]) -> Option<Self> {
        let path = match address.strip_prefix(b"fifo:") {
            Some(path) => as_path(path).to_owned(),
            None => {
                let [read_end, _] = descriptors_in(caller, address)?;
                descriptor_path(caller, read_end)
            }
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
        pipe.read_exact(&mut buffer).ok()?;
        let [byte] = buffer;
        Some(Token { pipe, byte })
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        let _ = self.pipe.write_all(&[self.byte]);
    }
}

impl Handover {
    /// Returns `None` if the program does not ask for the jobserver, or finds it without help.
    pub fn for_program(argv: &[BString], caller: Pid, env: &Env) -> io::Result<Option<Self>> {
        let Some(address) = address_in(env, "MAKEFLAGS").filter(|_| is_requested(argv)) else {
            return Ok(None);
        };
        let Some([read_end, write_end]) = descriptors_in(caller, address) else {
            return Ok(None);
        };
        let ends = [reopen(caller, read_end)?, reopen(caller, write_end)?];
        let old = [b"=", address].concat();
        let new = format!("={},{}", ends[0].as_raw_fd(), ends[1].as_raw_fd());
        let make_flags = env.get("MAKEFLAGS").unwrap_or_default().replace(old, new);
        Ok(Some(Self {
            ends,
            make_flags: make_flags.into(),
        }))
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        self.ends.each_ref().map(File::as_raw_fd)
    }
}

/// Opens one of the caller's descriptors anew, with the same direction and the same way to block.
fn reopen(caller: Pid, descriptor: u32) -> io::Result<File> {
    let details = ProcFile::read(format!("/proc/{caller}/fdinfo/{descriptor}"));
    let octal = details.value("flags:").ok_or(io::ErrorKind::NotFound)?;
    let bits = i32::from_str_radix(octal, 8).map_err(io::Error::other)?;
    let kept = OFlag::from_bits_truncate(bits) & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK);
    let path = descriptor_path(caller, descriptor);
    Ok(fcntl::open(&path, kept | OFlag::O_CLOEXEC, Mode::empty())?.into())
}

/// Returns `fifo:PATH` or `READ,WRITE`. As for make itself, the last such flag counts.
fn address_in<'a>(env: &'a Env, variable: &str) -> Option<&'a [u8]> {
    env.get(variable)?.rsplit_str(" ").find_map(|flag| {
        flag.strip_prefix(b"--jobserver-auth=")
            .or(flag.strip_prefix(b"--jobserver-fds="))
    })
}

/// Returns the numbers in `READ,WRITE`, if the caller has them open as the ends of one pipe.
fn descriptors_in(caller: Pid, address: &[u8]) -> Option<[u32; 2]> {
    let (read_end, write_end) = address.to_str().ok()?.split_once(',')?;
    let read_end = read_end.parse().ok()?;
    let write_end = write_end.parse().ok()?;
    // If make has closed the descriptors, their numbers may have gone to unrelated files.
    let inode_of = |descriptor| inode_of_pipe(&descriptor_path(caller, descriptor));
    let is_one_pipe = inode_of(read_end)? == inode_of(write_end)?;
    is_one_pipe.then_some([read_end, write_end])
}

fn descriptor_path(process: Pid, descriptor: u32) -> PathBuf {
    format!("/proc/{process}/fd/{descriptor}").into()
}

fn inode_of_pipe(path: &Path) -> Option<u64> {
    let found = path.metadata().ok()?;
    found.file_type().is_fifo().then(|| found.ino())
}

#[cfg(test)]
mod tests {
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
    fn cargos_jobserver_comes_before_that_of_an_outer_make() {
        let mut env = Env::default();
        let mut pipes = Vec::new();
        for (variable, token) in [("MAKEFLAGS", b"m"), ("CARGO_MAKEFLAGS", b"c")] {
            let (reader, mut writer) = io::pipe().unwrap();
            writer.write_all(token).unwrap();
            let descriptors = format!("{},{}", reader.as_raw_fd(), writer.as_raw_fd());
            env.set(variable, format!("-j --jobserver-auth={descriptors}"));
            pipes.push((reader, writer));
        }
        let jobserver = Jobserver::of(Pid::this(), &env).unwrap();
        assert_eq!(jobserver.try_take().unwrap().byte, b'c');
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
