//! This module knows what the host compilers, gcc and clang, mean: their flags, and what they
//! write. Everything here is a pure function of bytes.

pub mod command_line;
pub mod dependencies;
mod depfile_flags;
pub mod flags;
mod known_flags;
pub mod markers;
pub mod named_lines;
pub mod object_file;
pub mod probe;
mod refused_flags;
pub mod text;
