//! This module holds what several drivers need. Most of it identifies a program by its content, and
//! by the content of all that it loads or is told to read.

pub mod arguments;
pub mod inquiry;
pub mod loaded;
pub mod named_files;
pub mod option_files;
pub mod toolkit;
pub mod whole;

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::as_path;
use crate::plan::Request;

/// A compiler may fail without its temporary directory, and a hit must not hide that.
pub fn check_temporary_directory(request: &Request) -> Result<(), Bypass> {
    match request.env.non_empty("TMPDIR") {
        Some(directory) if !as_path(&request.cwd).join(as_path(directory)).is_dir() => {
            Err(Reason::Rejected.because(format!("TMPDIR is no directory: {directory}")))
        }
        _ => Ok(()),
    }
}
