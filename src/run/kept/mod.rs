//! This module holds the server's *kept* processes. Each is a tool that has parsed the start of a text,
//! and waits to be forked for another text that starts in the same way. `forking` makes use of them.
//! A *stop* is a border of the text at which a process is kept, or could be.
//!
//! - `pool` chooses the process to fork and the stops to keep.
//! - `shelf` keeps the processes within their budget, `handle` talks to one, and `warden` is their parent.
//! - `preload` is the library that forks inside the tool, as `protocol` tells it to.

pub mod handle;
pub mod pool;
pub mod protocol;
mod shelf;
pub mod warden;
