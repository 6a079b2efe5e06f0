//! When two runs are equal: what enters a key, and what is left out and why.

pub mod bases;
pub mod call;
pub mod env;
