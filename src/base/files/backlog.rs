//! A backlog holds the changes to a total that could not be made because its file was locked.
//!
//! A process that finds the lock held appends the change here, as a line of JSON, and goes on. Readers add
//! the backlog to the total, and the next holder of the lock moves it there.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::create::open_or_create;
use super::locks::{Locked, retry};

/// A lock can stay held for days, so the backlog needs a limit.
const MAX_BYTES: u64 = 16 << 20;
/// A writer waits this long for a backlog that is being emptied.
const PATIENCE: Duration = Duration::from_millis(20);

pub struct Backlog(pub PathBuf);

impl Backlog {
    pub fn add(&self, change: &impl Serialize) -> io::Result<()> {
        // The newline comes first, so that a line which a full disk cut short spoils no other.
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, change)?;

        let file = open_or_create(&self.0, OpenOptions::new().read(true).append(true))?;
        // Writers share the lock, which only keeps `take` from cutting off a line that is new.
        let started = Instant::now();
        let try_lock = || !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        retry(try_lock, || started.elapsed() < PATIENCE);
        let mut file = Locked(file);
        if file.metadata()?.len() > MAX_BYTES {
            return Err(io::Error::other(format!("{} is full", self.0.display())));
        }
        file.0.write_all(&line)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Vec<T> {
        parse(&fs::read(&self.0).unwrap_or_default())
    }

    /// Empties the backlog and returns its changes. While it is being written this returns none,
    /// and leaves them for next time.
    pub fn take<T: DeserializeOwned>(&self) -> Vec<T> {
        parse(&self.take_lines().unwrap_or_default())
    }

    fn take_lines(&self) -> io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        if self.0.metadata()?.len() > 0 {
            let file = OpenOptions::new().read(true).write(true).open(&self.0)?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Ok(lines);
            }
            let mut file = Locked(file);
            file.0.read_to_end(&mut lines)?;
            file.set_len(0)?;
        }
        Ok(lines)
    }
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Vec<T> {
    let changes = text.lines().map(serde_json::from_slice);
    changes.filter_map(Result::ok).collect()
}
