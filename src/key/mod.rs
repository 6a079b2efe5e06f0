//! The key of a call.

pub mod call;
mod cpu;
