//! This file tells whether a file changed before a moment, even on a file system with its own clock.
//!
//! A file server stamps files by its own clock. If that is behind this machine's, an edit during a
//! compile looks older than the compile. But no file has changed in the server's future, so each
//! stamp shows how far the server's clock has come at least.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::listing;
use super::stamp::Stamp;
use crate::base::os::lock;

/// For each device, how far its clock can be behind this machine's, at most.
#[derive(Default)]
pub struct Clocks(Mutex<HashMap<u64, Duration>>);

impl Clocks {
    /// Whether the last change of the file at `path` was so long before `moment` that any later one
    /// gives another stamp.
    pub fn is_settled(&self, path: &Path, stamp: Stamp, moment: SystemTime) -> bool {
        let earliest = moment.checked_sub(self.greatest_lag(path, stamp));
        earliest.is_some_and(|earliest| stamp.settled_by(earliest))
    }

    /// Learns from a file that is likely to have changed lately, such as the build directory.
    pub fn learn_from(&self, path: &Path) {
        if let Some(stamp) = Stamp::of(path) {
            self.greatest_lag(path, stamp);
        }
    }

    fn greatest_lag(&self, path: &Path, stamp: Stamp) -> Duration {
        let (device, _) = stamp.identity();
        let known = lock(&self.0).get(&device).copied();
        // A link is on the file system of its directory, wherever it leads.
        let on_device = path.parent().filter(|_| stamp.is_link()).unwrap_or(path);
        let lag = match known {
            Some(Duration::ZERO) => return Duration::ZERO,
            None if listing::has_reliable_times(on_device) => Duration::ZERO,
            _ => stamp.changed().elapsed().unwrap_or_default(),
        };
        let mut lags = lock(&self.0);
        let least = lags.entry(device).or_insert(lag);
        *least = lag.min(*least);
        *least
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::stat;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// `/proc` is none of the local file systems, and so stands for a server.
    const ON_SERVER: &str = "/proc";

    fn changed_at(time: SystemTime) -> Stamp {
        let mut found = stat::stat(ON_SERVER).unwrap();
        found.st_ctime = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap()
            .as_secs() as _;
        found.st_ctime_nsec = 1;
        found.into()
    }

    #[test]
    fn an_edit_by_a_clock_that_is_behind_is_not_taken_for_an_old_one() {
        let (clocks, path) = (Clocks::default(), Path::new(ON_SERVER));
        let start = SystemTime::now();
        let edited_meanwhile = changed_at(start - HOUR);
        assert!(!clocks.is_settled(path, edited_meanwhile, start));
        // That edit shows that the server's clock was past an older file's time at the start.
        assert!(clocks.is_settled(path, changed_at(start - 2 * HOUR), start));
        assert!(clocks.is_settled(path, edited_meanwhile, start + HOUR));
    }
}
