//! The last call for each output, kept to explain the next one and to notice keys that never repeat.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::causes::{self, Cause};
use super::{Event, Outcome, StageOutcome};
use crate::digest::Digest;
use crate::fields::Fields;
use crate::store::{Disk, EntryId};
use crate::{codec, files};

const DIRECTORY: &str = "v1/history";
/// An input that changed in this many misses in a row is flagged.
const CHURN_THRESHOLD: u32 = 3;
const MAX_FILES_PER_SHARD: usize = 64;

/// Everything that a call's result depends on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub call: Fields,
    pub stages: Vec<(String, Fields)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Past {
    snapshot: Snapshot,
    /// The misses in a row so far, and the inputs that changed in every one.
    streak: u32,
    changing: Vec<String>,
    /// What those misses stored, until it is demoted.
    stored: Vec<EntryId>,
}

/// An output that keeps missing.
#[derive(Serialize, Deserialize)]
pub struct Churn {
    pub output: String,
    pub misses: u32,
    pub inputs: Vec<String>,
}

/// The history of one output.
pub struct History {
    own: PathBuf,
    /// The last call with the same file names in any directory, for builds that never reuse a directory.
    namesake: PathBuf,
    churn_directory: PathBuf,
}

impl History {
    pub fn of(dir: &Path, event: &Event) -> Self {
        let path = |parts: [&str; 2]| {
            let name = Digest::of_parts(parts).short();
            dir.join(DIRECTORY).join(&name[..2]).join(name)
        };
        let name = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let namesake = path([&name(&event.source), &name(&event.output)]);
        Self {
            own: path(["", &event.output]),
            namesake,
            churn_directory: dir.join("v1/churn"),
        }
    }

    fn churn_file(&self, of: &Path) -> PathBuf {
        self.churn_directory
            .join(of.file_name().unwrap_or_default())
    }

    /// Notes a hit on `entry`. The usual case, the same hit as last time, costs one short read.
    pub fn note_hit(&self, entry: EntryId, snapshot: impl FnOnce() -> Snapshot) {
        let mut noted = Digest::default();
        let identity = Digest::of_parts([entry.key, entry.variant]);
        if File::open(&self.own)
            .and_then(|mut file| file.read_exact(&mut noted.0))
            .is_err()
            || noted != identity
        {
            self.write(
                identity,
                &Past {
                    snapshot: snapshot(),
                    ..Past::default()
                },
            );
            self.clear_churn();
        }
    }

    /// Fills in the causes of a call that had to do work. `stored` are the entries that it made.
    pub fn explain(
        &self,
        event: &mut Event,
        snapshot: Snapshot,
        stored: Vec<EntryId>,
        disk: &Disk,
    ) {
        let own = read(&self.own);
        let subject = if own.is_some() {
            &self.own
        } else {
            &self.namesake
        };
        let Some(past) = own.or_else(|| read(&self.namesake)) else {
            event
                .causes
                .push("this is the first call for this output".into());
            return self.write(
                Digest::default(),
                &Past {
                    snapshot,
                    stored,
                    ..Past::default()
                },
            );
        };
        let mut changes = causes::between(&past.snapshot.call, &snapshot.call);
        let mut stage_changes = Vec::new();
        for stage in event
            .stages
            .iter_mut()
            .filter(|stage| matches!(stage.outcome, StageOutcome::Miss | StageOutcome::Remote))
        {
            let name = stage.name();
            let [before, after] = [&past.snapshot, &snapshot]
                .map(|of| of.stages.iter().find(|stage| stage.0 == name));
            let Some(((_, before), (_, after))) = before.zip(after) else {
                continue;
            };
            let changes = causes::between(before, after);
            stage.causes = texts(&changes);
            stage_changes.extend(changes);
        }
        if changes.is_empty() {
            changes = stage_changes.into_iter().take(1).collect();
        }
        if changes.is_empty() && event.causes.is_empty() {
            event.causes.push(
                "nothing changed: the entry was evicted or cleared (see NVCACHE_MAX_SIZE)".into(),
            );
        }
        event.causes.extend(texts(&changes));

        let mut changing: Vec<String> = changes
            .into_iter()
            .map(|cause| cause.input)
            .filter(|input| !input.is_empty())
            .collect();
        changing.dedup();
        let mut next = Past {
            snapshot,
            stored,
            ..Past::default()
        };
        if event.outcome != Outcome::Hit && !changing.is_empty() {
            let again: Vec<String> = changing
                .iter()
                .filter(|input| past.changing.contains(input))
                .cloned()
                .collect();
            (next.streak, next.changing) = if again.is_empty() {
                (1, changing)
            } else {
                (past.streak + 1, again)
            };
            if next.streak > 1 || past.streak == 0 {
                next.stored.extend(past.stored);
            }
        }
        if next.streak >= CHURN_THRESHOLD {
            next.stored.drain(..).for_each(|id| disk.demote(id));
            let churn = Churn {
                output: event.output.clone(),
                misses: next.streak + 1,
                inputs: next.changing.clone(),
            };
            let json = serde_json::to_vec(&churn).unwrap_or_default();
            let _ =
                files::write_atomically(&self.churn_file(subject), &self.churn_directory, &json);
        } else {
            self.clear_churn();
        }
        self.write(Digest::default(), &next);
    }

    fn clear_churn(&self) {
        for subject in [&self.own, &self.namesake] {
            let _ = fs::remove_file(self.churn_file(subject));
        }
    }

    fn write(&self, identity: Digest, past: &Past) {
        let Ok(packed) = zstd::bulk::compress(&codec::encode(past), 1) else {
            return;
        };
        let bytes = [identity.as_ref(), &packed].concat();
        for path in [&self.own, &self.namesake] {
            let shard = path.parent().unwrap_or(path);
            // Some file systems flush a file that is renamed over another.
            let is_new = fs::remove_file(path).is_err();
            if files::write_atomically(path, shard, &bytes).is_ok() && is_new {
                files::keep_newest(shard, MAX_FILES_PER_SHARD);
            }
        }
    }
}

fn read(path: &Path) -> Option<Past> {
    let mut encoded = Vec::new();
    let bytes = fs::read(path).ok()?;
    zstd::Decoder::new(bytes.get(32..)?)
        .ok()?
        .take(codec::LIMIT as u64)
        .read_to_end(&mut encoded)
        .ok()?;
    codec::decode(&encoded)
}

fn texts(causes: &[Cause]) -> Vec<String> {
    causes.iter().map(|cause| cause.text.clone()).collect()
}

/// The outputs that keep missing, the worst first.
pub fn churning(dir: &Path) -> Vec<Churn> {
    let read = |file: fs::DirEntry| serde_json::from_slice(&fs::read(file.path()).ok()?).ok();
    let mut all: Vec<Churn> = files::children(&dir.join("v1/churn"))
        .filter_map(read)
        .collect();
    all.sort_by(|a, b| {
        b.misses
            .cmp(&a.misses)
            .then_with(|| a.output.cmp(&b.output))
    });
    all
}

pub fn forget_churn(dir: &Path) {
    let _ = fs::remove_dir_all(dir.join("v1/churn"));
}
