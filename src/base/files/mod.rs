//! This module has the file operations that stay safe when several processes and users share a
//! directory, when one of them is stopped, and when the directory is deleted during a build.

mod backlog;
mod create;
mod listing;
mod locks;
#[cfg(feature = "cli")]
mod replace;

pub use backlog::Backlog;
pub use create::{keep_private, open_or_create, write_atomically};
pub use listing::{children, keep_newest, recency, touch};
pub use locks::{KeyLock, Locked, lock_if_free};

#[cfg(feature = "cli")]
pub use create::{PRIVATE_FILE, create_directories, creating_parent};
#[cfg(feature = "cli")]
pub use listing::age;
#[cfg(any(feature = "cli", test))]
pub use locks::open_locked;
#[cfg(feature = "cli")]
pub use replace::replace;
