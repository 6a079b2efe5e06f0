//! The paths that a search has looked at, with their stamps. While none of those has changed, the
//! same search would have the same result, and need not be made again.

use std::ffi::OsString;
use std::path::Path;

use foldhash::HashMap;

use super::stamp::Stamp;

#[derive(Default)]
pub struct Trail {
    /// `None` for a path that is absent. The keys are text, because `a/.` and `a` are equal paths.
    stamps: HashMap<OsString, Option<Stamp>>,
    /// The search has used something that can change while every stamp stays the same.
    has_gap: bool,
}

impl Trail {
    /// Returns the path's stamp, which is taken only once.
    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        if let Some(&known) = self.stamps.get(path.as_os_str()) {
            return known;
        }
        let stamp = Stamp::of(path);
        self.stamps.insert(path.into(), stamp);
        stamp
    }

    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn is_unchanged(&self) -> bool {
        let mut stamps = self.stamps.iter();
        !self.has_gap && stamps.all(|(path, stamp)| Stamp::of(path.as_ref()) == *stamp)
    }
}
