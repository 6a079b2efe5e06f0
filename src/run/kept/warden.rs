//! The warden is a thread that starts the processes which may be kept, and ends kept ones when memory
//! runs short.
//!
//! A child is killed when the thread that started it ends, and so is every fork of it. The warden lives
//! as long as the server does, whereas the thread of a stage ends with its call.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};

use super::shelf::Shelf;
use crate::base::os::lock;
use crate::base::procfs::path_for_others;
use crate::run::process::memory::spare_memory;
use crate::run::process::start::Start;

/// This is empty on a system that the tools do not exist for.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

type Request = (Start, [OwnedFd; 2], Sender<io::Result<Pid>>);

pub struct Warden {
    requests: Sender<Request>,
    /// A file in memory can be loaded even where the disks are mounted `noexec`.
    library: File,
}

impl Warden {
    pub fn start(shelf: Arc<Mutex<Shelf>>) -> io::Result<Self> {
        if LIBRARY.is_empty() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut library = File::from(memfd_create("nvcache-preload", MemfdFlags::CLOEXEC)?);
        library.write_all(LIBRARY)?;
        let (requests, received) = mpsc::channel();
        let builder = thread::Builder::new().name("nvcache warden".into());
        builder.spawn(move || serve(&received, &shelf))?;
        Ok(Self { requests, library })
    }

    /// Starts a program with the library preloaded.
    pub fn spawn(&self, mut start: Start, streams: [OwnedFd; 2]) -> io::Result<Pid> {
        start.env.set("LD_PRELOAD", path_for_others(&self.library));
        let (reply, answer) = mpsc::channel();
        let sent = self.requests.send((start, streams, reply));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        answer.recv().map_err(io::Error::other)?
    }
}

fn serve(requests: &Receiver<Request>, shelf: &Mutex<Shelf>) {
    loop {
        match requests.recv_timeout(CHECK_INTERVAL) {
            Ok((start, [stdout, stderr], reply)) => drop(reply.send(start.spawn(stdout, stderr))),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        while lock(shelf).bytes() > 0 && spare_memory().is_none() {
            let oldest = lock(shelf).remove_oldest();
            tracing::debug!("memory is short, so a kept process is ended");
            drop(oldest);
        }
    }
}
