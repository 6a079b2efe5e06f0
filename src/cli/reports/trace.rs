//! This file implements `nvcache trace`, which writes the last build in the Trace Event format.
//!
//! A viewer draws each "process" of a trace as a group, and each "thread" as a track in it. Here
//! one group holds the calls, and another their stages.

use std::path::Path;

use anstream::println;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cli::style;
use crate::config::Config;
use crate::report::{Event, journal};

const GROUP_NAMES: [&str; 2] = ["calls", "stages"];
const CALLS: usize = 0;
const STAGES: usize = 1;

/// Each group has its own range of track numbers, since viewers expect them to be unique.
const TRACKS_PER_GROUP: usize = 10_000;

/// One bar in the timeline.
struct Slice {
    /// An index into `GROUP_NAMES`.
    group: usize,
    name: String,
    start: u64,
    micros: u64,
    details: Value,
}

pub fn write(config: &Config, file: &Path) -> Result<()> {
    let calls = journal::last_build(&config.dir);
    ensure!(
        !calls.is_empty(),
        "no call has reached the cache in {}",
        config.dir.display()
    );
    let trace = json!({ "traceEvents": trace_events(slices_of(&calls)) });
    std::fs::write(file, trace.to_string())
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!(
        "Wrote {} to {}. Open it at https://ui.perfetto.dev.",
        style::count(calls.len() as u64, "call", "calls"),
        file.display()
    );
    Ok(())
}

/// Returns a slice for each call and each stage, ordered by their start.
fn slices_of(calls: &[Event]) -> Vec<Slice> {
    let mut slices = Vec::new();
    for call in calls {
        let source_name = call.source.rsplit('/').next().unwrap_or_default();
        slices.push(Slice {
            group: CALLS,
            name: source_name.to_owned(),
            start: call.start,
            micros: call.micros,
            details: json!({
                "output": call.output,
                "outcome": call.outcome,
                "causes": call.causes,
            }),
        });
        for stage in &call.stages {
            slices.push(Slice {
                group: STAGES,
                name: stage.name(),
                start: stage.start,
                micros: stage.micros,
                details: json!({ "source": call.source, "outcome": stage.outcome }),
            });
        }
    }
    slices.sort_by_key(|slice| slice.start);
    slices
}

/// In the format, the phase `M` is metadata, and `X` is an event with a start and a duration.
fn trace_events(slices: Vec<Slice>) -> Vec<Value> {
    let mut events = Vec::new();
    for (group, name) in GROUP_NAMES.iter().enumerate() {
        events.push(json!({
            "ph": "M",
            "name": "process_name",
            "pid": group + 1,
            "args": { "name": name },
        }));
    }
    let build_start = slices.first().map_or(0, |slice| slice.start);
    let mut groups = GROUP_NAMES.map(|_| Tracks::default());
    for slice in slices {
        let track = groups[slice.group].place(&slice);
        events.push(json!({
            "ph": "X",
            "name": slice.name,
            "ts": slice.start - build_start,
            "dur": slice.micros,
            "pid": slice.group + 1,
            "tid": slice.group * TRACKS_PER_GROUP + track + 1,
            "args": slice.details,
        }));
    }
    events
}

/// The tracks of one group. Slices on one track must not overlap.
#[derive(Default)]
struct Tracks {
    busy_until: Vec<u64>,
}

impl Tracks {
    /// Puts the slice on the first track that is free, or on a new one, and returns its index.
    fn place(&mut self, slice: &Slice) -> usize {
        let end = slice.start + slice.micros;
        for (track, busy_until) in self.busy_until.iter_mut().enumerate() {
            if *busy_until <= slice.start {
                *busy_until = end;
                return track;
            }
        }
        self.busy_until.push(end);
        self.busy_until.len() - 1
    }
}
