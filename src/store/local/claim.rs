//! A claim tells other threads and processes that a long job is being done, such as a compile or an
//! eviction, so that they do not do it too.
//!
//! A job may take minutes, so time alone does not show that its process has been stopped. The
//! holder of a claim therefore keeps touching a file, and others respect the claim only while it
//! does. Two holders at once cost only duplicate work.

use std::fs::{self, OpenOptions};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use super::disk::Disk;
use crate::base::digest::Digest;
use crate::base::files::{self, KeyLock};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// A heartbeat shows for this long that its process is running.
const HEARTBEAT_LIFE: Duration = Duration::from_millis(500);
/// A new holder has this long to give its first heartbeat.
const GRACE: Duration = Duration::from_millis(200);

pub struct Claim {
    /// The time of the first heartbeat, by the file system's clock and by this process's.
    taken: (SystemTime, Instant),
    stop_heartbeat: Sender<()>,
    heartbeat: Option<JoinHandle<()>>,
    /// A claim that was taken over from a stopped holder has no lock.
    _lock: Option<KeyLock>,
}

impl Claim {
    /// Claims `job` for `key`, once no running process holds that claim. Returns `None` if one
    /// still does after `longest_wait`. `job` is the name of the lock's file.
    pub fn take(disk: &Disk, job: &str, key: Digest, longest_wait: Duration) -> Option<Self> {
        let pulse = disk.staging().join(format!("{job}-{key}"));
        let started = Instant::now();
        let mut last_seen_alive = started;
        let mut has_given_up = false;
        let should_wait = || {
            if has_heartbeat(&pulse) {
                last_seen_alive = Instant::now();
                has_given_up = started.elapsed() >= longest_wait;
            }
            !has_given_up && last_seen_alive.elapsed() < GRACE
        };
        let lock = KeyLock::take(&disk.root.join(job), key, should_wait);
        if has_given_up {
            return None;
        }

        let first_beat = beat(&pulse).unwrap_or_else(SystemTime::now);
        let (stop_heartbeat, stop) = mpsc::channel();
        let keep_beating = move || {
            while stop.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                beat(&pulse);
            }
            let _ = fs::remove_file(pulse);
        };
        Some(Self {
            taken: (first_beat, Instant::now()),
            stop_heartbeat,
            heartbeat: thread::Builder::new().spawn(keep_beating).ok(),
            _lock: lock,
        })
    }

    /// Returns the time by the clock that dates the store's files, which may be a file server's.
    pub fn file_system_time(&self) -> SystemTime {
        let (time, instant) = self.taken;
        time + instant.elapsed()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.stop_heartbeat.send(());
        if let Some(heartbeat) = self.heartbeat.take() {
            let _ = heartbeat.join();
        }
    }
}

/// Touches the file, and returns the time that the file system gave it.
fn beat(pulse: &Path) -> Option<SystemTime> {
    let file = files::open_or_create(pulse, OpenOptions::new().write(true)).ok()?;
    files::touch(&file);
    file.metadata().ok()?.modified().ok()
}

fn has_heartbeat(pulse: &Path) -> bool {
    let now = SystemTime::now();
    let last_beat = pulse.metadata().and_then(|file| file.modified());
    last_beat.is_ok_and(|time| files::recency(time, now) + HEARTBEAT_LIFE > now)
}
