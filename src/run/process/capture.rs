//! This file collects what a running program prints, through pipes or a pseudo-terminal.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::fcntl::{self, OFlag};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty;
use nix::sys::stat::Mode;
use nix::sys::termios;
use rustix::termios::{Winsize, tcsetwinsize};

/// Our end of one of a program's output streams.
pub struct Capture {
    /// This is `None` once the stream has ended.
    source: Option<File>,
    pub bytes: Vec<u8>,
}

impl Capture {
    /// Returns a capture, and the pipe that the program is to write to.
    fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = io::pipe()?;
        Ok((Self::of(ours.into()), theirs.into()))
    }

    /// Returns a capture, and the terminal that the program is to write to. Compilers colour their
    /// messages and fit them to the width only on a terminal.
    fn terminal(columns: u16) -> io::Result<(Self, OwnedFd)> {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let ours = pty::posix_openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = fcntl::open(pty::ptsname_r(&ours)?.as_str(), flags, Mode::empty())?;

        // A raw terminal does not add a carriage return to each line.
        let mut settings = termios::tcgetattr(&theirs)?;
        termios::cfmakeraw(&mut settings);
        termios::tcsetattr(&theirs, termios::SetArg::TCSANOW, &settings)?;

        let size = Winsize {
            ws_row: 24,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&theirs, size)?;
        Ok((Self::of(ours.into()), theirs))
    }

    fn of(source: OwnedFd) -> Self {
        Self {
            source: Some(source.into()),
            bytes: Vec::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.source.is_none()
    }

    fn read_once(&mut self) {
        let Some(source) = &mut self.source else {
            return;
        };
        let mut buffer = [0; 16 << 10];
        match source.read(&mut buffer) {
            Ok(count @ 1..) => self.bytes.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // A pipe ends with an empty read, and a terminal with an error.
            Ok(0) | Err(_) => self.source = None,
        }
    }
}

/// Returns the captures of a program's standard output and standard error, and the program's ends of
/// both. `terminal` is the width of the terminal that its errors are to go to.
pub fn streams(terminal: Option<u16>) -> io::Result<([Capture; 2], [OwnedFd; 2])> {
    let (stdout, their_stdout) = Capture::pipe()?;
    let (stderr, their_stderr) = match terminal {
        Some(columns) => Capture::terminal(columns)?,
        None => Capture::pipe()?,
    };
    Ok(([stdout, stderr], [their_stdout, their_stderr]))
}

/// Waits up to `timeout` until a stream has bytes or ends, and reads once from each such stream.
/// Returns whether there was one.
pub fn read_ready(captures: &mut [Capture], timeout: Duration) -> bool {
    let mut polled: Vec<PollFd> = captures
        .iter()
        .filter_map(|capture| capture.source.as_ref())
        .map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN))
        .collect();
    let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::ZERO);
    let ready_count = poll(&mut polled, timeout).unwrap_or(0);
    let readiness: Vec<bool> = polled.iter().map(|one| one.any() == Some(true)).collect();

    let open = captures.iter_mut().filter(|capture| !capture.has_ended());
    for (capture, is_ready) in open.zip(readiness) {
        if is_ready {
            capture.read_once();
        }
    }
    ready_count > 0
}
