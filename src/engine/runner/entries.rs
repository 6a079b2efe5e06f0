//! Finds an action's result in the store, and stores a new one with the condition for its reuse.

use std::collections::HashSet;
use std::sync::Arc;

use bstr::BString;

use super::shared::Shared;
use crate::codec;
use crate::digest::Blob;
use crate::engine::action::{Action, CheckoutPaths, Key, LineNumbers, QuotedInto, Quotes};
use crate::engine::artifact::{Artifact, Files, Markers, is_intermediate};
use crate::engine::notes::Notes;
use crate::engine::outcome::{Evidence, Outcome, Run};
use crate::engine::shortcuts::{Decision, line_numbers};
use crate::fields::Fields;
use crate::host::markers;
use crate::inputs::condition::Condition;
use crate::inputs::observer::Observer;
use crate::nvcc::plan::Kind;
use crate::nvcc::ptxas;
use crate::os::file_name;
use crate::report::{self, StageEvent, StageOutcome};
use crate::store::{Entry, EntryId};
use crate::wire::Messages;

/// The name of an entry's last part, if the tool printed anything. The files come before it.
const MESSAGES: &str = "messages";

pub fn find(shared: &Shared, action: &Action, key: &Key, notes: &mut Notes) -> Option<Outcome> {
    let mut all_fields = [&key.fields].into_iter().chain(&key.alternatives);
    let outcome = all_fields.find_map(|fields| find_under(shared, action, key, fields, notes))?;
    notes.keys.push((action.label(), key.fields.clone()));
    Some(outcome)
}

fn find_under(
    shared: &Shared,
    action: &Action,
    key: &Key,
    fields: &Fields,
    notes: &mut Notes,
) -> Option<Outcome> {
    let start = report::now();
    let plan = &shared.planned.plan;
    let kept = action.kept_files(plan);
    let applies = |entry: &Entry, encoded: &[u8]| {
        let file_parts = entry.parts.iter().filter(|(name, _)| name != MESSAGES);
        if file_parts.count() != kept.len() {
            return None;
        }
        let condition = match encoded {
            [] => Condition::default(),
            _ => codec::decode(encoded)?,
        };
        match line_numbers::judge_entry(key, condition.positions) {
            Decision::Taken(markers) => {
                let holds = shared.call.view().satisfies(&condition);
                holds.then_some((condition, markers))
            }
            Decision::Refused(reason) => {
                if key.line_numbers != LineNumbers::Exact {
                    notes.refuse(line_numbers::SHORTCUT, action.label(), reason);
                }
                None
            }
        }
    };
    let digest = fields.key(action.name);
    let Some(found) = shared.cache.find(digest, applies) else {
        tracing::debug!(key = %digest.short(), "{} has no entry that applies", action.label());
        return None;
    };
    tracing::debug!(key = %digest.short(), "{} is reused", action.label());

    let (condition, markers) = found.verdict;
    let mut parts = found.parts.into_iter().zip(&found.entry.parts);
    let mut files = Files::new();
    for (&file, (bytes, (_, blob))) in kept.iter().zip(parts.by_ref()) {
        let markers = match plan.files[file].kind {
            Kind::HostSource => markers,
            _ => Markers::Current,
        };
        let artifact = Artifact {
            bytes,
            digest: blob.digest,
            markers,
        };
        files.push((file, Arc::new(artifact)));
    }
    let messages = match parts.next() {
        Some((encoded, _)) => codec::decode(&encoded)?,
        None => Messages::default(),
    };

    notes.events.push(StageEvent {
        tool: action.name.into(),
        target: action.command.target(),
        outcome: StageOutcome::Hit,
        start,
        micros: report::now().saturating_sub(start),
        saved_millis: found.entry.millis,
        ..StageEvent::default()
    });
    notes.plain_millis += found.entry.millis;
    notes.entries.push(EntryId {
        key: digest,
        variant: found.entry.variant,
    });
    Some(Outcome {
        files,
        messages,
        evidence: Evidence::of_entry(&condition),
        run: None,
    })
}

/// Stores the outcome of a run, unless something that it depends on changed while it ran. Returns
/// what the call's record must know of it.
pub fn store(
    shared: &Shared,
    action: &Action,
    key: &Key,
    outcome: &Outcome,
    notes: &mut Notes,
) -> Evidence {
    notes.keys.push((action.label(), key.fields.clone()));
    let Some(run) = outcome.run else {
        return outcome.evidence.clone();
    };
    let condition = match condition(shared, action, key, outcome, run) {
        Ok(condition) => condition,
        Err(why) => {
            tracing::debug!("{} is not stored: {why}", action.label());
            return Evidence::against_record(why);
        }
    };

    let mut parts = Vec::new();
    let mut contents: Vec<&[u8]> = Vec::new();
    for (file, artifact) in &outcome.files {
        let kind = shared.planned.plan.files[*file].kind;
        parts.push((format!("{kind:?}"), artifact.blob()));
        contents.push(&artifact.bytes);
    }
    let messages = codec::encode(&outcome.messages);
    if !outcome.messages.is_empty() {
        parts.push((MESSAGES.into(), Blob::of(&messages)));
        contents.push(&messages);
    }
    let encoded_condition = codec::encode(&condition);
    let entry = Entry {
        variant: condition.identity(),
        kind: action.name.into(),
        source: shared.planned.source(shared.call),
        millis: run.millis,
        condition: (condition != Condition::default()).then(|| Blob::of(&encoded_condition)),
        parts,
        related: Vec::new(),
    };
    let digest = key.fields.key(action.name);
    if let Some(id) = shared
        .cache
        .put(digest, &entry, &encoded_condition, &contents)
    {
        tracing::debug!(key = %digest.short(), "{} is stored", action.label());
        notes.entries.push(id);
        notes.stored.push(id);
    }
    Evidence::of_entry(&condition)
}

/// What must hold, beyond the key, for the outcome to be reused. The error says why nothing can.
fn condition(
    shared: &Shared,
    action: &Action,
    key: &Key,
    outcome: &Outcome,
    run: Run,
) -> Result<Condition, String> {
    let view = shared.call.view();
    let bases = view.bases;
    key.watched.confirm(view)?;

    let quotes = key.quotes.as_ref();
    let quoted = quotes.map_or_else(HashSet::new, |quotes| quoted_files(quotes, outcome));
    let mut observer = Observer::new(view);
    for name in &quoted {
        observer.file(&bases.local(name));
    }
    observer.require_settled_by(run.started);
    observer.confirm()?;

    for timestamp in &key.timestamps {
        if *timestamp != view.timestamp(&timestamp.path) {
            return Err(format!("{} changed during the compile", timestamp.path));
        }
        // A source that is absent now would be recorded if it appeared.
        let is_recorded = timestamp.found.is_none_or(|(mtime, size)| {
            let mut cubins = outcome.contents();
            cubins.any(|cubin| ptxas::records_timestamp(cubin, mtime, size))
        });
        if is_recorded {
            observer.timestamp(timestamp.clone());
        }
    }

    let names_checkout = !bases.is_empty()
        && (key.checkout_paths == CheckoutPaths::Hidden
            || outcome.contents().any(|bytes| bases.is_named_in(bytes)));
    Ok(Condition {
        presentation: (!outcome.messages.is_empty()).then_some(view.presentation),
        checkout: names_checkout.then(|| bases.identity()),
        positions: line_numbers::positions_of(action, key, outcome, &quoted),
        ..observer.condition()
    })
}

/// The portable names of the user's files whose lines the outcome may repeat.
fn quoted_files(quotes: &Quotes, outcome: &Outcome) -> HashSet<BString> {
    if quotes.into == QuotedInto::Messages && outcome.messages.is_empty() {
        return HashSet::new();
    }
    // Compilers garble other characters when they print a name, so such a name may be mentioned.
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'\\';
    let may_be_quoted = |name: &BString| {
        quotes.into == QuotedInto::Output
            || !name.iter().all(is_plain)
            || outcome.messages.mention(file_name(name))
    };
    let mut names = markers::named_files(&quotes.text.bytes);
    names.retain(|name| !is_intermediate(name) && may_be_quoted(name));
    names
}
