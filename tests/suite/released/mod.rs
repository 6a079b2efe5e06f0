//! These tests hold nvcache to what each release promised: its interface, its keys, and whatever
//! it stored. If one fails, change the program, and never the expected value.

pub mod fixture;
mod interface;
mod keys;
mod shared_cache;
mod stored;
