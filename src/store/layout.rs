//! This file names the store's files. The local store and remote object stores use the same names.

use std::path::{Path, PathBuf};

use crate::base::digest::Digest;

/// The directory that holds this version of the store's format.
pub const ROOT: &str = "v1";
/// The log stands beside [`ROOT`], and gets the second name when it is full.
pub const LOG: &str = "nvcache.log";
pub const OLDER_LOG: &str = "nvcache.log.1";
/// This file's modification time is when the last import began. Its lines name the entries taken.
pub const IMPORTED: &str = "imported";
/// This file exists if a build has failed since the last import.
pub const BUILD_FAILED: &str = "build-failed";

/// Returns the directory that holds everything of a cache except its log.
pub fn root(cache_dir: &Path) -> PathBuf {
    cache_dir.join(ROOT)
}

/// Returns the directory in which files are written before they are renamed into place.
pub fn staging(cache_dir: &Path) -> PathBuf {
    root(cache_dir).join("tmp")
}

/// Returns the directory that holds the upload queue of each remote cache.
pub fn upload_queues(cache_dir: &Path) -> PathBuf {
    root(cache_dir).join("uploads")
}

/// The kinds of file that the store holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// The list of the entries under a key. The file is named by that key.
    List,
    /// Content. The file is named by the content's digest.
    Blob,
    /// A precompiled header, which no entry names. Only the local store has these.
    Precompiled,
}

impl Class {
    /// Returns the directory of this class's files, relative to [`ROOT`].
    pub fn directory(self) -> &'static str {
        match self {
            Self::List => "records",
            Self::Blob => "blobs",
            Self::Precompiled => "precompiled",
        }
    }

    /// Returns the path of a file, relative to [`ROOT`]. The files are spread over 256
    /// subdirectories, so that none grows large.
    pub fn path(self, name: Digest) -> String {
        let name = name.to_string();
        let shard = &name[..2];
        format!("{}/{shard}/{name}", self.directory())
    }
}
