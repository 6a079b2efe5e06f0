//! This file puts the paths that users type and the paths that calls recorded into one form, so
//! that they can be compared.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::os::normalized;

pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    Ok(normalized(&std::path::absolute(path)?))
}
