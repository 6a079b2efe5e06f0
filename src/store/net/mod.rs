//! This module holds the network code that the remote cache and the executor share.

pub mod breaker;
mod channel;
mod exchange;
mod failure;
pub mod reapi;
pub mod service;

pub use exchange::{Exchange, RUNTIME, transfer_time};
pub use failure::{NetFailure, system_cause};
