//! This module runs programs, here or on a cluster, and decides when they may start. It knows
//! nothing of caching.

pub mod caller;
mod capture;
pub mod exhaustion;
pub mod in_flight;
pub mod jobserver;
pub mod late_file;
pub mod libraries;
mod machine;
pub mod process;
pub mod remote;
pub mod slots;
pub mod start;

use std::time::Duration;

/// A function that returns whether the work is no longer wanted.
pub type Cancelled<'a> = &'a (dyn Fn() -> bool + Sync);

/// Code that waits asks `Cancelled` at least this often.
pub const POLL: Duration = Duration::from_millis(25);
