//! This module has the file operations that stay safe when several processes and users share a
//! directory, when one of them is stopped, and when the directory is deleted during a build.

mod backlog;
mod create;
mod locks;
#[cfg(feature = "cli")]
mod replace;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;

pub use backlog::Backlog;
pub use create::*;
pub use locks::*;
#[cfg(feature = "cli")]
pub use replace::replace;

/// The clocks of machines that share a directory may differ by this much.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

/// Lists a directory. One that is missing or cannot be read counts as empty.
pub fn children(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let listing = fs::read_dir(directory).into_iter().flatten();
    listing.filter_map(Result::ok)
}

/// Returns the time since a file was modified, unless it is missing or its time is in the future.
pub fn age(path: &Path) -> Option<Duration> {
    let modified = path.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// Sets a file's times to now. Anyone who may write the file can do that, whereas only its owner
/// can set them to a given time.
pub fn touch(file: &File) {
    let _ = futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW);
}

/// Returns the time by which to rank a file. A time in the future comes from a wrong clock, and
/// any use since then would have replaced it, so such a file ranks as the oldest.
pub fn recency(modified: SystemTime, now: SystemTime) -> SystemTime {
    if modified > now + CLOCK_SKEW {
        SystemTime::UNIX_EPOCH
    } else {
        modified
    }
}
