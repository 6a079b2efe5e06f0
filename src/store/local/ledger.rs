//! The ledger is a small file that holds the store's total size, so that nothing has to scan the
//! store to learn it.
//!
//! The file holds the size and then its bitwise complement, each as 64 bits, little-endian. If the
//! two do not match, the file is new or damaged. A change that finds the file locked goes to a
//! backlog, so a holder that has been stopped delays nobody.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::base::files::{self, Backlog};

pub const FILE_NAME: &str = "size";

pub struct Ledger {
    path: PathBuf,
    backlog: Backlog,
}

impl Ledger {
    pub fn of(root: &Path) -> Self {
        Self {
            path: root.join(FILE_NAME),
            backlog: Backlog(root.join("size.backlog")),
        }
    }

    /// Reads the size without taking the lock, which also works in a cache that is read-only.
    /// Returns `None` if the ledger is missing or damaged.
    pub fn peek(&self) -> Option<u64> {
        let size = read_size(&File::open(&self.path).ok()?)?;
        Some(apply(size, self.backlog.read()))
    }

    /// Adds a change that has been made to the store. If the ledger is missing or damaged, it is
    /// set to what `count_afresh` returns instead.
    pub fn add(&self, change: i64, count_afresh: impl FnOnce() -> u64) -> io::Result<()> {
        let Some(file) = files::lock_if_free(&self.path)? else {
            return self.backlog.add(&change);
        };
        let size = match read_size(&file) {
            Some(size) => apply(size, [self.backlog.take(), vec![change]].concat()),
            None => {
                let size = count_afresh();
                // The fresh count includes the changes in the backlog already.
                self.backlog.take::<i64>();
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
