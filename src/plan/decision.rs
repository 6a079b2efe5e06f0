//! This file defines what a shortcut answers.

use crate::config::shortcuts::{Shortcut, Switches};

#[derive(PartialEq, Debug)]
pub enum Decision<T = ()> {
    Taken(T),
    /// With the reason in a user's words, for `explain` and the log.
    Refused(String),
}

impl<T> Decision<T> {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(reason.into())
    }

    #[cfg(test)]
    pub fn taken(self) -> Option<T> {
        match self {
            Self::Taken(value) => Some(value),
            Self::Refused(_) => None,
        }
    }

    /// Asks `decide`, unless the user has turned the shortcut off.
    pub fn if_on(shortcut: Shortcut, switches: Switches, decide: impl FnOnce() -> Self) -> Self {
        if switches.is_on(shortcut) {
            decide()
        } else {
            Self::refused("NVCACHE_SHORTCUTS turns it off")
        }
    }
}

impl Decision {
    /// Taken unless there is an obstacle.
    pub fn unless(obstacle: Option<impl Into<String>>) -> Self {
        obstacle.map_or(Self::Taken(()), Self::refused)
    }
}
