//! This file implements `nvcache trace`, which writes the last build in the Trace Event format.
//!
//! A viewer draws each "process" of a trace as a group, and each "thread" as a track in it. Here
//! one group holds the calls, and another their stages.

use std::path::Path;

use anstream::println;
use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cli::style;
use crate::config::Config;
use crate::report::{Event, journal};

/// Each group has its own range of track numbers, since viewers expect them to be unique.
const TRACKS_PER_GROUP: usize = 10_000;

/// One bar in the timeline.
struct Slice {
    name: String,
    start: u64,
    micros: u64,
    details: Value,
}

pub fn write(config: &Config, file: &Path) -> Result<()> {
    let calls = journal::last_build(&config.dir);
    let build_start = calls.iter().map(|call| call.start).min();
    let build_start = build_start
        .with_context(|| format!("no call has reached the cache in {}", config.dir.display()))?;
    let call_slices = calls.iter().map(call_slice).collect();
    let stage_slices = calls.iter().flat_map(stage_slices).collect();
    let mut events = group_events(0, "calls", call_slices, build_start);
    events.extend(group_events(1, "stages", stage_slices, build_start));
    let trace = json!({ "traceEvents": events });
    std::fs::write(file, trace.to_string())
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!(
        "Wrote {} to {}. Open it at https://ui.perfetto.dev.",
        style::count(calls.len() as u64, "call", "calls"),
        file.display()
    );
    Ok(())
}

fn call_slice(call: &Event) -> Slice {
    Slice {
        name: call.source.rsplit('/').next().unwrap_or_default().into(),
        start: call.start,
        micros: call.micros,
        details: json!({ "output": call.output, "outcome": call.outcome, "causes": call.causes }),
    }
}

fn stage_slices(call: &Event) -> impl Iterator<Item = Slice> {
    call.stages.iter().map(|stage| Slice {
        name: stage.name(),
        start: stage.start,
        micros: stage.micros,
        details: json!({ "source": call.source, "outcome": stage.outcome }),
    })
}

/// In the format, the phase `M` is metadata, and `X` is an event with a start and a duration.
fn group_events(group: usize, name: &str, mut slices: Vec<Slice>, build_start: u64) -> Vec<Value> {
    let pid = group + 1;
    let title = json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } });
    let mut events = vec![title];
    // Slices on one track must not overlap, so each goes on the first track that is free.
    let mut busy_until: Vec<u64> = Vec::new();
    slices.sort_by_key(|slice| slice.start);
    for slice in slices {
        let free_track = busy_until.iter().position(|&end| end <= slice.start);
        let track = free_track.unwrap_or_else(|| {
            busy_until.push(0);
            busy_until.len() - 1
        });
        busy_until[track] = slice.start + slice.micros;
        events.push(json!({
            "ph": "X",
            "name": slice.name,
            "ts": slice.start.saturating_sub(build_start),
            "dur": slice.micros,
            "pid": pid,
            "tid": group * TRACKS_PER_GROUP + track + 1,
            "args": slice.details,
        }));
    }
    events
}
