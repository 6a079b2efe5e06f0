//! This file starts a program with what it would have inherited from the calling process.
//!
//! Limits and the like can only be set in the new process, before it becomes the program. A fork
//! would allow that, but it copies the page tables of every thread and stalls them all, so in the
//! server its cost grows with the number of calls. The server therefore spawns a fresh nvcache,
//! which reads a [`Start`] from its standard input, prepares itself, and becomes the program.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use bstr::BString;
use nix::errno::Errno;
use nix::libc::{self, STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::{Pid, getppid};
// nix would call the C library, which has this function only since glibc 2.27.
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::caller::Inheritance;
use crate::base::codec;
use crate::base::os::{self, Env, as_path};

/// The only argument of the nvcache that is to become a program.
pub const FLAG: &str = "--internal-start";

/// The status with which a shell says that it could not start a program.
const NOT_STARTED: u8 = 126;
/// Without this flag, `posix_spawn` forks in a glibc before 2.24. Later ones ignore it.
const USE_VFORK: PosixSpawnFlags = PosixSpawnFlags::from_bits_retain(0x40);

/// All that a new process needs to become a program. It gets a process group of its own.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub program: BString,
    pub argv: Vec<BString>,
    pub cwd: BString,
    pub env: Env,
    /// Descriptors of the parent that the program gets under the same numbers.
    pub descriptors: Vec<RawFd>,
    pub inheritance: Inheritance,
    /// The id of the process that starts the program.
    pub parent: i32,
}

impl Start {
    /// Starts the program from a fork, which is cheap in a process that works for a single call.
    pub fn fork(self, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pid> {
        let mut command = self.into_command();
        command.stdout(stdout).stderr(stderr).process_group(0);
        Ok(Pid::from_raw(command.spawn()?.id() as i32))
    }

    /// Starts the program through a fresh nvcache, without copying this process's memory.
    pub fn spawn(self, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pid> {
        let description = File::from(memfd_create("nvcache", MemfdFlags::CLOEXEC)?);
        description.write_all_at(&codec::encode(&self), 0)?;

        let mut actions = PosixSpawnFileActions::init()?;
        for &descriptor in &self.descriptors {
            // A copy stays open across `exec`. Before glibc 2.29, a copy onto itself does nothing.
            actions.add_dup2(descriptor, STDIN_FILENO)?;
            actions.add_dup2(STDIN_FILENO, descriptor)?;
        }
        actions.add_dup2(description.as_raw_fd(), STDIN_FILENO)?;
        actions.add_dup2(stdout.as_raw_fd(), STDOUT_FILENO)?;
        actions.add_dup2(stderr.as_raw_fd(), STDERR_FILENO)?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP | USE_VFORK)?;

        // This path leads to the server's own program, even after an upgrade has replaced its file.
        let nvcache = "/proc/self/exe";
        let argv = [c"nvcache".into(), CString::new(FLAG)?];
        // The program's variables, such as `LD_PRELOAD`, are not meant for nvcache.
        let no_variables: &[&CStr] = &[];
        let pid = posix_spawn(nvcache, &actions, &attributes, &argv, no_variables)?;
        Ok(pid)
    }

    fn into_command(self) -> Command {
        let (program, cwd) = (as_path(&self.program), as_path(&self.cwd));
        let mut command = os::command(program, &self.argv, cwd, &self.env);
        command.stdin(Stdio::null());
        // SAFETY: The closure only makes system calls, as is required after a fork.
        unsafe { command.pre_exec(move || self.prepare_this_process()) };
        command
    }

    fn prepare_this_process(&self) -> io::Result<()> {
        for &descriptor in &self.descriptors {
            // SAFETY: This only clears the descriptor's close-on-exec flag.
            Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
        }
        die_with(Pid::from_raw(self.parent))?;
        die_at_file_size_limit()?;
        self.inheritance.apply()
    }
}

/// This is the entry of the nvcache that [`Start::spawn`] starts. It returns only if the program
/// cannot be started.
pub fn become_program() -> ExitCode {
    let mut description = Vec::new();
    let read = io::stdin().read_to_end(&mut description);
    let problem = match read.ok().and_then(|_| codec::decode::<Start>(&description)) {
        Some(start) => {
            let program = start.program.clone();
            format!("cannot run {program}: {}", start.into_command().exec())
        }
        None => format!("{FLAG} is only for nvcache's server"),
    };
    let _ = writeln!(io::stderr(), "{problem}");
    NOT_STARTED.into()
}

/// The program must not outlive a server that is killed.
fn die_with(parent: Pid) -> io::Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // No signal comes for a parent that has died already.
    if getppid() != parent {
        return Err(Errno::ESRCH.into());
    }
    Ok(())
}

/// Some tools do not check their writes. One that outlived this signal could succeed with a file
/// that is cut short, so no tool gets to ignore it, even if the caller does.
fn die_at_file_size_limit() -> io::Result<()> {
    // SAFETY: This installs no handler; it restores the default.
    unsafe { signal::signal(Signal::SIGXFSZ, SigHandler::SigDfl) }?;
    SigSet::from(Signal::SIGXFSZ).thread_unblock()?;
    Ok(())
}
