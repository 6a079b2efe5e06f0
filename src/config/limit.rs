//! This file defines the cache's size limit, and says when it is too doubtful to evict by.
//!
//! Eviction cannot be undone, while a cache that grows for a day can still be trimmed.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// A cache that is this many times the default limit was filled under some other limit.
const DEFAULT_EXCESS: u64 = 2;
/// A cache that is this many times a number without a unit shows that bytes were not meant.
const BARE_NUMBER_EXCESS: u64 = 1000;

/// The `max_size` setting in bytes, and how the user gave it.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Limit {
    WithUnit(u64),
    BareNumber(u64),
    Default(u64),
    /// The settings have a mistake, which may hide the limit.
    Unknown,
}

impl Limit {
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::WithUnit(bytes) | Self::BareNumber(bytes) | Self::Default(bytes) => Some(bytes),
            Self::Unknown => None,
        }
    }

    /// Returns the limit to hold a store of this size to, unless it is in doubt.
    pub fn to_enforce(self, store_size: u64) -> Option<u64> {
        self.bytes().filter(|_| self.doubt(store_size).is_none())
    }

    /// Returns a message for the user if the store's size shows that this is not the limit meant.
    pub fn doubt(self, store_size: u64) -> Option<String> {
        let problem = match self {
            Self::Default(bytes) if store_size / DEFAULT_EXCESS > bytes => {
                format!("is not set, and its default is {}", si(bytes))
            }
            Self::BareNumber(bytes) if store_size / BARE_NUMBER_EXCESS > bytes => {
                format!("has no unit, so it means {bytes} bytes")
            }
            _ => return None,
        };
        Some(format!(
            "the cache holds {}, but max_size {problem}; nothing is evicted until max_size or \
             NVCACHE_MAX_SIZE gives a size such as 50G",
            si(store_size)
        ))
    }

    /// Returns one part in `parts` of the limit, but no less than `least` and no more than `most`.
    pub fn share(self, parts: u64, least: u64, most: u64) -> u64 {
        let share = self.bytes().map_or(most, |bytes| bytes / parts);
        share.clamp(least, most)
    }
}

fn si(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
