//! The content of a file that one stage writes and others read.

use std::sync::Arc;

use crate::base::digest::{Blob, Digest};
use crate::nvcc::plan::FileId;

/// Stands for the directory in which a tool ran, in text that outlives that directory.
pub const WORKSPACE_TOKEN: &str = "<nvcache-scratch>";

/// A file's content in its portable form: tokens stand for the workspace and for each base.
pub struct Artifact {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    pub markers: Markers,
}

/// Whether the line markers in an artifact are those that its tool would write now.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Markers {
    Current,
    /// The artifact was made from the same code on other lines.
    Stale,
}

/// Some of a plan's files, with their contents.
pub type Files = Vec<(FileId, Arc<Artifact>)>;

impl Artifact {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Arc<Self> {
        let bytes = bytes.into();
        Arc::new(Self {
            digest: Digest::of(&bytes),
            bytes,
            markers: Markers::Current,
        })
    }

    pub fn blob(&self) -> Blob {
        Blob {
            digest: self.digest,
            size: self.bytes.len() as u64,
        }
    }
}

/// Whether a line marker's portable name is that of a file which another stage wrote.
pub fn is_intermediate(portable_name: &[u8]) -> bool {
    portable_name.starts_with(WORKSPACE_TOKEN.as_bytes())
}
