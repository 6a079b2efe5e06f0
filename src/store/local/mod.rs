//! This module is the local store: the files in the cache directory, and their size limit.

#[cfg(feature = "cli")]
mod check;
mod claim;
mod disk;
mod eviction;
mod ledger;
mod precompiled;
mod sweeps;
mod upkeep;

pub use claim::Claim;
pub use disk::{Disk, Reading};
pub use upkeep::Upkeep;
#[cfg(feature = "cli")]
pub use {disk::JUST_USED, eviction::Evictions, precompiled::Precompiled, upkeep::UPKEEP_FLAG};
