//! This module holds the network code that the remote cache and the remote executor share.

pub mod breaker;
mod failure;
pub mod reapi;
mod request;
mod runtime;
pub mod service;

pub use failure::{Failure, system_cause};
pub use request::Request;
pub use runtime::RUNTIME;
