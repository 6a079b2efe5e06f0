//! This module holds all that is known of gcc and clang. `direct/` is the driver for a call that the build
//! makes to one of them. nvcc's driver builds on the other parts, for the stages that run them.

pub mod compile;
pub mod compiler;
mod depfile;
mod direct;
mod flag_table;
pub mod flags;
mod hidden_inputs;
pub mod identify;
pub mod preprocess;
pub mod source;
pub mod tools;
pub mod true_paths;

pub use direct::Gcc;
