//! This file defines what comes back from an action, and from a whole stage.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::BString;

use super::artifact::Artifact;
use super::graph::{FileId, Files};
use super::messages::Messages;
use crate::base::digest::Digest;
use crate::base::os::file_name;
use crate::base::words::Needles;
use crate::inputs::condition::{Condition, Timestamp};
use crate::inputs::includes::Purpose;

#[derive(Clone)]
pub struct Outcome {
    pub files: Files,
    /// In their portable form.
    pub messages: Messages,
    pub evidence: Evidence,
    /// The content of the action's aside, if the action ran on this machine and wrote it.
    pub aside: Option<Vec<u8>>,
    /// A name in the files that the driver replaces with another in each delivery.
    pub placeholder: Option<BString>,
    /// `None` if no program ran.
    pub run: Option<Run>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub started: SystemTime,
    pub millis: u64,
    /// Unlike `millis`, this does not grow when the machine is busy.
    pub cpu_millis: u64,
}

/// What an outcome depends on beyond the command line and the tools. The call's record is made
/// from this, so whatever is missing here could give a stale hit.
#[derive(Clone, Default)]
pub struct Evidence {
    pub passes: Vec<Pass>,
    /// The files that must have these digests. Most are quoted by a message, and after `#line` the
    /// preprocessor need not have read those.
    pub files: Vec<(BString, Digest)>,
    pub timestamps: Vec<Timestamp>,
    /// An output holds a path of this checkout, so no other checkout may have it.
    pub names_checkout: bool,
    pub why_no_record: Option<String>,
    /// Those of the command line's loose words for which any other value would give the same result.
    /// Only a call of one stage has any.
    pub idle_words: BTreeSet<BString>,
}

/// One run of the preprocessor.
#[derive(Clone)]
pub struct Pass {
    /// The index of the stage that it ran for.
    pub stage: usize,
    pub purpose: Purpose,
    /// The local paths of the files that it read.
    pub read: BTreeSet<BString>,
    /// The names in the `#include` lines that it acted on, if a macro may have given some.
    pub included_names: BTreeSet<BString>,
}

impl Outcome {
    pub fn new(files: Files, messages: Messages) -> Self {
        Self {
            files,
            messages,
            evidence: Evidence::default(),
            aside: None,
            placeholder: None,
            run: None,
        }
    }

    /// The outcome of work that nvcache does itself.
    pub fn of_file(file: FileId, artifact: Arc<Artifact>) -> Self {
        Self::new(vec![(file, artifact)], Messages::default())
    }

    pub fn file(&self, wanted: FileId) -> Option<&Arc<Artifact>> {
        let (_, artifact) = self.files.iter().find(|(file, _)| *file == wanted)?;
        Some(artifact)
    }

    /// The file of a tool that writes only one, apart from a depfile.
    pub fn only_file(&self) -> &Arc<Artifact> {
        &self.files[0].1
    }

    /// Those of the paths whose files a message may name.
    pub fn maybe_mentioned<P: AsRef<[u8]>>(
        &self,
        paths: impl IntoIterator<Item = P>,
    ) -> impl Iterator<Item = P> {
        let paths = Vec::from_iter(paths);
        let names = Needles::new(paths.iter().map(|path| file_name(path.as_ref()).to_owned()));
        let found = names.found_in(self.messages.0.iter().map(|(_, text)| &text[..]));
        let found: BTreeSet<BString> = found.into_iter().cloned().collect();
        // Compilers garble other characters when they print a name.
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'\\';
        paths.into_iter().filter(move |path| {
            let path = path.as_ref();
            !path.iter().all(is_plain) || found.contains(file_name(path))
        })
    }

    /// All of the files, in parts that can be searched.
    pub fn windows(&self) -> impl Iterator<Item = &[u8]> {
        self.files
            .iter()
            .flat_map(|(_, artifact)| artifact.windows())
    }
}

impl Evidence {
    /// What a stage's entry depends on, the call's record depends on too.
    pub fn of_entry(condition: &Condition) -> Self {
        Self {
            files: condition.files().collect(),
            timestamps: condition.timestamps.clone(),
            names_checkout: condition.checkout.is_some(),
            ..Self::default()
        }
    }

    pub fn against_record(why: impl Into<String>) -> Self {
        Self {
            why_no_record: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.passes.extend(other.passes);
        self.files.extend(other.files);
        self.timestamps.extend(other.timestamps);
        self.idle_words.extend(other.idle_words);
        self.names_checkout |= other.names_checkout;
        self.why_no_record = self.why_no_record.take().or(other.why_no_record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::messages::Stream;

    #[test]
    fn long_messages_are_searched_for_many_files() {
        let warning = "d/h70.h:1: warning: a long text that says little about anything\n";
        let outcome = Outcome {
            messages: Messages(vec![(Stream::Stderr, warning.repeat(100_000).into())]),
            ..Outcome::of_file(0, Artifact::new(""))
        };
        let paths = (0..50_000).map(|number| format!("other/h{number}.h"));
        let mentioned: Vec<_> = outcome
            .maybe_mentioned(paths.chain(["é.h".into()]))
            .collect();
        assert_eq!(mentioned, ["other/h70.h", "é.h"]);
    }
}
