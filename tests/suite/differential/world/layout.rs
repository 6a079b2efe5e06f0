//! The layout puts files on disk. It touches only those that differ from what it put there before.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::{Project, succeed};

#[derive(Clone, PartialEq, Debug)]
pub enum Node {
    File(String),
    Script(String),
    Link(String),
    Directory,
    /// The output of this command.
    Made(String),
}

/// Nodes by their paths in a checkout.
pub type Tree = BTreeMap<PathBuf, Node>;

#[derive(Default)]
pub struct Layout {
    checkouts: BTreeMap<PathBuf, Tree>,
}

impl Layout {
    pub fn clear(&mut self) {
        for root in std::mem::take(&mut self.checkouts).keys() {
            fs::remove_dir_all(root).unwrap();
        }
    }

    pub fn update(&mut self, project: &Project, root: &Path, wanted: &Tree) {
        let present = self.checkouts.insert(root.into(), wanted.clone());
        let present = present.unwrap_or_default();
        for (path, node) in &present {
            if wanted.get(path) != Some(node) {
                remove(root, path, wanted);
            }
        }
        let mut new = Vec::from_iter(wanted);
        new.retain(|&(path, node)| present.get(path) != Some(node));
        new.sort_by_key(|(_, node)| matches!(node, Node::Made(_)));
        for (path, node) in new {
            create(project, root, &root.join(path), node);
        }
        // nvcache distrusts a file that changed in the current clock tick.
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Removes a node, and the directories that only it needed.
fn remove(root: &Path, path: &Path, wanted: &Tree) {
    let is_directory = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !is_directory(&root.join(path)) {
        fs::remove_file(root.join(path)).unwrap();
    }
    for ancestor in path.ancestors() {
        let is_needed = wanted.iter().any(|(other, node)| {
            other.starts_with(ancestor) && (other != ancestor || *node == Node::Directory)
        });
        let directory = root.join(ancestor);
        let is_empty = || fs::read_dir(&directory).unwrap().next().is_none();
        if !is_needed && is_directory(&directory) && is_empty() {
            fs::remove_dir(&directory).unwrap();
        }
    }
}

fn create(project: &Project, root: &Path, path: &Path, node: &Node) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    match node {
        Node::File(content) => fs::write(path, content).unwrap(),
        Node::Link(target) => symlink(target, path).unwrap(),
        Node::Directory => fs::create_dir_all(path).unwrap(),
        Node::Script(body) => {
            // Another process writes the script. If this one did, another thread's fork could hold
            // the file open for writing, and the kernel would refuse to run it.
            let draft = project.home.path().join("script.txt");
            fs::write(&draft, format!("#!/bin/sh\n{body}\n")).unwrap();
            succeed(project.command("install", "").arg(draft).arg(path));
        }
        Node::Made(command) => {
            let (program, args) = command.split_once(' ').unwrap();
            let mut command = project.command(program, args);
            succeed(command.arg("-o").arg(path).current_dir(root));
        }
    }
}
