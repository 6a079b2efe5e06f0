//! Running things, here or on a cluster. Knows nothing of caching.

pub mod caller;
pub mod in_flight;
mod jobserver;
pub mod late_file;
pub mod libraries;
mod machine;
pub mod process;
pub mod remote;
pub mod slots;

use std::time::Duration;

/// Says whether the work is no longer wanted. Every wait asks it at least once per `POLL`.
pub type Cancelled<'a> = &'a (dyn Fn() -> bool + Sync);

pub const POLL: Duration = Duration::from_millis(25);
