//! What nvcc and its tools mean. Everything here is a pure function of bytes.

pub mod depfile;
pub mod dryrun;
pub mod fatbin;
pub mod invocation;
pub mod module_id;
pub mod plan;
pub mod positions;
pub mod ptxas;
