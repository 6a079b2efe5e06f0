//! An attempt is what one call gave, with nvcache's own warnings set apart from the rest.

use std::fs;
use std::path::Path;
use std::process::Output;

use bstr::ByteSlice;

use crate::support::oracle::{self, Observation};
use crate::support::text;

/// With these, nvcache runs each of the compiler's commands as it is, and stores nothing.
pub const FRESH_AND_EXACT: [(&str, &str); 3] = [
    ("NVCACHE_RECACHE", "1"),
    ("NVCACHE_READONLY", "1"),
    ("NVCACHE_SHORTCUTS", "off"),
];

pub struct Attempt {
    /// The facts, without nvcache's own warnings.
    pub facts: Observation,
    pub warnings: Vec<String>,
}

impl Attempt {
    /// Observes a call that has ended, and takes away those of the named outputs that it made.
    pub fn collect(mut output: Output, directory: &Path, names: &[&str]) -> Self {
        let mut warnings = Vec::new();
        for line in std::mem::take(&mut output.stderr).lines_with_terminator() {
            if line.starts_with(b"nvcache: ") {
                warnings.push(text(line));
            } else {
                output.stderr.extend(line);
            }
        }
        let mut facts = oracle::observe_output(&output);
        for name in names {
            let path = directory.join(name);
            if path.exists() {
                facts.extend(oracle::observe_file(&path, name));
                fs::remove_file(path).unwrap();
            }
        }
        Self { facts, warnings }
    }

    /// Compares the status, the messages and every file but the named one.
    #[track_caller]
    pub fn assert_same_but_for(&self, output: &str, other: &Observation, context: &str) {
        let [own, other] = [&self.facts, other].map(|facts| {
            let mut facts = facts.clone();
            facts.retain(|name, _| !name.starts_with(output));
            facts
        });
        oracle::assert_same(&own, &other, context);
    }

    pub fn has_succeeded(&self) -> bool {
        self.facts["status"] == "Some(0)"
    }
}
