//! nvcache hits in any directory and any build, and says why when it does not.

mod layouts;
mod looked_at;
mod not_cached;
mod own_directory;
mod reach;
mod settings_file;
