//! This file locks files. The holder of a lock may have been stopped, so every wait has a limit.
//!
//! On a file system without locks every attempt succeeds. A race there costs at worst a miss, or
//! some accuracy of the size and the statistics.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::create::open_or_create;
use crate::base::digest::Digest;

/// How long to wait for a lock that the caller cannot do without.
const LONG_WAIT: Duration = Duration::from_secs(3);
/// Locks are normally held for microseconds, so this wait outlasts a holder that is running.
const BRIEF_WAIT: Duration = Duration::from_millis(1);
/// The pause between two attempts to lock starts at this length, and doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// An open file that stays locked until this is dropped.
pub struct Locked(pub File);

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing the file is not enough. Another thread may have forked a child that has not run
        // its program yet, and that child's copy of the descriptor would keep the lock.
        let _ = self.0.unlock();
    }
}

/// Opens a file and locks it. The file and its directory are created if they are missing.
pub fn open_locked(path: &Path) -> io::Result<Locked> {
    let locked = lock_within(path, LONG_WAIT)?;
    locked.ok_or_else(|| io::Error::other(format!("{} stays locked", path.display())))
}

/// Like [`open_locked`], for a caller that need not wait. Returns `None` if the lock is held.
pub fn lock_if_free(path: &Path) -> io::Result<Option<Locked>> {
    lock_within(path, BRIEF_WAIT)
}

fn lock_within(path: &Path, limit: Duration) -> io::Result<Option<Locked>> {
    let file = open_or_create(path, OpenOptions::new().read(true).write(true))?;
    let started = Instant::now();
    let try_lock = || !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let is_locked = retry(try_lock, || started.elapsed() < limit);
    Ok(is_locked.then(|| Locked(file)))
}

/// Returns whether an attempt succeeded before `should_wait` said no.
pub(super) fn retry(attempt: impl Fn() -> bool, mut should_wait: impl FnMut() -> bool) -> bool {
    let mut pause = FIRST_PAUSE;
    while !attempt() {
        if !should_wait() {
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    true
}

/// The lock of one key, which excludes threads and processes alike until it is dropped.
///
/// All keys share one empty file, in which each key locks a byte of its own. The kernel releases
/// such a lock when its holder ends, even by a crash, so nothing is left to clean up.
pub struct KeyLock {
    file: File,
    offset: libc::off_t,
}

impl KeyLock {
    /// Returns `None` after a fault, or if the lock is still held when `should_wait` says no.
    pub fn take(path: &Path, key: Digest, should_wait: impl FnMut() -> bool) -> Option<Self> {
        let file = open_or_create(path, OpenOptions::new().write(true)).ok()?;
        // Offsets are signed, so only seven of the key's bytes are used.
        let mut offset: libc::off_t = 0;
        for &byte in &key.0[..7] {
            offset = (offset << 8) | libc::off_t::from(byte);
        }
        let lock = Self { file, offset };
        let try_lock = || !matches!(lock.set(libc::F_WRLCK), Err(Errno::EAGAIN | Errno::EACCES));
        retry(try_lock, should_wait).then_some(lock)
    }

    fn set(&self, kind: libc::c_int) -> nix::Result<libc::c_int> {
        let one_byte = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self.offset,
            l_len: 1,
            l_pid: 0,
        };
        // An OFD lock belongs to the open file and not to the process, so it excludes threads.
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&one_byte))
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        // A forked child may have a copy of the descriptor, as with `Locked`.
        let _ = self.set(libc::F_UNLCK);
    }
}

/// Whether this process holds a write lease on the file, and no other has come to wait for it.
pub fn is_write_lease_undisturbed(file: &File) -> bool {
    // SAFETY: The command takes no argument, and touches no memory.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) == libc::F_WRLCK }
}

/// Takes or gives up a lease. `kind` is `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
pub fn set_lease(file: &File, kind: libc::c_int) -> io::Result<()> {
    // The libc crate does not define this command for every target.
    const F_SETSIG: libc::c_int = 10;
    // The kernel announces a process that waits for the lease with SIGIO, which would kill this
    // one. SIGURG is ignored by default.
    for (command, value) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, kind)] {
        // SAFETY: These commands take a number, and touch no memory.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })?;
    }
    Ok(())
}
