//! This file runs one program to its end. The program gets a process group of its own, so that
//! cancelling it also kills whatever it has started.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use bstr::BString;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::caller::Caller;
use super::capture::{self, Capture};
use super::exhaustion;
use super::jobserver::Handover;
use super::start::Start;
use crate::base::cancel::{Cancelled, POLL};
use crate::base::os::{Env, as_bytes};
use crate::base::watchdog;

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
    /// The largest resident size of the program or one of its children, in bytes. The kernel
    /// never reports less than the size of the process that started the program.
    pub peak_memory: u64,
    /// The time for which the program and its children have had a CPU.
    pub cpu_millis: u64,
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
        if cancelled() {
            return Ok(None);
        }
        let (captures, [stdout, stderr]) = capture::streams(caller.terminal)?;
        let pid = self.start(caller, stdout, stderr)?;
        finish(pid, captures, cancelled, |_| {})
    }

    pub fn describe(&self, caller: &Caller) -> Start {
        Start {
            program: as_bytes(self.program).into(),
            argv: self.argv.to_vec(),
            cwd: as_bytes(self.cwd).into(),
            env: self.env.clone(),
            descriptors: self.inherited.to_vec(),
            inheritance: caller.inheritance.clone(),
            parent: Pid::this().as_raw(),
        }
    }

    /// Our copies of `stdout` and `stderr` are closed on return, so the streams can end.
    fn start(&self, caller: &Caller, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Pid> {
        let mut start = self.describe(caller);
        let jobserver = Handover::for_program(self.argv, caller.pid, self.env)?;
        if let Some(jobserver) = &jobserver {
            start.descriptors.extend(jobserver.descriptors());
            start.env.set("MAKEFLAGS", &jobserver.make_flags);
        }
        let is_in_server = caller.pid != Pid::this();
        let started = if is_in_server {
            start.spawn(stdout, stderr)
        } else {
            start.fork(stdout, stderr)
        };
        let program = self.program.display();
        started.map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))
    }
}

/// Waits for a child that leads a process group, and calls `attend` at short intervals meanwhile.
/// Returns `None` if the child was cancelled.
pub fn finish(
    pid: Pid,
    mut captures: [Capture; 2],
    cancelled: Cancelled,
    attend: impl FnMut(&mut [Capture]),
) -> io::Result<Option<Finished>> {
    let finished = capture_until_exit(pid, &mut captures, cancelled, attend)?;
    let [stdout, stderr] = captures.map(|capture| capture.bytes);
    Ok(finished.map(|silent| Finished {
        stdout,
        stderr,
        ..silent
    }))
}

/// Returns `None` if the program was cancelled. What it printed stays in `captures`.
///
/// It is the program's exit that ends the wait, and not the end of its streams. A daemon that the
/// program started may keep those open for ever.
fn capture_until_exit(
    pid: Pid,
    captures: &mut [Capture],
    cancelled: Cancelled,
    mut attend: impl FnMut(&mut [Capture]),
) -> io::Result<Option<Finished>> {
    let mut pause = Duration::from_micros(100);
    while !cancelled() {
        watchdog::note();
        attend(captures);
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
fn reap(pid: Pid, flags: i32) -> io::Result<Option<Finished>> {
    let mut status = 0;
    // SAFETY: All zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: Both pointers outlive the call.
    let reaped = unsafe { libc::wait4(pid.as_raw(), &mut status, flags, &mut usage) };
    if Errno::result(reaped)? == 0 {
        return Ok(None);
    }
    let millis = |time: libc::timeval| (time.tv_sec * 1000 + time.tv_usec / 1000) as u64;
    let peak_kilobytes = usage.ru_maxrss as u64;
    Ok(Some(Finished {
        status: ExitStatus::from_raw(status),
        peak_memory: peak_kilobytes * 1024,
        cpu_millis: millis(usage.ru_utime) + millis(usage.ru_stime),
        ..Finished::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancelled_call_starts_nothing() {
        // Only an attempt to start this program can find that it is missing.
        let process = Process {
            program: Path::new("/no/such/program"),
            argv: &["program".into()],
            cwd: Path::new("/"),
            env: &Env::default(),
            inherited: &[],
        };
        let caller = Caller::of(Pid::this(), 0, None).unwrap();
        assert!(process.run(&caller, &|| false).is_err());
        assert!(process.run(&caller, &|| true).unwrap().is_none());
    }
}
