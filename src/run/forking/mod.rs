//! This module runs an action as a fork of a kept process, which is in the state that a plain run would
//! have reached there.
//!
//! `attempt` prepares the action, with the help of `command`, and `job` runs it. A run that is in any
//! doubt is thrown away, and the action then runs in the usual way.

mod attempt;
mod command;
mod job;

pub use attempt::Attempt;
pub use job::Job;
