//! nvcache hits in any directory and any build, and says why when it does not.

mod layouts;
mod not_cached;
mod reach;
mod settings_file;
