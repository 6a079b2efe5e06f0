//! A claim tells other threads and processes that a key is being compiled, so that they wait for
//! the result.
//!
//! A compile may take minutes, so time alone does not show that its process has been stopped. The
//! holder of a claim therefore keeps touching a file, and others wait only while it does.

use std::fs::{self, OpenOptions};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crate::base::digest::Digest;
use crate::base::files::{self, KeyLock};

/// Another caller that compiles the same thing for longer than this is assumed to be stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// A heartbeat shows for this long that its process is running.
const HEARTBEAT_LIFE: Duration = Duration::from_millis(500);
/// A new holder has this long to give its first heartbeat.
const GRACE: Duration = Duration::from_millis(200);

pub struct Claim {
    stop_heartbeat: Sender<()>,
    heartbeat: Option<JoinHandle<()>>,
    _lock: KeyLock,
}

impl Claim {
    /// Waits until nobody else is compiling `key`. Returns `None` after a fault, or if the holder
    /// is stopped or stuck. The caller then goes on without a claim.
    pub fn take(cache_dir: &Path, key: Digest) -> Option<Self> {
        let pulse = cache_dir.join(format!("v1/tmp/compiling-{key}"));
        let started = Instant::now();
        let mut last_seen_alive = started;
        let should_wait = || {
            if has_heartbeat(&pulse) {
                last_seen_alive = Instant::now();
            }
            last_seen_alive.elapsed() < GRACE && started.elapsed() < LONGEST_WAIT
        };
        let lock = KeyLock::take(&cache_dir.join("v1/compiling"), key, should_wait)?;

        beat(&pulse);
        let (stop_heartbeat, stop) = mpsc::channel();
        let keep_beating = move || {
            while stop.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                beat(&pulse);
            }
            let _ = fs::remove_file(pulse);
        };
        Some(Self {
            stop_heartbeat,
            heartbeat: thread::Builder::new().spawn(keep_beating).ok(),
            _lock: lock,
        })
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

fn beat(pulse: &Path) {
    if let Ok(file) = files::open_or_create(pulse, OpenOptions::new().write(true)) {
        files::touch(&file);
    }
}

fn has_heartbeat(pulse: &Path) -> bool {
    let now = SystemTime::now();
    let last_beat = pulse.metadata().and_then(|file| file.modified());
    last_beat.is_ok_and(|time| files::recency(time, now) + HEARTBEAT_LIFE > now)
}
