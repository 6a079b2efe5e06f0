//! This file finds an action's result in the store, and stores a new one with the condition for its
//! reuse.

use std::collections::HashSet;
use std::sync::Arc;

use bstr::BString;

use crate::base::codec;
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::cpp::{clock, markers};
use crate::inputs::condition::Condition;
use crate::inputs::observer::Observer;
use crate::inputs::view::View;
use crate::plan::{
    Action, Artifact, Call, CheckoutPaths, Evidence, FileId, Files, Fit, Key, Messages, NewEntry,
    Outcome, Plan, QuotedInto, Quotes, Run, Wholeness, is_intermediate,
};
use crate::report::{self, StageEvent, StageOutcome};
use crate::run::Activity;
use crate::store::{Entry, EntryId, Store};

/// The name of an entry's last part, if the tool printed anything. The files come before it.
const MESSAGES: &str = "messages";
/// Ends the name of each part that is known to be whole. Release 0.1.0 did not check its parts.
const CHECKED: &str = ", checked";
/// A full disk cuts a file at the end of a block, and the size of every block is a multiple of this.
const SMALLEST_BLOCK_BYTES: u64 = 512;

/// The entries of one call's actions.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub store: &'a Store,
    pub(super) call: &'a Call<'a>,
    pub(super) plan: &'a Plan,
}

impl Entries<'_> {
    /// `under` is a key to use in place of the action's.
    pub(super) fn find(
        &self,
        action: &Action,
        under: Option<Digest>,
        activity: &mut Activity,
    ) -> Option<Outcome> {
        let key = action.key()?;
        let digests = match under {
            Some(other) => vec![other],
            None => [&[key.fields.key(action.name)], &key.alternatives[..]].concat(),
        };
        let mut digests = digests.into_iter();
        let outcome = digests.find_map(|digest| self.find_under(action, digest, activity))?;
        activity.keys.push((action.label(), key.fields.clone()));
        Some(outcome)
    }

    fn find_under(&self, action: &Action, key: Digest, activity: &mut Activity) -> Option<Outcome> {
        let start = report::now();
        let applies = |entry: &Entry, encoded: &[u8]| self.judge(action, entry, encoded, activity);
        let Some(found) = self.store.find(key, applies) else {
            tracing::debug!(key = %key.short(), "{} has no entry that applies", action.label());
            return None;
        };
        let (entry, (condition, fit)) = (found.entry, found.verdict);
        let mut outcome = self.unpack(action, &entry, found.parts, fit)?;
        let is_checked = entry.parts.iter().any(|(name, _)| name.ends_with(CHECKED));
        if !is_checked && !self.unchecked_entry_is_sound(action, &entry, &outcome) {
            tracing::debug!(key = %key.short(), "{} has an old entry that is in doubt", action.label());
            return None;
        }

        tracing::debug!(key = %key.short(), "{} is reused", action.label());
        activity.events.push(StageEvent {
            tool: action.name.into(),
            target: action.command.target.clone(),
            outcome: StageOutcome::Hit,
            start,
            micros: report::now().saturating_sub(start),
            saved_millis: entry.millis,
            ..StageEvent::default()
        });
        activity.plain_millis += entry.millis;
        activity.entries.push(entry.id_under(key));
        outcome.evidence = Evidence::of_entry(&condition);
        Some(outcome)
    }

    /// Returns the entry's condition if the entry applies, and how well it fits.
    fn judge(
        &self,
        action: &Action,
        entry: &Entry,
        encoded: &[u8],
        activity: &mut Activity,
    ) -> Option<(Condition, Fit)> {
        let file_parts = entry.parts.iter().filter(|(name, _)| name != MESSAGES);
        if file_parts.count() != action.kept_files(self.plan).len() {
            return None;
        }
        let (condition, terms) = decode(encoded)?;
        let proviso = action.key()?.proviso.as_ref();
        match proviso.map_or(Ok(Fit::Exact), |it| it.judge(&condition, terms)) {
            Ok(fit) => {
                let holds = self.call.view().satisfies(&condition);
                holds.then_some((condition, fit))
            }
            Err(reason) => {
                activity.refuse(proviso?.shortcut()?, action.label(), reason);
                None
            }
        }
    }

    fn unpack(
        &self,
        action: &Action,
        entry: &Entry,
        parts: Vec<Content>,
        fit: Fit,
    ) -> Option<Outcome> {
        let directory = self.call.temporary_directory();
        let mut parts = parts.into_iter().zip(entry.part_blobs());
        let mut files = Files::new();
        for (file, (content, blob)) in action.kept_files(self.plan).into_iter().zip(&mut parts) {
            let mut artifact = Artifact::of_content(content, &directory)
                .ok()?
                .with_digest(blob.digest);
            if self.plan.files[file].format.has_line_markers {
                artifact.fit = fit;
            }
            files.push((file, artifact.into()));
        }
        let messages = match parts.next() {
            Some((encoded, _)) => codec::decode(&encoded.bytes().ok()?)?,
            None => Messages::default(),
        };
        Some(Outcome::new(files, messages))
    }

    /// Release 0.1.0 stored files that a full disk had cut, messages with the time in them, and paths
    /// of its checkout that a tool had garbled.
    fn unchecked_entry_is_sound(&self, action: &Action, entry: &Entry, outcome: &Outcome) -> bool {
        let is_whole = |(file, artifact): &(FileId, Arc<Artifact>)| {
            let format = self.plan.files[*file].format;
            let size = artifact.content().size();
            let ends_block = size > 0 && size.is_multiple_of(SMALLEST_BLOCK_BYTES);
            match (action.command.tool.wholeness)(format, artifact.bytes()) {
                Wholeness::Cut => false,
                // Text with markers was stored with other paths in it, so its length says nothing.
                Wholeness::Likely => format.has_line_markers || !ends_block,
                Wholeness::Proven => true,
            }
        };
        let may_hold_garbled_base = !self.call.bases.is_empty() && !entry.source.is_ascii();
        outcome.files.iter().all(is_whole)
            && !may_hold_garbled_base
            && !clock::mentions_clock(&outcome.messages.joined(), 0..=u64::MAX)
    }

    /// Stores the outcome of a run, unless something that it depends on changed while it ran. Returns
    /// what the call's record must know of it.
    pub(super) fn add(
        &self,
        action: &Action,
        outcome: &Outcome,
        activity: &mut Activity,
    ) -> Evidence {
        let (Some(key), Some(run)) = (action.key(), outcome.run) else {
            return outcome.evidence.clone();
        };
        activity.keys.push((action.label(), key.fields.clone()));
        let new = match new_entry(self.call.view(), key, outcome, run) {
            Ok(new) => new,
            Err(why) => {
                tracing::debug!("{} is not stored: {why}", action.label());
                return Evidence::against_record(why);
            }
        };

        let mut parts = Vec::new();
        for (file, artifact) in &outcome.files {
            let format = self.plan.files[*file].format;
            parts.push((format!("{}{CHECKED}", format.name), artifact.clone()));
        }
        if !outcome.messages.is_empty() {
            let messages = codec::encode(&outcome.messages);
            parts.push((MESSAGES.into(), Artifact::new(messages)));
        }
        let entry = Entry {
            millis: run.millis,
            ..self.blank(action.name, new.condition.identity())
        };
        let digest = key.fields.key(action.name);
        if let Some(id) = self.put(digest, entry, &encode(&new.condition, &new.terms), parts) {
            tracing::debug!(key = %digest.short(), "{} is stored", action.label());
            activity.entries.push(id);
            activity.stored.push(id);
        }
        Evidence::of_entry(&new.condition)
    }

    /// An entry for this call's source, with no condition and no parts yet.
    pub fn blank(&self, kind: &str, variant: Digest) -> Entry {
        Entry {
            variant,
            kind: kind.into(),
            source: self.call.title(self.plan),
            ..Entry::default()
        }
    }

    /// Stores the entry with this condition and these named parts. `None` if the store does not
    /// take it.
    pub fn put(
        &self,
        key: Digest,
        mut entry: Entry,
        condition: &[u8],
        parts: Vec<(String, Arc<Artifact>)>,
    ) -> Option<EntryId> {
        entry.condition = (!condition.is_empty()).then(|| Blob::of(condition));
        let mut contents = Vec::new();
        for (name, artifact) in parts {
            entry.parts.push((name, artifact.blob()));
            contents.push(artifact.content().clone());
        }
        self.store.put(key, &entry, condition, &contents)
    }
}

/// A stored condition is followed by the terms of the key's proviso. Most entries have neither, and
/// so need no blob for them.
fn encode(condition: &Condition, terms: &[u8]) -> Vec<u8> {
    if *condition == Condition::default() && terms.is_empty() {
        return Vec::new();
    }
    [&codec::encode(condition), terms].concat()
}

fn decode(bytes: &[u8]) -> Option<(Condition, &[u8])> {
    if bytes.is_empty() {
        return Some(Default::default());
    }
    codec::decode_first(bytes)
}

/// Works out what must hold, beyond the key, for the outcome to be reused. The error says why the
/// outcome must not be stored.
fn new_entry<'a>(
    view: View<'a>,
    key: &'a Key,
    outcome: &'a Outcome,
    run: Run,
) -> Result<NewEntry<'a>, String> {
    let bases = view.bases;
    key.watched.confirm(view)?;
    if clock::mentions_clock(
        &outcome.messages.joined(),
        clock::seconds_since(run.started),
    ) {
        return Err("a message holds the date or the time".into());
    }

    let quotes = key.quotes.as_ref();
    let quoted = quotes.map_or_else(HashSet::new, |quotes| quoted_files(quotes, outcome));
    let mut observer = Observer::new(view);
    for name in &quoted {
        observer.file(&bases.local(name));
    }
    observer.require_settled_by(run.started);
    observer.confirm()?;
    // A quoted line that spells a base's path would spell the same path in another checkout, so the
    // entry is for this checkout alone.
    let quotes_base = !observer.pins().is_empty();

    let names_checkout = !bases.is_empty()
        && (key.checkout_paths == CheckoutPaths::Hidden
            || quotes_base
            || (bases.can_be_garbled() && has_invented_marker(key, outcome))
            || outcome.windows().any(|bytes| bases.is_named_in(bytes)));
    let on_disk = observer.condition();
    let mut entry = NewEntry {
        key,
        outcome,
        run,
        view,
        quotes_missing_file: on_disk.files().count() < quoted.len(),
        condition: Condition {
            presentation: (!outcome.messages.is_empty()).then_some(view.presentation),
            checkout: names_checkout.then(|| bases.identity()),
            ..on_disk
        },
        terms: Vec::new(),
    };
    if let Some(proviso) = &key.proviso {
        proviso.complete(&mut entry)?;
    }
    Ok(entry)
}

/// Whether an output's line markers name a path that the input's do not. The tool has then changed
/// a path, in a way that may hide a base.
fn has_invented_marker(key: &Key, outcome: &Outcome) -> bool {
    let Some(quotes) = &key.quotes else {
        return false;
    };
    let known = markers::named_files(quotes.text.bytes());
    let mut written = outcome.windows().flat_map(markers::named_files);
    written.any(|name| name.starts_with(b"/") && !known.contains(&name))
}

/// The portable names of the user's files whose lines the outcome may repeat.
fn quoted_files(quotes: &Quotes, outcome: &Outcome) -> HashSet<BString> {
    if quotes.into == QuotedInto::Messages && outcome.messages.is_empty() {
        return HashSet::new();
    }
    let mut names = markers::named_files(quotes.text.bytes());
    names.retain(|name| !is_intermediate(name));
    if quotes.into == QuotedInto::Messages {
        names = outcome.maybe_mentioned(names).collect();
    }
    names
}
