//! This layer finds out what is on disk now, and whether that is what a stored entry saw.
//!
//! An [`observer::Observer`] looks at the files that a compile depends on, and makes a
//! [`condition::Condition`] of them. Later a [`view::View`] checks that condition against the disk.

pub mod bases;
pub mod before;
pub mod clocks;
pub mod condition;
pub mod digests;
mod directives;
pub mod includes;
pub mod libraries;
pub mod links;
mod listing;
mod mappings;
pub mod memo;
pub mod observer;
pub mod per_process;
pub mod scan;
pub mod search_path;
pub mod stamp;
pub mod view;

#[cfg(test)]
mod testing;

use std::path::Path;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::as_path;
use stamp::Stamp;

/// Refuses a call if its tool, which began at `started`, has written one of these files. That catches
/// side outputs of flags that no table knows, or that a wrapper or a configuration file adds.
pub fn check_none_was_written(
    cwd: &Path,
    paths: &[BString],
    started: SystemTime,
) -> Result<(), Bypass> {
    let was_written = |path: &&BString| {
        let file = Stamp::of(&cwd.join(as_path(path))).filter(Stamp::is_file);
        file.is_some_and(|file| (started..SystemTime::now()).contains(&file.changed()))
    };
    match paths.iter().find(was_written) {
        Some(path) => Err(Reason::SideOutput.at(path)),
        None => Ok(()),
    }
}

/// Anything but a regular file is refused, since reading a pipe would take its content from the real compiler.
pub fn read_regular_file(cwd: &Path, path: &[u8]) -> Result<Vec<u8>, Bypass> {
    let resolved = cwd.join(as_path(path));
    if resolved.is_file()
        && let Ok(content) = std::fs::read(resolved)
    {
        return Ok(content);
    }
    let detail = format!("{} is no readable regular file", path.as_bstr());
    Err(Reason::SpecialFile.because(detail))
}
