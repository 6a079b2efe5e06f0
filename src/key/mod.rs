//! This module decides when two calls are equal: what enters a key, what is left out, and why.

pub mod bases;
pub mod call;
mod cpu;
pub mod env;
pub mod paths;
pub mod roots;
mod tops;
