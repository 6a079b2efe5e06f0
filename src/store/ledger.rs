//! The ledger is a small file that holds the store's total size, so that nothing has to scan the
//! store to learn it. The lock on that file is also the lock of the whole store.
//!
//! The file holds the size and then its bitwise complement, each as 64 bits, little-endian. If the
//! two do not match, the file is new or damaged.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::files::{self, Locked};

const FILE_NAME: &str = "size";

/// The open ledger. The store is locked until this is dropped.
pub struct Ledger {
    file: Locked,
}

impl Ledger {
    pub fn lock(root: &Path) -> io::Result<Self> {
        let file = files::open_locked(&root.join(FILE_NAME))?;
        Ok(Self { file })
    }

    /// Reads the size without taking the lock, which also works in a cache that is read-only.
    pub fn peek(root: &Path) -> Option<u64> {
        let file = File::open(root.join(FILE_NAME)).ok()?;
        read_size(&file)
    }

    pub fn is_valid(&self) -> bool {
        read_size(&self.file).is_some()
    }

    pub fn size(&self) -> u64 {
        read_size(&self.file).unwrap_or(0)
    }

    pub fn set_size(&self, size: u64) -> io::Result<()> {
        let complement = !size;
        let words = [size.to_le_bytes(), complement.to_le_bytes()];
        self.file.write_all_at(words.as_flattened(), 0)
    }

    /// Accounts for a file whose size has changed. A file that does not exist has the size 0.
    pub fn note_resize(&self, old_size: u64, new_size: u64) -> io::Result<()> {
        let total = self.size().saturating_add(new_size);
        self.set_size(total.saturating_sub(old_size))
    }
}

fn read_size(file: &File) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    let [size, complement] = words.map(u64::from_le_bytes);
    (size == !complement).then_some(size)
}
