//! The history keeps the last call for each output. Comparing the next call with it explains a
//! miss, and shows when the same input changes in every build.
//!
//! A note of the history starts with a digest that names the entry which the call hit, or with
//! zeros if it had to do work. The rest is a [`LastCall`], encoded and compressed with zstd.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::causes::{self, Cause, Wording};
use super::event::{CallOutcome, Event};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::Fields;
use crate::store::notes::{self, Notes, Topic};
use crate::store::{Disk, EntryId};

/// An output churns once the same input has changed in this many misses in a row.
const CHURN_THRESHOLD: u32 = 3;
/// The digest at the start of the note of a call that was not a direct hit.
const NO_HIT: Digest = Digest([0; 32]);
const COMPRESSION_LEVEL: i32 = 1;

/// Everything that a call's result depends on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub call: Fields,
    /// The name of each stage, as `StageEvent::name` gives it, and the fields of its key.
    pub stages: Vec<(String, Fields)>,
}

impl Snapshot {
    /// If several stages have one name, only the first is returned.
    fn stages_by_name(&self) -> HashMap<&str, &Fields> {
        let last_first = self.stages.iter().rev();
        last_first
            .map(|(name, fields)| (&name[..], fields))
            .collect()
    }
}

/// What a note of the history holds. The order and the types of the fields are a stored format.
#[derive(Serialize, Deserialize)]
struct LastCall {
    snapshot: Snapshot,
    streak: Streak,
}

/// A series of misses in which the same inputs changed every time.
#[derive(Default, Serialize, Deserialize)]
struct Streak {
    /// The number of misses. The call that the first of them was compared with is not counted.
    length: u32,
    /// The inputs that changed in every one of the misses.
    inputs: Vec<String>,
    /// The entries that these calls stored, and that have not been demoted yet.
    entries: Vec<EntryId>,
}

impl Streak {
    /// Returns the state after a call that stored `entries` but is not part of any streak.
    fn none(entries: Vec<EntryId>) -> Self {
        Self {
            entries,
            ..Self::default()
        }
    }

    /// Returns the streak after one more miss, which `changed_inputs` caused and which stored
    /// `entries`.
    fn after_miss(self, changed_inputs: Vec<String>, mut entries: Vec<EntryId>) -> Self {
        let mut changed_again = changed_inputs.clone();
        changed_again.retain(|input| self.inputs.contains(input));
        // The call before a streak stored the first value of the changing input, so its entries
        // belong to the streak too, unless that call was part of another one.
        if !changed_again.is_empty() || self.length == 0 {
            entries.extend(self.entries);
        }
        let (length, inputs) = if changed_again.is_empty() {
            (1, changed_inputs)
        } else {
            (self.length + 1, changed_again)
        };
        Self {
            length,
            inputs,
            entries,
        }
    }
}

/// An output that misses in build after build because the same input changes each time, as a
/// timestamp in a flag does. Its note has the name of the history's note that holds the streak.
#[derive(Serialize, Deserialize)]
pub struct Churn {
    pub output: String,
    /// The number of misses in a row.
    pub misses: u32,
    /// The inputs that changed every time.
    pub inputs: Vec<String>,
}

/// Returns the outputs that keep missing, those with the most misses first.
pub fn churning(cache_dir: &Path) -> Vec<Churn> {
    let notes = Notes::new(cache_dir, Topic::Churn);
    let parsed = notes.read_all().map(|json| serde_json::from_slice(&json));
    let mut outputs: Vec<Churn> = parsed.flatten().collect();
    outputs.sort_by_cached_key(|churn| (Reverse(churn.misses), churn.output.clone()));
    outputs
}

pub fn forget_churn(cache_dir: &Path) {
    Notes::new(cache_dir, Topic::Churn).clear();
}

/// What a call was compared with.
#[derive(PartialEq)]
pub enum Precedent {
    SameOutput,
    /// A call for files of the same names, in other directories.
    SameNames,
    None,
}

/// The history of one output.
pub struct History<'a> {
    disk: &'a Disk,
    calls: Notes,
    churn: Notes,
    /// Every call is written under both names. The first comes from the output's whole path. The
    /// second leaves out the directories, for builds that use a new directory each time.
    names: [String; 2],
}

impl<'a> History<'a> {
    pub fn of(disk: &'a Disk, event: &Event) -> Self {
        let by_path = ["", &event.output];
        let by_base_names = [base_name(&event.source), base_name(&event.output)];
        Self {
            disk,
            calls: Notes::new(disk.cache_dir(), Topic::History),
            churn: Notes::new(disk.cache_dir(), Topic::Churn),
            names: [by_path, by_base_names].map(|parts| Digest::of_parts(parts).short()),
        }
    }

    /// Saves a hit on `entry`. The usual case is the same hit as last time, which costs one short
    /// read and does not call `snapshot`.
    pub fn save_hit(&self, entry: EntryId, snapshot: impl FnOnce() -> Snapshot) {
        let hit = Digest::of_parts([entry.key, entry.variant]);
        if read_hit(&self.calls.path(&self.names[0])) == Some(hit) {
            return;
        }
        self.save(hit, snapshot(), Streak::default());
    }

    /// Adds the causes of a call that had to do work, and saves the call for next time.
    /// `stored` are the entries that the call made. `likely_cause` is added if the call's own key
    /// and files show no change.
    pub fn explain(
        &self,
        event: &mut Event,
        snapshot: Snapshot,
        stored: Vec<EntryId>,
        wording: &dyn Wording,
        likely_cause: Option<&str>,
    ) -> Precedent {
        // A direct hit of ptxas comes here too, because its one stage is its record.
        if event.direct {
            self.save(NO_HIT, snapshot, Streak::default());
            return Precedent::SameOutput;
        }
        let Some((name, last_call)) = self.find_last_call() else {
            let cause = if notes::has_dropped_history(self.disk.cache_dir()) {
                "this is the first call for this output, or the last one was evicted or cleared"
            } else {
                "this is the first call for this output"
            };
            event.causes.push(cause.into());
            self.save(NO_HIT, snapshot, Streak::none(stored));
            return Precedent::None;
        };

        let before = &last_call.snapshot;
        let changes = explain_changes(event, before, &snapshot, wording, likely_cause);
        let changed_inputs = input_names(changes);
        let mut streak = if event.outcome == CallOutcome::Hit || changed_inputs.is_empty() {
            Streak::none(stored)
        } else {
            last_call.streak.after_miss(changed_inputs, stored)
        };

        if streak.length >= CHURN_THRESHOLD {
            self.report_churn(name, event, &mut streak);
        }
        self.save(NO_HIT, snapshot, streak);
        if name == self.names[0] {
            Precedent::SameOutput
        } else {
            Precedent::SameNames
        }
    }

    /// Returns what the last call for this very output depended on.
    pub fn last_snapshot(&self) -> Option<Snapshot> {
        Some(decode_last_call(&self.calls.read(&self.names[0])?)?.snapshot)
    }

    /// Returns the last call, and the name that it was found under.
    fn find_last_call(&self) -> Option<(&str, LastCall)> {
        self.names.iter().find_map(|name| {
            let last_call = decode_last_call(&self.calls.read(name)?)?;
            Some((name.as_str(), last_call))
        })
    }

    /// Writes the note about an output that churns, and makes its entries the first to be evicted.
    fn report_churn(&self, name: &str, event: &Event, streak: &mut Streak) {
        let entries = std::mem::take(&mut streak.entries);
        // A file may keep changing because someone is editing it, and the next edit reuses stages.
        let may_be_edits = streak.inputs.iter().all(|it| it.starts_with(causes::FILE));
        if !may_be_edits {
            entries.into_iter().for_each(|id| self.disk.demote(id));
        }
        let churn = Churn {
            output: event.output.clone(),
            misses: streak.length + 1,
            inputs: streak.inputs.clone(),
        };
        let json = serde_json::to_vec(&churn).unwrap_or_default();
        self.churn.write(name, &json);
    }

    fn save(&self, hit: Digest, snapshot: Snapshot, streak: Streak) {
        if streak.length < CHURN_THRESHOLD {
            self.names.iter().for_each(|name| self.churn.remove(name));
        }
        let encoded = codec::encode(&LastCall { snapshot, streak });
        let Ok(compressed) = zstd::bulk::compress(&encoded, COMPRESSION_LEVEL) else {
            return;
        };
        let bytes = [hit.as_ref(), &compressed].concat();
        for name in &self.names {
            self.calls.write(name, &bytes);
        }
    }
}

/// Adds the differences between two calls to the event and to its stages that missed. Returns those
/// that it gave as the causes of the whole call.
fn explain_changes(
    event: &mut Event,
    before: &Snapshot,
    after: &Snapshot,
    wording: &dyn Wording,
    likely_cause: Option<&str>,
) -> Vec<Cause> {
    let old_stages = before.stages_by_name();
    let new_stages = after.stages_by_name();
    let mut changes_by_stage = HashMap::new();
    let mut first_stage_change = None;
    for stage in event.stages.iter_mut().filter(|stage| stage.has_missed()) {
        let name = stage.name();
        if let Some((old, new)) = old_stages.get(&name[..]).zip(new_stages.get(&name[..])) {
            let compare = || causes::between(old, new, wording);
            let changes = changes_by_stage.entry(name).or_insert_with(compare);
            stage.causes.extend(texts(changes));
            first_stage_change = first_stage_change.or_else(|| changes.first().cloned());
        }
    }

    let mut changes = causes::between(&before.call, &after.call, wording);
    if changes.is_empty() {
        event.causes.extend(likely_cause.map(String::from));
        // The changes in later stages usually follow from the first.
        changes.extend(first_stage_change);
    }
    event.causes.extend(texts(&changes));
    if event.causes.is_empty() {
        let cause = match event.outcome {
            CallOutcome::Hit => {
                "nothing changed, but the last call left no record, or that was evicted"
            }
            _ => "nothing changed: the entry was evicted or cleared",
        };
        event.causes.push(cause.into());
    }
    changes
}

fn texts(causes: &[Cause]) -> Vec<String> {
    causes.iter().map(|cause| cause.text.clone()).collect()
}

fn input_names(causes: Vec<Cause>) -> Vec<String> {
    let mut names: Vec<String> = causes.into_iter().map(|cause| cause.input).collect();
    names.retain(|name| !name.is_empty());
    names.dedup();
    names
}

fn read_hit(file: &Path) -> Option<Digest> {
    let mut hit = Digest::default();
    File::open(file).ok()?.read_exact(&mut hit.0).ok()?;
    Some(hit)
}

fn decode_last_call(bytes: &[u8]) -> Option<LastCall> {
    let compressed = bytes.get(size_of::<Digest>()..)?;
    let decoder = zstd::Decoder::new(compressed).ok()?;
    let mut bounded = decoder.take(codec::LIMIT as u64);
    let mut encoded = Vec::new();
    bounded.read_to_end(&mut encoded).ok()?;
    codec::decode(&encoded)
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::StageEvent;
    use crate::report::causes::AsGiven;

    /// Searching all these stages for each of them would take far longer than anyone waits.
    #[test]
    fn a_huge_number_of_stages_is_explained() {
        let mut event = Event::default();
        event.stages.extend((0..300_000).map(|number| StageEvent {
            tool: "cicc".into(),
            target: number.to_string(),
            ..StageEvent::default()
        }));
        let [before, after] = ["-O2", "-O3"].map(|flag| {
            let mut fields = Fields::default();
            fields.flag(flag);
            let stages = event.stages.iter().map(|it| (it.name(), fields.clone()));
            Snapshot {
                call: Fields::default(),
                stages: stages.collect(),
            }
        });
        explain_changes(&mut event, &before, &after, &AsGiven, None);
        assert_eq!(event.causes, ["flag -O2 changed to -O3"]);
        assert!(event.stages.iter().all(|it| it.causes == event.causes));
    }
}
