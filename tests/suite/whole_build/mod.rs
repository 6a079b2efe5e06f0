//! These tests cover the calls of a CUDA project other than the compiles of its `.cu` files.

mod c_and_cxx;
mod clang_for_gpus;
mod compiler_links;
mod device_link;
pub mod front_ends;
mod idle_changes;
mod in_place;
mod modules;
mod other_caches;
mod other_goals;
mod precompiled;
mod side_files;
