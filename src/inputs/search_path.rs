//! This file describes where a preprocessor looks for headers.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

/// The directories in which the preprocessor looks for headers, in order.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct SearchPath {
    /// These are searched only for `#include "name"`, after the including file's directory.
    pub quoted: Vec<BString>,
    /// These are searched for both kinds of `#include`.
    pub angled: Vec<BString>,
    /// The compiler left these out because they do not exist. They may exist later.
    pub missing: Vec<BString>,
    /// The compiler left these out as duplicates. A link among them may lead elsewhere later.
    pub repeated: Vec<BString>,
    /// These were asked for, but the compiler does not mention them. They are no directories now.
    pub unusable: Vec<BString>,
}

impl SearchPath {
    /// The directories that were asked for, but are not searched now.
    pub fn left_out(&self) -> Vec<BString> {
        [&self.missing[..], &self.repeated, &self.unusable].concat()
    }

    /// Adds those of the directories that the compiler has not mentioned.
    pub fn add_requested(&mut self, requested: Vec<BString>) {
        let plain = |path: &BString| path.trim_end_with(|c| c == '/').to_vec();
        let known = [&self.quoted[..], &self.angled, &self.left_out()].concat();
        let known: HashSet<_> = known.iter().map(plain).collect();
        self.unusable.extend(
            requested
                .into_iter()
                .filter(|path| !known.contains(&plain(path))),
        );
    }
}
