//! This file tests whether this process can write the local store, for `nvcache doctor`.

use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::Disk;
use crate::base::digest::Blob;
use crate::base::files;
use crate::store::frame;
use crate::store::layout::Class;

/// The root holds the directories of the classes, and those hold the shards.
const LEVELS_OF_DIRECTORIES: usize = 2;

impl Disk {
    /// The error is a message for the user.
    pub fn check_writing(&self) -> Result<(), String> {
        let root = self.root.display();
        check_access(&self.root, LEVELS_OF_DIRECTORIES)?;
        self.write_test_blob()
            .map_err(|error| format!("cannot write to {root}: {error}"))
    }

    fn write_test_blob(&self) -> io::Result<()> {
        let content = b"written by nvcache doctor".to_vec();
        let (blob, content) = (Blob::of(&content), content.into());
        self.write_blob(blob.digest, |file| frame::pack_into(blob, &content, file))?;
        self.remove(Class::Blob, blob.digest);
        Ok(())
    }
}

/// A build under `sudo` leaves some parts of the store to root, and a single write may miss them all.
fn check_access(path: &Path, levels: usize) -> Result<(), String> {
    match access(path, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) | Err(Errno::ENOENT) => {}
        Err(error) => {
            return Err(format!(
                "cannot write to {}: {}",
                path.display(),
                error.desc()
            ));
        }
    }
    if levels > 0 {
        for child in files::children(path) {
            check_access(&child.path(), levels - 1)?;
        }
    }
    Ok(())
}
