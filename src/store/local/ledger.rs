//! The ledger is a small file that holds the store's total size, so that nothing has to scan the
//! store to learn it.
//!
//! The file holds the size and then its bitwise complement, each as 64 bits, little-endian. If the
//! two do not match, the file is new or damaged. A change that finds the file locked goes to a
//! backlog, so a holder that has been stopped delays nobody.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::disk::Disk;
use crate::base::files::{self, Backlog};

const FILE: &str = "size";
const BACKLOG: &str = "size.backlog";
/// Backup programs skip a directory that has a `CACHEDIR.TAG` with this signature.
const CACHEDIR_TAG: &str =
    "Signature: 8a477f597d28d172789f06886806bc55\n# This is nvcache's cache directory.\n";

impl Disk {
    /// Returns the total size of the lists and blobs, in bytes.
    pub fn size(&self) -> u64 {
        self.counted_size().unwrap_or_else(|| self.scanned_size())
    }

    /// Reads the ledger without taking its lock, which also works in a cache that is read-only.
    /// Returns `None` if it is missing or damaged.
    pub(super) fn counted_size(&self) -> Option<u64> {
        let size = read_size(&File::open(self.root.join(FILE)).ok()?)?;
        Some(apply(size, Backlog(self.root.join(BACKLOG)).read()))
    }

    fn scanned_size(&self) -> u64 {
        self.all_files().flatten().map(|file| file.size).sum()
    }

    /// The ledger must exist before a write. If it were made afterwards, its first scan could count
    /// another writer's file, which that writer would then add again.
    pub(super) fn start_ledger(&self) -> io::Result<()> {
        if self.root.join(FILE).exists() {
            return Ok(());
        }
        self.count_resize(0, 0)
    }

    /// Accounts for a file whose size has changed. A file that does not exist has the size 0.
    pub(super) fn count_resize(&self, old_size: u64, new_size: u64) -> io::Result<()> {
        let change = new_size.wrapping_sub(old_size).cast_signed();
        let backlog = Backlog(self.root.join(BACKLOG));
        let Some(file) = files::lock_if_free(&self.root.join(FILE))? else {
            return backlog.add(&change);
        };
        let size = match read_size(&file) {
            Some(size) => apply(size, [backlog.take(), vec![change]].concat()),
            None => {
                // The tag does not go in the parent directory, which may also hold the user's files.
                let tag = self.root.join("CACHEDIR.TAG");
                let _ = files::write_atomically(&tag, &self.staging(), CACHEDIR_TAG.as_bytes());
                let size = self.scanned_size();
                // The fresh count includes the changes in the backlog already.
                backlog.take::<i64>();
                size
            }
        };
        let complement = !size;
        let words = [size.to_le_bytes(), complement.to_le_bytes()];
        file.write_all_at(words.as_flattened(), 0)
    }
}

fn apply(size: u64, changes: Vec<i64>) -> u64 {
    size.saturating_add_signed(changes.into_iter().fold(0, i64::saturating_add))
}

fn read_size(file: &File) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    let [size, complement] = words.map(u64::from_le_bytes);
    (size == !complement).then_some(size)
}
