//! This file notes where a path really leads. That is an input of its own, beside the content there.
//!
//! gcc names a system header by its real path if that is shorter, and looks for the header's own
//! includes there. The module id is made from the source's real path, and programs find their
//! helpers from theirs.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::bases::Bases;
use crate::base::os::{as_bytes, normalized};

/// A path whose real path matters. This type is stored.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct ResolvedPath {
    /// Both paths are portable.
    pub path: BString,
    pub target: BString,
    /// Whether the real path is the shorter one, and so the one that gcc would print.
    is_shorter: bool,
}

/// The real path of an open file. It costs one system call, where `realpath` needs one for each
/// component.
pub fn real_path(opened: &OwnedFd) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd())).ok()
}

impl ResolvedPath {
    /// Returns `None` if it makes no difference to a compiler that the local `path` leads to `real`.
    pub fn of(path: &Path, real: &Path, cwd: &Path, bases: &Bases) -> Option<Self> {
        if path == real {
            return None;
        }
        let path: &Path = path.components().as_path();
        let is_shorter = as_bytes(real).len() < as_bytes(path).len();
        let target = bases.portable(as_bytes(real));
        if !is_shorter {
            // A link that leads to a base is part of where the checkout happens to be.
            let spelled = bases.portable(as_bytes(&normalized(&cwd.join(path))));
            if bases.distinct_relative(&spelled) == bases.distinct_relative(&target) {
                return None;
            }
        }
        Some(Self {
            path: bases.portable(as_bytes(path)),
            target,
            is_shorter,
        })
    }
}
