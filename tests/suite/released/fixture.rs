//! This file finds the program of each release, and what it wrote. A `README.md` in each folder of
//! `tests/fixtures` says how those files were made.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

pub struct Release {
    pub version: &'static str,
    /// The variable that names the release's program.
    variable: &'static str,
    /// The numbers that the release gave for its cache.
    pub files: usize,
    pub entries: usize,
}

pub const RELEASE_0_1: Release = Release {
    version: "0.1.0",
    variable: "TEST_RELEASED_NVCACHE",
    files: 31,
    entries: 11,
};

pub const RELEASE_0_2: Release = Release {
    version: "0.2.0",
    variable: "TEST_RELEASED_NVCACHE_0_2",
    files: 43,
    entries: 14,
};

pub const RELEASES: [Release; 2] = [RELEASE_0_1, RELEASE_0_2];

/// The program of release 0.1.0.
pub fn released_program() -> PathBuf {
    RELEASE_0_1.program()
}

impl Release {
    pub fn program(&self) -> PathBuf {
        let variable = self.variable;
        let program = std::env::var_os(variable).map(PathBuf::from);
        program.unwrap_or_else(|| panic!("{variable} is not set; integration/test sets it"))
    }

    pub fn fixture(&self, name: &str) -> PathBuf {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        fixtures.join(self.version).join(name)
    }

    /// Makes a project whose cache is a copy of that directory of the fixture.
    pub fn project_with(&self, directory: &str) -> Project {
        let project = Project::without_toolkit();
        let original = self.fixture(directory);
        for file in files_under(&original) {
            let copy = project.cache.join(file.strip_prefix(&original).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(&file).unwrap()).unwrap();
        }
        project
    }
}
