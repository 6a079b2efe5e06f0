//! What nvcc and its tools mean. Everything here is a pure function of bytes.

pub mod bypass;
pub mod depfile;
pub mod dryrun;
pub mod fatbin;
pub mod host_flags;
pub mod invocation;
pub mod markers;
pub mod module_id;
pub mod plan;
pub mod positions;
pub mod probe;
pub mod ptxas;
pub mod text;
pub mod words;
