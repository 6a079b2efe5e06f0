//! These tests cover the calls of a CUDA project other than the compiles of its `.cu` files.

mod c_and_cxx;
mod compiler_links;
mod device_link;
pub mod front_ends;
mod other_goals;
mod side_files;
