//! This file finds release 0.1.0's program, and what it wrote. `tests/fixtures/0.1.0/README.md`
//! says how the fixtures were made.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// The program of release 0.1.0.
pub fn released_program() -> PathBuf {
    let program = std::env::var_os("TEST_RELEASED_NVCACHE");
    PathBuf::from(program.expect("TEST_RELEASED_NVCACHE is not set; integration/test sets it"))
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/0.1.0")
        .join(name)
}

/// Makes a project whose cache is a copy of the one that release 0.1.0 wrote.
pub fn project_with_released_cache() -> Project {
    let project = Project::without_toolkit();
    let original = fixture("cache");
    for file in files_under(&original) {
        let copy = project.cache.join(file.strip_prefix(&original).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(&file).unwrap()).unwrap();
    }
    project
}
