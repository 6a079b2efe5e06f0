//! This file catches the signals that ask the server to end, so that it can clean up first.

use std::io;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use nix::libc;
use nix::sys::signal::{self, SigHandler, Signal};
use tokio::net::UnixStream;

/// A server that is deadlocked cannot clean up. An alarm kills it after this many seconds.
const GRACE_SECONDS: u32 = 10;

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
/// The handler writes a byte to this socket, which wakes the runtime.
static WAKER: AtomicI32 = AtomicI32::new(-1);

/// Returns a socket that becomes readable when one of the signals arrives.
pub fn catch_signals() -> io::Result<UnixStream> {
    let (wakeups, waker) = UnixStream::pair()?;
    WAKER.store(waker.into_std()?.into_raw_fd(), Relaxed);
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        // SAFETY: The handler only uses atomics and makes system calls.
        unsafe { signal::signal(signal, SigHandler::Handler(request)) }?;
    }
    Ok(wakeups)
}

/// Once this is true, every call counts as cancelled.
pub fn is_requested() -> bool {
    IS_REQUESTED.load(Relaxed)
}

extern "C" fn request(_signal: i32) {
    if !IS_REQUESTED.swap(true, Relaxed) {
        nix::unistd::alarm::set(GRACE_SECONDS);
        // SAFETY: The socket is never closed, and the buffer holds the one byte.
        unsafe { libc::write(WAKER.load(Relaxed), b"!".as_ptr().cast(), 1) };
    }
}
