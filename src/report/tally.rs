//! This file keeps a file of counts, which every server and every user of the library updates under a
//! lock. A change that finds the file locked goes to a backlog, so a holder that has been stopped
//! delays nobody.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::files::{self, Backlog};
use crate::store;

/// A buffer of this size usually takes the whole file in one read.
const USUAL_FILE_BYTES: usize = 16 << 10;
/// No more than this is read, in case the file is damaged.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub trait Tally: Default {
    type Change: Serialize + DeserializeOwned;
    const FILE: &str;

    fn apply(&mut self, change: Self::Change);
    fn encode(&self) -> Vec<u8>;
    /// The bytes may have spaces after them.
    fn decode(bytes: &[u8]) -> Option<Self>;

    /// If the file is missing or damaged, all counts are zero.
    fn read(cache_dir: &Path) -> Self {
        let path = store::root(cache_dir).join(Self::FILE);
        // Locking would create the file, which merely looking at the counts must not do.
        if !path.exists() {
            return Self::default();
        }
        // Locking fails in a cache that cannot be written, but such a cache is not changing.
        let _lock = files::lock_if_free(&path);
        let bytes = std::fs::read(&path).unwrap_or_default();
        let mut counts = Self::decode(&bytes).unwrap_or_default();
        for change in backlog_of(&path).read() {
            counts.apply(change);
        }
        counts
    }

    /// Changes the counts, or leaves the change in the backlog. A damaged file starts again from zero.
    fn update(cache_dir: &Path, change: Self::Change) -> io::Result<()> {
        let path = store::root(cache_dir).join(Self::FILE);
        let backlog = backlog_of(&path);
        let Some(locked) = files::lock_if_free(&path)? else {
            return backlog.add(&change);
        };
        let file: &File = &locked;
        let mut old_bytes = Vec::with_capacity(USUAL_FILE_BYTES);
        file.take(MAX_FILE_BYTES).read_to_end(&mut old_bytes)?;

        let mut counts = Self::decode(&old_bytes).unwrap_or_default();
        for earlier_change in backlog.take() {
            counts.apply(earlier_change);
        }
        counts.apply(change);

        // Shorter content is padded, so that the file need not be truncated. The update is then a
        // single write, and a process that is killed cannot leave it half done.
        let mut new_bytes = counts.encode();
        if new_bytes.len() < old_bytes.len() {
            new_bytes.resize(old_bytes.len(), b' ');
        }
        file.write_all_at(&new_bytes, 0)
    }
}

fn backlog_of(file: &Path) -> Backlog {
    Backlog(file.with_extension("backlog"))
}
