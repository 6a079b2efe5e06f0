//! This file puts the paths that users type and the paths that calls recorded into one form, so
//! that they can be compared.

use std::io;
use std::path::{Component, Path, PathBuf};

pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    Ok(normalized(&std::path::absolute(path)?))
}

/// Resolves each `..` without looking at the disk, because the file may be gone.
pub fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        let went_up = component == Component::ParentDir && normal.pop();
        if !went_up {
            normal.push(component);
        }
    }
    normal
}
