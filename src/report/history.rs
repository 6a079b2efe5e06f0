//! The history keeps the last call for each output. Comparing the next call with it explains a
//! miss, and shows when the same input changes in every build.
//!
//! A history file starts with a digest that names the entry which the call hit, or with zeros if it
//! had to do work. The rest is a [`LastCall`], encoded and compressed with zstd.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::causes::{self, Cause, Wording};
pub use super::churn::Churn;
#[cfg(feature = "cli")]
pub use super::churn::{churning, forget_churn};
use super::event::{Event, Outcome};
use super::{churn, generated};
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::as_path;
use crate::base::{codec, files};
use crate::store::{Disk, EntryId};

const DIRECTORY: &str = "v1/history";
/// The files are spread over 256 subdirectories, each of which keeps its newest ones.
const MAX_FILES_PER_SHARD: usize = 64;
/// An output churns once the same input has changed in this many misses in a row.
const CHURN_THRESHOLD: u32 = 3;
/// The digest at the start of the file of a call that was not a direct hit.
const NO_HIT: Digest = Digest([0; 32]);
const COMPRESSION_LEVEL: i32 = 1;
/// A snapshot lists the files that changed as a stage of this name, which keeps the stored format.
const CHANGED_FILES: &str = "changed files";

/// Everything that a call's result depends on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub call: Fields,
    /// The name of each stage, as `StageEvent::name` gives it, and the fields of its key.
    pub stages: Vec<(String, Fields)>,
}

impl Snapshot {
    /// Of several stages with one name, the first stands for all.
    fn stages_by_name(&self) -> HashMap<&str, &Fields> {
        let last_first = self.stages.iter().rev();
        last_first
            .map(|(name, fields)| (&name[..], fields))
            .collect()
    }
}

/// What a history file holds. The order and the types of the fields are a stored format.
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
        if !changed_again.is_empty() {
            entries.extend(self.entries);
            return Self {
                length: self.length + 1,
                inputs: changed_again,
                entries,
            };
        }
        // A new streak begins. The call before it stored the first value of the changing input, so
        // its entries belong to the streak, unless that call was part of another one.
        if self.length == 0 {
            entries.extend(self.entries);
        }
        Self {
            length: 1,
            inputs: changed_inputs,
            entries,
        }
    }
}

/// The history of one output. Every call is written to both of its files.
pub struct History<'a> {
    disk: &'a Disk,
    /// The file for the output's whole path.
    by_path: PathBuf,
    /// The file for the source's and the output's names without their directories. It serves builds
    /// that use a new directory each time.
    by_names: PathBuf,
}

impl<'a> History<'a> {
    pub fn of(disk: &'a Disk, event: &Event) -> Self {
        let cache_dir = disk.cache_dir();
        let file_for = |source: &str, output: &str| {
            let name = Digest::of_parts([source, output]).short();
            let shard = &name[..2];
            cache_dir.join(DIRECTORY).join(shard).join(&name)
        };
        Self {
            disk,
            by_path: file_for("", &event.output),
            by_names: file_for(base_name(&event.source), base_name(&event.output)),
        }
    }

    /// Notes a hit on `entry`. The usual case is the same hit as last time, which costs one short
    /// read and does not call `snapshot`.
    pub fn note_hit(&self, entry: EntryId, snapshot: impl FnOnce() -> Snapshot) {
        let hit = Digest::of_parts([entry.key, entry.variant]);
        if read_hit(&self.by_path) == Some(hit) {
            return;
        }
        self.save(hit, snapshot(), Streak::default());
        self.clear_churn();
    }

    /// Adds the causes of a call that had to do work, and notes the call for next time.
    /// `likely_cause` is given if the call's own key and files show no change.
    ///
    /// `stored` are the entries that the call made. If the output churns they will never be hit, so
    /// they are made the first to be evicted.
    pub fn explain(
        &self,
        event: &mut Event,
        mut snapshot: Snapshot,
        stored: Vec<EntryId>,
        wording: &dyn Wording,
        likely_cause: Option<&str>,
    ) {
        // A direct hit of ptxas comes here too, because its one stage is its record.
        if event.direct {
            self.save(NO_HIT, snapshot, Streak::default());
            self.clear_churn();
            return;
        }
        let Some((file, last_call)) = self.find_last_call() else {
            let cause = if self.disk.has_dropped_notes() {
                "this is the first call for this output, or the last one was evicted or cleared"
            } else {
                "this is the first call for this output"
            };
            event.causes.push(cause.into());
            self.save(NO_HIT, snapshot, Streak::none(stored));
            return;
        };

        let before = &last_call.snapshot;
        let changes = explain_changes(event, before, &snapshot, wording, likely_cause);
        let edited = edited_by_people(&changes, before, &mut snapshot, wording);
        let changed_inputs = input_names(changes);
        let mut streak = if event.outcome == Outcome::Hit || changed_inputs.is_empty() {
            Streak::none(stored)
        } else {
            last_call.streak.after_miss(changed_inputs, stored)
        };

        let mut unstable = streak.inputs.clone();
        unstable.retain(|input| !edited.contains(input));
        let is_long = streak.length >= CHURN_THRESHOLD;
        let entries = if is_long {
            std::mem::take(&mut streak.entries)
        } else {
            Vec::new()
        };
        if is_long && !unstable.is_empty() {
            for entry in entries {
                self.disk.demote(entry);
            }
            let churn = Churn {
                output: event.output.clone(),
                misses: streak.length + 1,
                inputs: unstable,
            };
            churn::save(self.disk.cache_dir(), churn_note_name(file), &churn);
        } else {
            self.clear_churn();
        }
        self.save(NO_HIT, snapshot, streak);
    }

    /// Returns the output's files, with the more exact one first.
    fn files(&self) -> [&Path; 2] {
        [&self.by_path, &self.by_names]
    }

    /// Returns the last call, and the file that it was found in.
    fn find_last_call(&self) -> Option<(&Path, LastCall)> {
        for file in self.files() {
            if let Some(last_call) = read_last_call(file) {
                return Some((file, last_call));
            }
        }
        None
    }

    fn clear_churn(&self) {
        for file in self.files() {
            churn::remove(self.disk.cache_dir(), churn_note_name(file));
        }
    }

    /// Writes both files. The history is safe to lose, so a fault is ignored.
    fn save(&self, hit: Digest, snapshot: Snapshot, streak: Streak) {
        let encoded = codec::encode(&LastCall { snapshot, streak });
        let Ok(compressed) = zstd::bulk::compress(&encoded, COMPRESSION_LEVEL) else {
            return;
        };
        let bytes = [hit.as_ref(), &compressed].concat();
        for file in self.files() {
            let shard = file.parent().unwrap_or(file);
            // The old file is removed first, because some file systems flush a file to the disk
            // when it is renamed over another, which is slow.
            let is_new = fs::remove_file(file).is_err();
            let is_written = files::write_atomically(file, shard, &bytes).is_ok();
            self.disk.count_note(bytes.len());
            if is_new && is_written {
                files::keep_newest(shard, MAX_FILES_PER_SHARD);
            }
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
            Outcome::Hit => {
                "nothing changed, but the last call left no record, or that was evicted"
            }
            _ => "nothing changed: the entry was evicted or cleared",
        };
        event.causes.push(cause.into());
    }
    changes
}

/// Returns the inputs among `changes` that are files which no generator seems to have written. Notes
/// in `after` what the next call needs to tell.
fn edited_by_people(
    changes: &[Cause],
    before: &Snapshot,
    after: &mut Snapshot,
    wording: &dyn Wording,
) -> Vec<String> {
    let earlier = before.stages_by_name().remove(CHANGED_FILES);
    let earlier = earlier.map_or(&[][..], |it| &it.0);
    let mut changed_files = Fields::default();
    let mut edited = Vec::new();
    for change in changes {
        let Some((file, directory)) = change.file.as_ref().zip(wording.directory()) else {
            continue;
        };
        let Some(traits) = generated::examine(&directory.join(as_path(file))) else {
            continue;
        };
        changed_files.content(Label::File, file, traits.unordered_content);
        let is_shuffled = changed_files
            .0
            .last()
            .is_some_and(|it| earlier.contains(it));
        if !traits.looks_generated && !is_shuffled {
            edited.push(change.input.clone());
        }
    }
    after.stages.push((CHANGED_FILES.into(), changed_files));
    edited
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

fn read_last_call(file: &Path) -> Option<LastCall> {
    let bytes = fs::read(file).ok()?;
    let compressed = bytes.get(size_of::<Digest>()..)?;
    let decoder = zstd::Decoder::new(compressed).ok()?;
    let mut bounded = decoder.take(codec::LIMIT as u64);
    let mut encoded = Vec::new();
    bounded.read_to_end(&mut encoded).ok()?;
    codec::decode(&encoded)
}

/// A note about churn has the name of the history file in which the streak was found.
fn churn_note_name(history_file: &Path) -> &OsStr {
    history_file.file_name().unwrap_or_default()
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
