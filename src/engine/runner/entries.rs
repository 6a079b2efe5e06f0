//! Finds an action's result in the store, and stores a new one with the condition for its reuse.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bstr::BString;

use super::shared::Shared;
use crate::base::codec;
use crate::base::digest::{Blob, Digest};
use crate::base::os::as_path;
use crate::engine::action::{Action, CheckoutPaths, Key, LineNumbers, QuotedInto, Quotes};
use crate::engine::artifact::{Artifact, Files, Markers, is_intermediate};
use crate::engine::notes::Notes;
use crate::engine::outcome::{Evidence, Outcome, Run};
use crate::engine::shortcuts::Decision;
use crate::engine::shortcuts::line_numbers::{self, FixedLines};
use crate::host::{markers, text};
use crate::inputs::condition::{Condition, Timestamp};
use crate::inputs::observer::Observer;
use crate::inputs::stamp::Stamp;
use crate::inputs::view::View;
use crate::nvcc::plan::{FileId, Kind, Tool};
use crate::nvcc::{line_table, ptxas, whole};
use crate::plan::Messages;
use crate::report::{self, StageEvent, StageOutcome};
use crate::store::{Entry, EntryId};

/// The name of an entry's last part, if the tool printed anything. The files come before it.
const MESSAGES: &str = "messages";
/// Ends the name of each part that is known to be whole. Release 0.1.0 did not check its parts.
const CHECKED: &str = ", checked";

/// An entry's condition as it is stored. If the entry relies on some lines, those follow the
/// condition's own bytes. Release 0.1.0 cannot read that, and takes the entry for a miss.
fn encode(condition: &Condition, lines: &FixedLines) -> Vec<u8> {
    if *lines != FixedLines::default() {
        codec::encode(&(condition, lines))
    } else if *condition != Condition::default() {
        codec::encode(condition)
    } else {
        Vec::new()
    }
}

fn decode(bytes: &[u8]) -> Option<(Condition, FixedLines)> {
    if bytes.is_empty() {
        return Some(Default::default());
    }
    codec::decode(bytes).or_else(|| Some((codec::decode(bytes)?, FixedLines::default())))
}

pub fn find(
    shared: &Shared,
    action: &Action,
    key: &Key,
    under: Option<Digest>,
    notes: &mut Notes,
) -> Option<Outcome> {
    let digests = match under {
        Some(other) => vec![other],
        None => [&[key.fields.key(action.name)], &key.alternatives[..]].concat(),
    };
    let outcome = digests
        .into_iter()
        .find_map(|digest| find_under(shared, action, key, digest, notes))?;
    notes.keys.push((action.label(), key.fields.clone()));
    Some(outcome)
}

fn find_under(
    shared: &Shared,
    action: &Action,
    key: &Key,
    digest: Digest,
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
        let (condition, lines) = decode(encoded)?;
        match line_numbers::judge_entry(key, &condition, &lines) {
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
    let Some(found) = shared.cache.find(digest, applies) else {
        tracing::debug!(key = %digest.short(), "{} has no entry that applies", action.label());
        return None;
    };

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

    let is_checked = found
        .entry
        .parts
        .iter()
        .any(|(name, _)| name.ends_with(CHECKED));
    if !is_checked && !unchecked_entry_is_sound(shared, action, &found.entry, &files, &messages) {
        tracing::debug!(key = %digest.short(), "{} has an old entry that is in doubt", action.label());
        return None;
    }

    tracing::debug!(key = %digest.short(), "{} is reused", action.label());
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
        listed_reads: Vec::new(),
        device_source: Vec::new(),
        working_id: None,
        run: None,
    })
}

/// Release 0.1.0 stored files that a full disk had cut, messages with the time in them, and paths
/// of its checkout that a tool had garbled.
fn unchecked_entry_is_sound(
    shared: &Shared,
    action: &Action,
    entry: &Entry,
    files: &Files,
    messages: &Messages,
) -> bool {
    let is_whole = |(file, artifact): &(FileId, Arc<Artifact>)| {
        let kind = shared.planned.plan.files[*file].kind;
        let bytes = &artifact.bytes;
        // The C sources were stored with other paths in them, so their length says nothing.
        let may_be_cut = !kind.has_line_markers() && whole::may_hide_cut(bytes);
        whole::ends_properly(action.command.tool, kind, bytes) && !may_be_cut
    };
    let may_hold_garbled_base = !shared.call.bases.is_empty() && !entry.source.is_ascii();
    files.iter().all(is_whole) && !may_hold_garbled_base && !mention_clock(messages, 0..=u64::MAX)
}

fn mention_clock(messages: &Messages, seconds: RangeInclusive<u64>) -> bool {
    let mut texts = messages.0.iter();
    texts.any(|(_, message)| text::mentions_clock(message, seconds.clone()))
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
        parts.push((format!("{kind:?}{CHECKED}"), artifact.blob()));
        contents.push(&artifact.bytes);
    }
    let messages = codec::encode(&outcome.messages);
    if !outcome.messages.is_empty() {
        parts.push((MESSAGES.into(), Blob::of(&messages)));
        contents.push(&messages);
    }
    let lines = line_numbers::fixed_lines(key, outcome, &condition);
    let encoded_condition = encode(&condition, &lines);
    let entry = Entry {
        variant: condition.identity(),
        kind: action.name.into(),
        source: shared.planned.source(shared.call),
        millis: run.millis,
        condition: (!encoded_condition.is_empty()).then(|| Blob::of(&encoded_condition)),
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
    let watched = key.watched.identities();
    let is_in_key = |path: &&BString| {
        let file = Stamp::of(&view.cwd.join(as_path(path)));
        file.is_some_and(|file| watched.contains(&file.identity()))
    };
    if let Some(path) = outcome.listed_reads.iter().find(|path| !is_in_key(path)) {
        return Err(format!(
            "the compile read {path}, which preprocessing alone does not"
        ));
    }
    if mention_clock(&outcome.messages, text::seconds_since(run.started)) {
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
    // A base's path in a quoted line is no path of the caller's, and must not move.
    let quotes_base = !observer.pins().is_empty();

    let mut timestamps = key.timestamps.clone();
    if action.command.tool == Tool::Nvlink {
        timestamps.extend(timestamps_of_linked_sources(view, outcome, run)?);
    }
    let found = timestamps.iter().filter_map(|timestamp| timestamp.found);
    let recorded = ptxas::recorded_timestamps(outcome.contents(), found);
    for timestamp in &timestamps {
        if *timestamp != view.timestamp(&timestamp.path) {
            return Err(format!("{} changed during the compile", timestamp.path));
        }
        // A source that is absent now would be recorded if it appeared.
        if timestamp
            .found
            .is_none_or(|found| recorded.contains(&found))
        {
            observer.timestamp(timestamp.clone());
        }
    }

    let names_checkout = !bases.is_empty()
        && (key.checkout_paths == CheckoutPaths::Hidden
            || quotes_base
            || (bases.can_be_garbled() && has_invented_marker(key, outcome))
            || outcome.contents().any(|bytes| bases.is_named_in(bytes)));
    let on_disk = observer.condition();
    let quotes_missing_file = on_disk.files().count() < quoted.len();
    Ok(Condition {
        presentation: (!outcome.messages.is_empty()).then_some(view.presentation),
        checkout: names_checkout.then(|| bases.identity()),
        positions: line_numbers::positions_of(action, key, outcome, quotes_missing_file),
        ..on_disk
    })
}

/// Only nvlink's output shows which sources it may have looked up.
fn timestamps_of_linked_sources(
    view: View,
    outcome: &Outcome,
    run: Run,
) -> Result<Vec<Timestamp>, String> {
    let mut timestamps = Vec::new();
    for cubin in outcome.contents().filter(|bytes| whole::is_elf(bytes)) {
        let sources = line_table::source_files(cubin).ok_or("a line table has an unknown form")?;
        for source in sources {
            let path = view.cwd.join(as_path(&source));
            let is_settled = |stamp| view.digests.clocks.is_settled(&path, stamp, run.started);
            if !Stamp::of(&path).is_none_or(is_settled) {
                return Err(format!("{source} changed during the link"));
            }
            timestamps.push(view.timestamp(&view.bases.portable(&source)));
        }
    }
    Ok(timestamps)
}

/// Whether an output's line markers name a path that the input's do not. The tool has then changed
/// a path, in a way that may hide a base.
fn has_invented_marker(key: &Key, outcome: &Outcome) -> bool {
    let Some(quotes) = &key.quotes else {
        return false;
    };
    let known = markers::named_files(&quotes.text.bytes);
    let mut written = outcome.contents().flat_map(markers::named_files);
    written.any(|name| name.starts_with(b"/") && !known.contains(&name))
}

/// The portable names of the user's files whose lines the outcome may repeat.
fn quoted_files(quotes: &Quotes, outcome: &Outcome) -> HashSet<BString> {
    if quotes.into == QuotedInto::Messages && outcome.messages.is_empty() {
        return HashSet::new();
    }
    let mut names = markers::named_files(&quotes.text.bytes);
    names.retain(|name| !is_intermediate(name));
    if quotes.into == QuotedInto::Messages {
        names = outcome.maybe_mentioned(names).collect();
    }
    names
}
