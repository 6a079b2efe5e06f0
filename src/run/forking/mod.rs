//! This module runs an action as a fork of a kept process, which is in the state that a plain run would
//! have reached there.
//!
//! `attempt` prepares the action, with the help of `command`, and `job` runs it. `result` throws a run
//! away if it is in any doubt. The action is then forked in a more cautious way, or runs in the usual one.

mod attempt;
mod command;
mod job;
pub mod result;

pub use attempt::Attempt;
pub use job::Job;
