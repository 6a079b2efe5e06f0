//! This module has the file operations that stay safe when several processes and users share a
//! directory, when one of them is stopped, and when the directory is deleted during a build.

mod backlog;
mod create;
mod listing;
mod locks;
#[cfg(feature = "cli")]
mod replace;

pub use backlog::Backlog;
pub use create::{
    create_directories, keep_private, open_or_create, stream_atomically, write_atomically,
};
pub use listing::{children, recency, touch};
pub use locks::{KeyLock, lock_if_free};

#[cfg(feature = "cli")]
pub use create::{PRIVATE_FILE, creating_parent};
#[cfg(feature = "cli")]
pub use listing::age;
#[cfg(feature = "cli")]
pub use locks::Locked;
#[cfg(any(feature = "cli", test))]
pub use locks::open_locked;
#[cfg(feature = "cli")]
pub use replace::replace;
