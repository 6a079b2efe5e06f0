//! This module has the file operations that stay safe when several processes and users share a
//! directory, when one of them is stopped, and when the directory is deleted during a build.

mod backlog;
mod create;
mod listing;
mod locks;
#[cfg(feature = "cli")]
mod replace;

pub use backlog::Backlog;
pub use create::*;
pub use listing::*;
pub use locks::*;
#[cfg(feature = "cli")]
pub use replace::replace;
