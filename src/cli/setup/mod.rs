//! This module puts nvcache into a build, for `nvcache run` and `nvcache env`.
//!
//! `build_env` chooses the build's variables. They lead to mirrors of toolkits and to links for
//! compilers, which are kept in nvcache's own directory and reach nvcache through proxies.

pub mod build_directory;
pub mod build_env;
mod compiler_links;
pub mod env;
mod mirror;
mod own_directory;
mod proxy;
pub mod refresh;
pub mod run;
pub mod script_env;
