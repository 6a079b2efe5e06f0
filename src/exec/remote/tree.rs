//! An input root, as the Merkle tree that the protocol asks for.

use std::collections::BTreeMap;

use prost::Message;

use crate::net::reapi::{self, api};
use crate::store::Blob;

/// The maps give the order that the specification requires.
#[derive(Default)]
pub struct Tree {
    files: BTreeMap<String, (Blob, bool)>,
    directories: BTreeMap<String, Tree>,
}

impl Tree {
    pub fn insert(&mut self, path: &str, blob: Blob, is_executable: bool) {
        match path.split_once('/') {
            Some((directory, rest)) => self
                .directories
                .entry(directory.into())
                .or_default()
                .insert(rest, blob, is_executable),
            None => _ = self.files.insert(path.into(), (blob, is_executable)),
        }
    }

    /// Gives each encoded directory to `add`, and returns what that made of the root.
    pub fn encode(self, add: &mut impl FnMut(Vec<u8>) -> Blob) -> Blob {
        let file = |(name, (blob, is_executable))| api::FileNode {
            name,
            digest: Some(reapi::to_api(blob)),
            is_executable,
            node_properties: None,
        };
        let directory = |(name, tree): (String, Tree)| api::DirectoryNode {
            name,
            digest: Some(reapi::to_api(tree.encode(add))),
        };
        let (files, directories) = (
            self.files.into_iter().map(file).collect(),
            self.directories.into_iter().map(directory).collect(),
        );
        add(api::Directory {
            files,
            directories,
            ..Default::default()
        }
        .encode_to_vec())
    }
}
