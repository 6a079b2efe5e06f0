//! This file is the server's handle on one kept process.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, setpgid};

use super::protocol;
use crate::base::digest::Digest;
use crate::base::os::{as_bytes, lock};
use crate::base::watchdog;
use crate::cpp::outline::Border;

/// A process answers within milliseconds, unless it has been stopped or swapped out.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The kernel ends a process with this score first when it runs out of memory.
const FIRST_TO_BE_KILLED: &str = "1000";

/// How far a process has come.
pub struct Parsed {
    pub stop: Border,
    /// The CPU time of parsing the text up to the stop.
    pub cpu_millis: u64,
    /// A digest of the other inputs that the process may have read. `None` if it can have read none.
    pub inputs: Option<Digest>,
    /// What it has printed on its two streams, which counts as printed by each fork.
    pub printed: [Vec<u8>; 2],
}

/// Dropping this ends the process.
pub struct Kept {
    pub parsed: Parsed,
    pid: Pid,
    socket: Mutex<UnixStream>,
}

impl Kept {
    /// Tells the process at the other end of the socket to leave a copy, and takes that over.
    pub fn adopt(mut socket: UnixStream, parsed: Parsed) -> io::Result<Self> {
        protocol::write_number(&mut socket, 1)?;
        let pid = take_over_announced(&mut socket)?;
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), FIRST_TO_BE_KILLED);
        Ok(Self {
            parsed,
            pid,
            socket: Mutex::new(socket),
        })
    }

    /// Starts a process that carries out the order in `directory`. The caller must collect it. After an
    /// error this process is of no more use.
    pub fn fork(&self, directory: &Path) -> io::Result<Pid> {
        let socket = &mut *lock(&self.socket);
        let sent = protocol::write_bytes(socket, as_bytes(directory));
        let pid = sent.and_then(|()| take_over_announced(socket));
        // A late answer must not be taken for that to the next order.
        let pid = pid.inspect_err(|_| drop(socket.shutdown(std::net::Shutdown::Both)))?;
        if let Ok(usual_score) = fs::read("/proc/self/oom_score_adj") {
            let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), usual_score);
        }
        Ok(pid)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // The id is still this process's, since nothing else collects it.
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

/// Waits for a new child to give its id. It gets a process group of its own, so that cancelling a run
/// ends no other process.
fn take_over_announced(socket: &mut UnixStream) -> io::Result<Pid> {
    let _waiting = watchdog::excuse(LONGEST_SILENCE);
    let id = i32::try_from(protocol::read_number(socket)?).ok();
    let pid = Pid::from_raw(id.filter(|&id| id > 0).ok_or(io::ErrorKind::InvalidData)?);
    // This fails for any process that is not a child of the server.
    setpgid(pid, pid)?;
    Ok(pid)
}
