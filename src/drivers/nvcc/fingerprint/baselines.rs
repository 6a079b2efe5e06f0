//! This file stores the texts on which cicc has run, and the fingerprints that have been worked out.
//! Both are ordinary entries, so they travel through a remote
//! cache and a bundle.

use std::collections::BTreeSet;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::edit::UsedLines;
use super::rules::Times;
use crate::base::codec;
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::engine::Task;
use crate::plan::{Artifact, Context};
use crate::run::Activity;
use crate::store::{Entry, EntryId, Store};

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
    store: &'a Store,
    source: BString,
    key: Digest,
}

impl<'a> Baselines<'a> {
    pub fn new(task: &Task<'a>, key: Digest) -> Self {
        let Context { call, plan, .. } = task.context;
        let (store, source) = (task.entries.store, call.title(plan));
        Self { store, source, key }
    }

    /// The latest comes first, and this machine's before the remote's.
    pub fn list(&self) -> Vec<Baseline> {
        let mut all: Vec<Baseline> = Vec::new();
        self.store.find(self.key, |_, encoded| {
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
        let parts = self.store.find(self.key, is_wanted)?.parts;
        let [text, used_lines] = parts.try_into().ok()?;
        Some(BaselineText {
            text: text.bytes().ok()?.into_owned(),
            used_lines: codec::decode(&used_lines.bytes().ok()?)?,
        })
    }

    /// A baseline without content only says that probing does not pay.
    pub fn add(
        &self,
        baseline: &Baseline,
        content: Option<(&Artifact, UsedLines)>,
        activity: &mut Activity,
    ) {
        let encoded = codec::encode(baseline);
        let mut entry = self.entry("baseline", baseline.result);
        entry.condition = Some(Blob::of(&encoded));
        let mut parts: Vec<Content> = Vec::new();
        let content = content.map(|(text, used_lines)| (text, codec::encode(&used_lines)));
        if let Some((text, used_lines)) = content {
            entry.parts.push(("text".into(), text.blob()));
            entry
                .parts
                .push(("used lines".into(), Blob::of(&used_lines)));
            parts = vec![text.content().clone(), used_lines.into()];
        }
        let stored = self.store.put(self.key, &entry, &encoded, &parts);
        activity.stored.extend(stored);
    }

    /// Counts a baseline among the call's entries, so that a bundle of the build holds it.
    pub fn note_use(&self, result: Digest, activity: &mut Activity) {
        activity.entries.push(EntryId {
            key: self.key,
            variant: result,
        });
    }

    /// The fingerprint of a version of the text, if it has been worked out before.
    pub fn fingerprint_of(&self, version: Digest, activity: &mut Activity) -> Option<Digest> {
        let key = fingerprint_key(version);
        let found = self.store.find(key, |entry, _| Some(entry.variant))?;
        let variant = found.verdict;
        activity.entries.push(EntryId { key, variant });
        Some(variant)
    }

    /// The fingerprint is the entry's variant, so reading it takes one round trip.
    pub fn keep_fingerprint(&self, version: Digest, fingerprint: Digest, activity: &mut Activity) {
        let entry = self.entry("fingerprint", fingerprint);
        let key = fingerprint_key(version);
        activity
            .entries
            .extend(self.store.put(key, &entry, &[], &[]));
    }

    fn entry(&self, kind: &str, variant: Digest) -> Entry {
        Entry {
            variant,
            kind: kind.into(),
            source: self.source.clone(),
            ..Entry::default()
        }
    }
}

/// Change the label whenever the probe or the fingerprint comes to cover more.
fn fingerprint_key(version: Digest) -> Digest {
    Digest::of_parts([&b"fingerprint 1"[..], &version.0])
}
