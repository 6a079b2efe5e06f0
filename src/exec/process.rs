//! This file runs one program to its end. The program gets a process group of its own, so that
//! cancelling it also kills whatever it has started.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use bstr::BString;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use super::caller::Caller;
use super::capture::{self, Capture};
use super::jobserver::Handover;
use super::{Cancelled, POLL, exhaustion};
use crate::os::{self, Env, lock};
use crate::progress;

/// Only one thread forks at a time. A fork locks the allocator and the address space, so a queue
/// of forks would starve every other thread.
static FORKING: Mutex<()> = Mutex::new(());

pub struct Process<'a> {
    pub program: &'a Path,
    /// The first word is the name that the program is called by.
    pub argv: &'a [BString],
    pub cwd: &'a Path,
    pub env: &'a Env,
    /// Descriptors of this process that the program gets under the same numbers.
    pub inherited: &'a [RawFd],
}

#[derive(Default)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The largest resident size of the program or one of its children, in bytes.
    pub peak_memory: u64,
}

struct Exit {
    status: ExitStatus,
    peak_memory: u64,
}

impl Finished {
    /// Returns whether the program failed for lack of processes, descriptors, memory or disk.
    pub fn ran_out_of_something(&self) -> bool {
        !self.status.success()
            && exhaustion::is_reported(self.status.code(), &self.stdout, &self.stderr)
    }
}

impl Process<'_> {
    /// Runs the program as if `caller` had started it. Returns `None` if it was cancelled, in
    /// which case its whole group has been killed.
    pub fn run(&self, caller: &Caller, cancelled: Cancelled) -> io::Result<Option<Finished>> {
        let (stdout, their_stdout) = Capture::pipe()?;
        let (stderr, their_stderr) = match caller.terminal {
            Some(columns) => Capture::terminal(columns)?,
            None => Capture::pipe()?,
        };
        let pid = self.spawn(*caller, their_stdout, their_stderr)?;

        let mut captures = [stdout, stderr];
        let Some(exit) = capture_until_exit(pid, &mut captures, cancelled)? else {
            return Ok(None);
        };
        let [stdout, stderr] = captures;
        Ok(Some(Finished {
            status: exit.status,
            stdout: stdout.bytes,
            stderr: stderr.bytes,
            peak_memory: exit.peak_memory,
        }))
    }

    /// Our copies of `stdout` and `stderr` are closed on return, so the streams can end.
    fn spawn(&self, caller: Caller, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pid> {
        let mut command = os::command(self.program, self.argv, self.cwd, self.env);
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        command.process_group(0);
        let mut inherited = self.inherited.to_vec();
        let jobserver = Handover::for_program(self.argv, caller.pid, self.env)?;
        if let Some(jobserver) = &jobserver {
            inherited.extend(jobserver.descriptors());
            command.env("MAKEFLAGS", os::as_os_str(&jobserver.make_flags));
        }
        let prepare_child = move || {
            for &descriptor in &inherited {
                // SAFETY: This only clears the descriptor's close-on-exec flag.
                Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
            }
            // The program must not outlive a server that is killed.
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            die_at_file_size_limit()?;
            caller.apply()
        };
        // SAFETY: The closure only makes system calls, as is required after a fork.
        unsafe { command.pre_exec(prepare_child) };

        // Each fork in the queue waits until its child has had a CPU.
        let _waiting = progress::excuse(progress::LONGEST_WORK);
        let _only_fork = lock(&FORKING);
        match command.spawn() {
            Ok(child) => Ok(Pid::from_raw(child.id() as i32)),
            Err(error) => {
                let program = self.program.display();
                Err(io::Error::other(format!("cannot run {program}: {error}")))
            }
        }
    }
}

/// Some tools do not check their writes. One that outlived this signal could succeed with a file
/// that is cut short, so no tool gets to ignore it, even if the caller does.
fn die_at_file_size_limit() -> io::Result<()> {
    // SAFETY: This installs no handler; it restores the default.
    unsafe { signal::signal(Signal::SIGXFSZ, SigHandler::SigDfl) }?;
    SigSet::from(Signal::SIGXFSZ).thread_unblock()?;
    Ok(())
}

/// Returns `None` if the program was cancelled.
///
/// It is the program's exit that ends the wait, and not the end of its streams. A daemon that the
/// program started may keep those open for ever.
fn capture_until_exit(
    pid: Pid,
    captures: &mut [Capture],
    cancelled: Cancelled,
) -> io::Result<Option<Exit>> {
    let mut pause = Duration::from_micros(100);
    while !cancelled() {
        progress::note();
        if captures.iter().all(Capture::has_ended) {
            // The exit usually follows at once, so the first pauses are short.
            std::thread::sleep(pause);
            pause = (pause * 2).min(POLL);
        } else if capture::read_ready(captures, POLL) {
            continue;
        }
        if let Some(exit) = reap(pid, libc::WNOHANG)? {
            while capture::read_ready(captures, Duration::ZERO) {}
            return Ok(Some(exit));
        }
    }
    let _ = signal::killpg(pid, Signal::SIGKILL);
    reap(pid, 0)?;
    Ok(None)
}

/// Collects a program's exit with `wait4`, since the standard library does not give its peak
/// memory. With `WNOHANG`, this returns `None` if the program is still running.
fn reap(pid: Pid, flags: i32) -> io::Result<Option<Exit>> {
    let mut status = 0;
    // SAFETY: All zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: Both pointers outlive the call.
    let reaped = unsafe { libc::wait4(pid.as_raw(), &mut status, flags, &mut usage) };
    if Errno::result(reaped)? == 0 {
        return Ok(None);
    }
    let peak_kilobytes = usage.ru_maxrss as u64;
    Ok(Some(Exit {
        status: ExitStatus::from_raw(status),
        peak_memory: peak_kilobytes * 1024,
    }))
}
