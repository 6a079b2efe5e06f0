//! This module runs programs on this machine, and decides when they may start.

pub mod caller;
pub mod capture;
pub mod child;
mod exhaustion;
pub mod jobserver;
pub mod late_file;
pub mod memory;
pub mod slots;
pub mod start;
