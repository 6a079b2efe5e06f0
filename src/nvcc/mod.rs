//! This module knows what nvcc and its tools mean: their command lines, the dry run, and the files
//! that they write. Everything here is a pure function of bytes, so its tests need no toolkit.

mod defaults;
pub mod depfile;
pub mod device_source;
pub mod dryrun;
pub mod edit;
pub mod fatbin;
pub mod file_macro;
pub mod host_names;
pub mod host_plan;
pub mod host_source;
pub mod invocation;
pub mod line_table;
pub mod module_id;
mod options;
pub mod order;
pub mod plan;
#[cfg(test)]
mod plan_tests;
pub mod position_builtins;
pub mod positions;
pub mod probe_text;
pub mod ptxas;
mod stage;
pub mod swap_id;
mod tokens;
pub mod whole;
