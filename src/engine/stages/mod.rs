//! One file for each tool. Each turns a stage of the plan and its inputs into an action, and runs
//! nothing.

mod context;
pub mod depfile;
pub mod fatbinary;
pub mod front_end;
pub mod host;
pub mod module_id;
pub mod nvlink;
pub mod preprocess;
pub mod probe;
pub mod ptxas;

#[cfg(test)]
mod key_tests;

pub use context::Context;
