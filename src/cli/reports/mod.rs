//! This module shows what the cache has done, and what it is doing now.

pub mod explain;
pub mod periods;
pub mod show_stats;
pub mod stand_in;
pub mod summary;
pub mod top;
pub mod trace;
