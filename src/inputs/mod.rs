//! What is on disk now, and whether it is what a stored entry saw.

pub mod condition;
pub mod digests;
mod directives;
pub mod includes;
pub mod observer;
