//! This file builds an input root, which is the directory that a worker runs a program in.
//!
//! The protocol describes it as a Merkle tree: each directory is a message that names its files and
//! its subdirectories by their digests.

use std::collections::BTreeMap;

use prost::Message;

use crate::base::digest::Blob;
use crate::store::net::reapi::{self, api};

/// One directory. The protocol requires names in sorted order, which the maps provide.
#[derive(Default)]
pub struct InputTree {
    files: BTreeMap<String, api::FileNode>,
    directories: BTreeMap<String, InputTree>,
}

impl InputTree {
    /// Adds a file at a relative path, together with the directories that lead to it.
    pub fn insert(&mut self, path: &str, blob: Blob, is_executable: bool) {
        if let Some((name, rest)) = path.split_once('/') {
            let directory = self.directories.entry(name.into()).or_default();
            directory.insert(rest, blob, is_executable);
        } else {
            let file = api::FileNode {
                name: path.into(),
                digest: Some(reapi::to_api(blob)),
                is_executable,
                node_properties: None,
            };
            self.files.insert(path.into(), file);
        }
    }

    /// Encodes this directory and all below it, and returns the blob of this one. Each encoded
    /// directory is handed to `add_message`, which keeps it and returns its blob.
    pub fn encode(self, add_message: &mut impl FnMut(Vec<u8>) -> Blob) -> Blob {
        let mut message = api::Directory::default();
        message.files.extend(self.files.into_values());
        for (name, directory) in self.directories {
            let blob = directory.encode(add_message);
            message.directories.push(api::DirectoryNode {
                name,
                digest: Some(reapi::to_api(blob)),
            });
        }
        add_message(message.encode_to_vec())
    }
}
