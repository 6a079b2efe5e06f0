//! This file measures how long a bypassed call takes.
//!
//! The shim becomes the compiler, so it cannot report that itself. Waiting for a child instead would
//! change how signals reach the compiler. So the server watches for the end of the shim's process.

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use nix::unistd::Pid;
use rustix::process::{self, PidfdFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::report::stats;

/// Call this before the shim has its answer. Later, its process id may belong to another process.
pub fn start(cache_dir: PathBuf, caller: Pid, reason: &'static str) -> io::Result<()> {
    let caller = process::Pid::from_raw(caller.as_raw()).ok_or(io::ErrorKind::NotFound)?;
    let process = process::pidfd_open(caller, PidfdFlags::empty())?;
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    let process = unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }?;
    let started = Instant::now();
    tokio::spawn(async move {
        if process.readable().await.is_ok() {
            let time = started.elapsed();
            // The disk may be slow, and this thread serves every connection.
            tokio::task::spawn_blocking(move || stats::count_bypass_time(&cache_dir, reason, time));
        }
    });
    Ok(())
}
