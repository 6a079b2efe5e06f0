//! This file says how long a transfer over the network may take.

use std::time::Duration;

const SLOWEST_BYTES_PER_SECOND: f64 = 2e6;
const LONGEST_TRANSFER: Duration = Duration::from_secs(600);
/// Uploads run side by side, on a line that is often much slower in their direction.
#[cfg(feature = "cli")]
pub const BACKGROUND_SLOWDOWN: u32 = 32;

/// The time that a transfer gets on top of the service's timeout.
pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND).min(LONGEST_TRANSFER)
}
