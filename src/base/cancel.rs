//! This file defines how work learns that it is no longer wanted.

use std::time::Duration;

/// A function that returns whether the work is no longer wanted.
pub type Cancelled<'a> = &'a (dyn Fn() -> bool + Sync);

/// Code that waits asks `Cancelled` at least this often.
pub const POLL: Duration = Duration::from_millis(25);
