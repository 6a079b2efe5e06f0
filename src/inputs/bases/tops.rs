//! This file finds the top of the tree that a directory is in: the part that moves as a whole, such
//! as a checkout, a build directory or a Python environment.
//!
//! The search goes upwards, and the first marker decides. Without one, the outermost project file
//! does, and without that the directory is its own top. The search never leaves a temporary
//! directory, because what is above that does not move with it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::base::os::{Env, as_bytes, as_path, is_too_long};
use crate::base::words;

/// Each of these is only ever at the top of a tree. `.git` needs more care, in `is_checkout`.
const MARKERS: &[&str] = &[
    "CMakeCache.txt",
    "meson-private",
    "conda-meta",
    "PKG-INFO",
    ".hg",
    ".jj",
];
const PYTHON_LIBRARIES: &[&str] = &["site-packages", "dist-packages"];
/// A project has one of these at its top, and may have more further down.
const PROJECT_FILES: &[&str] = &[
    "CMakeLists.txt",
    "meson.build",
    "pyproject.toml",
    "setup.py",
    "Cargo.toml",
    "Makefile",
];
/// These hold the trees of many projects, and nvcache's own scratch space.
const SHARED: &[&str] = &[
    "/",
    "/tmp",
    "/var/tmp",
    "/dev/shm",
    "/home",
    "/opt",
    "/usr",
    "/usr/local",
];
/// These need no base, because what the system has installed is in the same place for everybody.
const SYSTEM: &[&str] = &["/usr", "/lib", "/lib64", "/etc", "/dev", "/proc", "/nix"];

pub struct Top {
    pub directory: PathBuf,
    /// Where the search ended. No directory above this one is part of the same tree.
    reach: PathBuf,
}

impl Top {
    /// Whether this is only a part of the tree that starts at `outer`.
    pub fn belongs_to(&self, outer: &Path) -> bool {
        let is_inside = self.directory != outer && self.directory.starts_with(outer);
        is_inside && outer.starts_with(&self.reach)
    }

    pub fn is_of_the_system(&self) -> bool {
        let is_marked = self.reach == self.directory && is_python_library(&self.directory);
        !is_marked && SYSTEM.iter().any(|it| self.directory.starts_with(it))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum DirectoryKind {
    Marked,
    Temporary,
    Plain,
}

pub struct Tops {
    /// The tops that have been found so far. A search that comes to one of them finds nothing new.
    pub known: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// Each kind is remembered, because the directories of one call share most of their ancestors.
    kinds: HashMap<PathBuf, DirectoryKind>,
}

impl Tops {
    pub fn new(env: &Env) -> Self {
        Self {
            known: Vec::new(),
            home: env.non_empty("HOME").map(|home| as_path(home).into()),
            kinds: HashMap::new(),
        }
    }

    /// The home directory counts as shared, because a repository there holds settings and no build.
    pub fn is_shared(&self, directory: &Path) -> bool {
        is_shared_by_all(directory) || self.home.as_deref() == Some(directory)
    }

    /// `None` if the top is known already, or cannot be a base.
    pub fn above(&mut self, start: &Path) -> Option<Top> {
        if !start.is_absolute() || is_too_long(start) || is_shared_by_all(start) {
            return None;
        }
        let mut searched = Vec::new();
        for directory in start.ancestors() {
            if self.known.iter().any(|known| known == directory) {
                return None;
            }
            if directory != start && self.is_shared(directory) {
                break;
            }
            searched.push(directory);
            match self.kind_of(directory) {
                DirectoryKind::Plain => {}
                DirectoryKind::Temporary => break,
                DirectoryKind::Marked => {
                    return Some(Top {
                        directory: directory.into(),
                        reach: directory.into(),
                    });
                }
            }
        }
        let project = searched.iter().rfind(|it| has_any(it, PROJECT_FILES));
        Some(Top {
            directory: project.unwrap_or(&start).into(),
            reach: searched.last()?.into(),
        })
    }

    fn kind_of(&mut self, directory: &Path) -> DirectoryKind {
        let examine = || {
            if is_python_library(directory) || is_checkout(directory) || has_any(directory, MARKERS)
            {
                DirectoryKind::Marked
            } else if is_temporary(directory) {
                DirectoryKind::Temporary
            } else {
                DirectoryKind::Plain
            }
        };
        *self.kinds.entry(directory.into()).or_insert_with(examine)
    }
}

fn is_shared_by_all(directory: &Path) -> bool {
    SHARED.iter().any(|shared| directory == Path::new(shared))
}

fn has_any(directory: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| directory.join(name).exists())
}

fn is_python_library(directory: &Path) -> bool {
    PYTHON_LIBRARIES.iter().any(|it| directory.ends_with(it))
}

/// In a worktree and in a submodule, `.git` is a file. A submodule is part of the tree around it.
fn is_checkout(directory: &Path) -> bool {
    let git = directory.join(".git");
    match git.metadata() {
        Ok(found) if found.is_file() => fs::read(git)
            .is_ok_and(|text| text.starts_with(b"gitdir:") && !text.contains_str("/modules/")),
        found => found.is_ok(),
    }
}

/// `mkdtemp` makes a directory that only its owner may enter, whatever its name.
fn is_temporary(directory: &Path) -> bool {
    let is_private = |path: &Path| path.metadata().is_ok_and(|it| it.mode() & 0o077 == 0);
    let name = as_bytes(directory.file_name().unwrap_or_default());
    words::looks_made_up(name)
        || (is_private(directory) && !directory.parent().is_some_and(is_private))
}
