//! This layer runs programs, here or on a cluster. It knows nothing of caching.

pub mod executor;
pub mod process;
