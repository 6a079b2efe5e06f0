//! This file stores the texts on which cicc has run, and the fingerprints that have been worked out.
//! Both are ordinary entries, so they travel through a remote cache and a bundle.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::edit::UsedLines;
use super::rules::Times;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::engine::{Entries, Task};
use crate::plan::Artifact;
use crate::store::{Entry, EntryId};

/// Raise this whenever the probe or the fingerprint comes to cover more.
const FINGERPRINT_VERSION: &[u8] = b"fingerprint 2";

/// One earlier run of cicc on a source. This is stored as its entry's condition.
#[derive(Clone, Serialize, Deserialize)]
pub struct Baseline {
    /// The key of cicc's own entry.
    pub result: Digest,
    /// The name under which the text's fingerprint is kept.
    pub version: Digest,
    /// The files that cicc's messages name.
    pub quoted_files: BTreeSet<BString>,
    /// The files whose code can ask for its position.
    pub asking_files: BTreeSet<BString>,
    /// The module id that cicc read, if it read one.
    pub module_id: Option<BString>,
    /// The call's output, which tells apart the compiles of one source in one build.
    pub output: BString,
    pub times: Times,
}

impl Baseline {
    /// The files in which the probe of this text must see the true positions.
    pub fn exact_files(&self) -> BTreeSet<BString> {
        &self.quoted_files | &self.asking_files
    }
}

/// The parts of a baseline's entry.
pub struct BaselineText {
    pub text: Vec<u8>,
    pub used_lines: UsedLines,
}

/// The baselines of one source, architecture and set of flags, which all share one key.
pub struct Baselines<'a> {
    pub entries: Entries<'a>,
    pub key: Digest,
}

impl Baselines<'_> {
    /// The latest comes first, and this machine's before the remote's.
    pub fn list(&self) -> Vec<Baseline> {
        let mut all: Vec<Baseline> = Vec::new();
        self.entries.store.find(self.key, |_, encoded| {
            let baseline: Baseline = codec::decode(encoded)?;
            if all.iter().all(|known| known.result != baseline.result) {
                all.push(baseline);
            }
            None::<()>
        });
        all
    }

    /// `None` if the content was not kept, or has been evicted.
    pub fn content_of(&self, baseline: &Baseline) -> Option<BaselineText> {
        let is_wanted = |entry: &Entry, _: &[u8]| (entry.variant == baseline.result).then_some(());
        let parts = self.entries.store.find(self.key, is_wanted)?.parts;
        let [text, used_lines] = parts.try_into().ok()?;
        Some(BaselineText {
            text: text.bytes().ok()?.into_owned(),
            used_lines: codec::decode(&used_lines.bytes().ok()?)?,
        })
    }

    /// `content` is left out if probing cannot pay. The baseline then keeps the times that say so.
    pub fn add(
        &self,
        baseline: &Baseline,
        content: Option<(&Arc<Artifact>, UsedLines)>,
        task: &mut Task,
    ) {
        let mut parts = Vec::new();
        if let Some((text, used_lines)) = content {
            let used_lines = Artifact::new(codec::encode(&used_lines));
            parts.push(("text".into(), text.clone()));
            parts.push(("used lines".into(), used_lines));
        }
        let entry = self.entries.blank("baseline", baseline.result);
        let condition = codec::encode(baseline);
        let stored = self.entries.put(self.key, entry, &condition, parts);
        task.activity.stored.extend(stored);
    }

    /// Counts a baseline among the call's entries, so that a bundle of the build holds it.
    pub fn count_use(&self, result: Digest, task: &mut Task) {
        let (key, variant) = (self.key, result);
        task.activity.entries.push(EntryId { key, variant });
    }

    /// The fingerprint of a version of the text, if it has been worked out before.
    pub fn fingerprint_of(&self, version: Digest, task: &mut Task) -> Option<Digest> {
        let key = fingerprint_key(version);
        let entry = self.entries.store.find(key, |_, _| Some(()))?.entry;
        task.activity.entries.push(entry.id_under(key));
        Some(entry.variant)
    }

    /// The fingerprint is the entry's variant, so reading it takes one round trip.
    pub fn keep_fingerprint(&self, version: Digest, fingerprint: Digest, task: &mut Task) {
        let key = fingerprint_key(version);
        let entry = self.entries.blank("fingerprint", fingerprint);
        let stored = self.entries.put(key, entry, &[], Vec::new());
        task.activity.entries.extend(stored);
    }
}

fn fingerprint_key(version: Digest) -> Digest {
    Digest::of_parts([FINGERPRINT_VERSION, &version.0])
}
