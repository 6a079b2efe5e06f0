//! This file lets a program start before the content of one of its input files is known.
//!
//! We create the file and take a lease on it. The kernel then keeps the program waiting in `open`
//! until we have filled the file and given up the lease. A pipe would not do, because the front
//! ends ask for the size of the file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::libc;

use crate::base::files::{is_write_lease_undisturbed, set_lease};

pub struct LateFile {
    /// This is `None` once the file is filled.
    leased: Option<File>,
    /// The kernel breaks a lease once a program has waited for a while, and that would then read an
    /// empty file. This is well under that time.
    patience: Duration,
    /// No program was waiting yet at this moment.
    last_unwanted: Instant,
}

impl LateFile {
    /// Creates the file. This fails where there are no leases, as in some sandboxes.
    pub fn new(path: &Path) -> io::Result<Self> {
        let (patience, last_unwanted) = (lease_break_time()? / 2, Instant::now());
        let file = File::create_new(path)?;
        set_lease(&file, libc::F_WRLCK)?;
        Ok(Self {
            leased: Some(file),
            patience,
            last_unwanted,
        })
    }

    /// Fills the file if `content` has arrived, and checks the time either way.
    ///
    /// After an error the program may read an incomplete file, so the caller must kill it and
    /// discard its result.
    pub fn offer(&mut self, content: Option<&[u8]>) -> io::Result<()> {
        let Some(file) = &mut self.leased else {
            return Ok(());
        };
        let now = Instant::now();
        if is_write_lease_undisturbed(file) {
            self.last_unwanted = now;
        }
        if let Some(content) = content {
            file.write_all(content)?;
        }
        // This check follows the write, so passing it shows that the lease held throughout.
        if self.last_unwanted.elapsed() >= self.patience {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if content.is_some() {
            set_lease(file, libc::F_UNLCK)?;
            self.leased = None;
        }
        Ok(())
    }

    pub fn is_filled(&self) -> bool {
        self.leased.is_none()
    }
}

/// Returns how long the kernel lets a lease keep a reader waiting.
fn lease_break_time() -> io::Result<Duration> {
    let text = fs::read_to_string("/proc/sys/fs/lease-break-time")?;
    let seconds = text.trim().parse().map_err(io::Error::other)?;
    Ok(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn no_reader_gets_in_before_the_content_or_by_a_late_offer() {
        let directory = tempfile::tempdir().unwrap();
        let prompt = directory.path().join("prompt");
        let tardy = directory.path().join("tardy");
        let would_wait = |path| {
            let opened = File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(path);
            opened.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        let mut late = LateFile::new(&prompt).unwrap();
        late.offer(None).unwrap();
        assert!(would_wait(&prompt));
        late.offer(Some(b"abc")).unwrap();
        late.offer(Some(b"a second offer is ignored")).unwrap();
        assert_eq!(fs::read(&prompt).unwrap(), b"abc");

        let mut late = LateFile {
            patience: Duration::ZERO,
            ..LateFile::new(&tardy).unwrap()
        };
        assert!(late.offer(Some(b"abc")).is_err());
        assert!(!late.is_filled());
        assert!(would_wait(&tardy));
    }
}
