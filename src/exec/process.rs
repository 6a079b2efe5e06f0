//! Runs one program in a process group of its own, and collects what it prints.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use bstr::BString;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, Signal};
use nix::sys::termios;
use nix::unistd::Pid;
use nix::{libc, pty};

use super::caller::Caller;
use super::{Cancelled, POLL};
use crate::os::{Env, lock};

/// A fork holds the allocator and the address space, and a queue of them would starve every other thread.
static FORKING: Mutex<()> = Mutex::new(());

pub struct Process<'a> {
    pub program: &'a Path,
    /// With the name that the program is called by first.
    pub argv: &'a [BString],
    pub cwd: &'a Path,
    pub env: &'a Env,
}

#[derive(Default)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub peak_memory: u64,
}

impl Process<'_> {
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        let mut argv = self.argv.iter().map(|arg| OsStr::from_bytes(arg));
        command.arg0(argv.next().unwrap_or_default()).args(argv);
        command
            .current_dir(self.cwd)
            .env_clear()
            .envs(self.env.pairs());
        command
    }

    /// `None` if it was cancelled, and then the whole group has been killed.
    pub fn run(&self, caller: &Caller, cancelled: Cancelled) -> io::Result<Option<Finished>> {
        let (stdout, stderr) = (pipe()?, caller.terminal.map_or_else(pipe, terminal)?);
        let mut command = self.command();
        command
            .stdin(Stdio::null())
            .stdout(stdout.1)
            .stderr(stderr.1)
            .process_group(0);
        let caller = *caller;
        let prepare = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            caller.apply()
        };
        // SAFETY: `prepare` only makes system calls, as is required after a fork.
        unsafe { command.pre_exec(prepare) };
        let spawned = {
            let _turn = lock(&FORKING);
            command.spawn().map_err(|error| {
                io::Error::other(format!("cannot run {}: {error}", self.program.display()))
            })
        };
        // Closes our ends for writing.
        drop(command);
        let pid = Pid::from_raw(spawned?.id() as i32);

        let mut streams = [stdout.0, stderr.0].map(|source| (Some(File::from(source)), Vec::new()));
        let mut pause = Duration::from_micros(100);
        loop {
            if cancelled() {
                let _ = signal::killpg(pid, Signal::SIGKILL);
                return reap(pid, 0).map(|_| None);
            }
            if streams.iter().all(|(source, _)| source.is_none()) {
                std::thread::sleep(pause);
                pause = (pause * 2).min(POLL);
            } else if read_some(&mut streams, POLL) {
                continue;
            }
            // Not the end of the streams decides, since a daemon that the program started may keep them open.
            if let Some((status, peak_memory)) = reap(pid, libc::WNOHANG)? {
                while read_some(&mut streams, Duration::ZERO) {}
                let [(_, stdout), (_, stderr)] = streams;
                return Ok(Some(Finished {
                    status,
                    stdout,
                    stderr,
                    peak_memory,
                }));
            }
        }
    }
}

/// Returns whether anything happened.
fn read_some(streams: &mut [(Option<File>, Vec<u8>); 2], patience: Duration) -> bool {
    let mut open: Vec<_> = streams
        .iter()
        .flat_map(|(source, _)| source)
        .map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN))
        .collect();
    let happened = poll(
        &mut open,
        PollTimeout::try_from(patience).unwrap_or(PollTimeout::ZERO),
    )
    .is_ok_and(|count| count > 0);
    let ready: Vec<bool> = open
        .iter()
        .map(|source| source.any() == Some(true))
        .collect();
    for ((source, bytes), _) in streams
        .iter_mut()
        .filter(|(source, _)| source.is_some())
        .zip(ready)
        .filter(|&(_, ready)| ready)
    {
        let mut buffer = [0; 16 << 10];
        match source.as_mut().map(|source| source.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => bytes.extend_from_slice(&buffer[..count]),
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            // A terminal's end is an error.
            _ => *source = None,
        }
    }
    happened
}

/// The status and the peak memory, which the standard library does not give.
fn reap(pid: Pid, flags: i32) -> io::Result<Option<(ExitStatus, u64)>> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (
            libc::wait4(pid.as_raw(), &mut status, flags, &mut usage),
            usage,
        )
    };
    match reaped {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        _ => Ok(Some((
            ExitStatus::from_raw(status),
            usage.ru_maxrss as u64 * 1024,
        ))),
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Compilers colour their messages, and fit them to the width, only on a terminal.
fn terminal(columns: u16) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = pty::posix_openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = nix::fcntl::open(
        pty::ptsname_r(&master)?.as_str(),
        flags,
        nix::sys::stat::Mode::empty(),
    )?;
    let mut settings = termios::tcgetattr(&slave)?;
    termios::cfmakeraw(&mut settings);
    termios::tcsetattr(&slave, termios::SetArg::TCSANOW, &settings)?;
    let size = pty::Winsize {
        ws_row: 24,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request reads a `winsize`, and `size` is one.
    unsafe {
        libc::ioctl(
            std::os::fd::AsRawFd::as_raw_fd(&slave),
            libc::TIOCSWINSZ,
            &size,
        )
    };
    Ok((master.into(), slave))
}
