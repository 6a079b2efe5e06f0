//! This layer reads preprocessed C and C++. Everything here is a pure function of bytes.

pub mod clock;
pub mod lexer;
pub mod markers;
pub mod named_lines;
pub mod outline;
pub mod position_builtins;
pub mod positions;
