//! A disk cache for kernels that are compiled at run time, with NVRTC, OpenCL or anything else.
//!
//! This is the store of the `nvcache` compiler cache. Depend on it with `default-features = false` to leave out
//! the program, its server and its network code.
//!
//! ```
//! use nvcache::{Artifacts, Cache, Compilation};
//!
//! # let directory = tempfile::tempdir()?;
//! # let run_nvrtc = |_: &str, _: &[&str]| Ok::<_, std::io::Error>(b"cubin".to_vec());
//! let (source, options) = ("__global__ void k() {}", ["--use_fast_math"]);
//! let cache = Cache::open_in(directory.path()); // or `Cache::open()`, for the user's own
//! let compilation = Compilation::new("k", "nvrtc", "12.8").source(source).options(options).target("sm_90");
//! let artifacts = cache.get_or_compile(&compilation, || {
//!     run_nvrtc(source, &options).map(|cubin| Artifacts::new().with("cubin", cubin))
//! })?;
//! assert!(artifacts.get("cubin").is_some());
//! # Ok::<(), std::io::Error>(())
//! ```

#![warn(missing_docs)]
#![cfg_attr(
    not(feature = "cli"),
    expect(dead_code, reason = "the program uses the rest of the shared modules")
)]

// The layers, from the top down. Each imports only those below it.

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
mod daemon;

#[cfg(feature = "cli")]
mod drivers;

#[cfg(feature = "cli")]
mod engine;

#[cfg(feature = "cli")]
mod run;

#[cfg(feature = "cli")]
mod plan;

#[cfg(feature = "cli")]
mod inputs;

#[cfg(feature = "cli")]
mod cpp;

mod library;

mod report;

mod store;

mod config;

mod base;

/// The program's entry point. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use library::{Artifacts, Cache, Compilation};
