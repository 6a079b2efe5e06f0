//! This file counts what eviction has removed since the last `--zero-stats`.
//!
//! Only the process whose turn it is to evict adds to the count, so the file needs no lock.

use std::fs;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::base::files;

const FILE: &str = "evictions.json";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evictions {
    pub files: u64,
    pub bytes: u64,
    /// The latest time at which any of those files had been used, in microseconds since 1970.
    pub latest_use: u64,
}

impl Evictions {
    pub(super) fn count(&mut self, bytes: u64, last_used: SystemTime) {
        let since_1970 = last_used.duration_since(SystemTime::UNIX_EPOCH);
        self.files += 1;
        self.bytes += bytes;
        self.latest_use = (self.latest_use).max(since_1970.unwrap_or_default().as_micros() as u64);
    }
}

impl Disk {
    /// A missing or damaged file counts as no evictions.
    pub fn evictions(&self) -> Evictions {
        let json = fs::read(self.root.join(FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    /// The count is only advice, so a fault is ignored.
    pub(super) fn add_evictions(&self, more: Evictions) {
        let earlier = self.evictions();
        let total = Evictions {
            files: earlier.files + more.files,
            bytes: earlier.bytes + more.bytes,
            latest_use: earlier.latest_use.max(more.latest_use),
        };
        let json = serde_json::to_vec(&total).unwrap_or_default();
        let _ = files::write_atomically(&self.root.join(FILE), &self.root.join("tmp"), &json);
    }

    pub fn forget_evictions(&self) {
        let _ = fs::remove_file(self.root.join(FILE));
    }
}
