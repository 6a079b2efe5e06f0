//! This file gives unit tests a directory of files, and a view of it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use super::bases::Bases;
use super::digests::Digests;
use super::view::View;
use crate::base::digest::Digest;
use crate::base::os::Env;

pub struct Tree {
    root: TempDir,
    digests: Digests,
    env: Env,
    bases: Bases,
}

impl Tree {
    /// `files` are paths and their contents.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let tree = Self {
            digests: Digests::new(&root.path().join("cache")),
            env: Env::default(),
            bases: Bases::default(),
            root,
        };
        for (path, content) in files {
            tree.write(path, content);
        }
        tree
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.settle();
    }

    /// Waits out the tick of the clock in which a change is distrusted.
    pub fn settle(&self) {
        std::thread::sleep(Duration::from_millis(25));
    }

    pub fn view(&self) -> View<'_> {
        View {
            digests: &self.digests,
            cwd: self.root.path(),
            env: &self.env,
            bases: &self.bases,
            presentation: Digest::default(),
        }
    }
}
