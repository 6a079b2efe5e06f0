//! A file that a program is given before its content is known. A lease keeps the program waiting in `open`.
//!
//! A pipe would not do: the front ends ask for the file's size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;

const F_SETSIG: i32 = 10;

pub struct LateFile {
    /// Until it is filled.
    leased: Option<File>,
    /// Well before the kernel would break the lease, and let the program read an empty file.
    deadline: Instant,
}

impl LateFile {
    /// Fails where there are no leases, as in some sandboxes.
    pub fn new(path: &Path) -> io::Result<Self> {
        let seconds = fs::read_to_string("/proc/sys/fs/lease-break-time")?
            .trim()
            .parse()
            .map_err(io::Error::other)?;
        let (deadline, file) = (
            Instant::now() + Duration::from_secs(seconds) / 2,
            File::create_new(path)?,
        );
        // The usual notice of a waiting reader would end this process. This one is ignored.
        control(&file, F_SETSIG, libc::SIGURG)?;
        control(&file, libc::F_SETLEASE, libc::F_WRLCK)?;
        Ok(Self {
            leased: Some(file),
            deadline,
        })
    }

    /// Fills the file, if the content has come. After an error the program must be ended, and not believed.
    pub fn offer(&mut self, content: Option<&[u8]>) -> io::Result<()> {
        let Some(file) = &mut self.leased else {
            return Ok(());
        };
        content.map_or(Ok(()), |content| file.write_all(content))?;
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if content.is_some() {
            control(file, libc::F_SETLEASE, libc::F_UNLCK)?;
            self.leased = None;
        }
        Ok(())
    }

    pub fn is_filled(&self) -> bool {
        self.leased.is_none()
    }
}

fn control(file: &File, command: i32, value: i32) -> io::Result<()> {
    // SAFETY: these commands take a number, and touch no memory.
    Ok(Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) }).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn no_reader_gets_in_before_the_content_or_by_a_late_offer() {
        let directory = tempfile::tempdir().unwrap();
        let [prompt, tardy] = ["prompt", "tardy"].map(|name| directory.path().join(name));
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
        (0..2).for_each(|_| late.offer(Some(b"abc")).unwrap());
        assert_eq!(fs::read(&prompt).unwrap(), b"abc");

        let mut late = LateFile {
            deadline: Instant::now(),
            ..LateFile::new(&tardy).unwrap()
        };
        assert!(late.offer(Some(b"abc")).is_err() && !late.is_filled() && would_wait(&tardy));
    }
}
