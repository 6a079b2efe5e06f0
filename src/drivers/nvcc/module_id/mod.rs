//! This module manages the *module id*: a name in host and device symbols that one front end makes
//! and the others read.
//!
//! If PTX from one run met the host side of another, the program would link and then fail at launch.
//! So the id is stored with the output of the front end that made it, and is in the key of every stage
//! that reads it.

// What an id looks like, and where it stands.
mod in_object;
mod in_source;
mod spelling;

// The id that the stages work under, and the one that each output gets.
pub mod own_id;
mod working_id;

// The shortcuts that spare a front end the wait for the id, or a second run.
pub mod late;
pub mod predict;
pub mod swap;

pub use working_id::{IdRole, generated, is_hidden, is_unstable, read_instead, repeatable, role};
