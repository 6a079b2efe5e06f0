//! This file says when an object of a remote cache is written again.
//!
//! Services count an object's expiry from its write, so reading does not keep it. An object that is in
//! use is renewed once it has a certain age, which bounds the cost however many machines use it.

use std::time::{Duration, SystemTime};

pub const RENEWAL_AGE: Duration = Duration::from_secs(3 * 86_400);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Age {
    Fresh,
    /// The object is to be renewed, or only another request can tell.
    Due,
}

impl Age {
    /// A service that gives no time is taken to keep its objects by their use.
    pub fn of(written: Option<SystemTime>) -> Self {
        match written.and_then(|time| time.elapsed().ok()) {
            Some(age) if age > RENEWAL_AGE => Self::Due,
            _ => Self::Fresh,
        }
    }
}

/// What became of the attempt to keep something in the remote cache. The worst comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Fresh,
    Renewed,
    Missing,
}
