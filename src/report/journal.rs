//! The recent calls, one JSON line each, in two files that take turns.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::Event;

const CURRENT: &str = "v1/journal.jsonl";
const PREVIOUS: &str = "v1/journal.old.jsonl";
const MAX_BYTES: u64 = 16 << 20;
/// Without `nvcache run`, a pause this long separates two builds.
const BUILD_GAP_MICROS: u64 = 300_000_000;

/// The caller holds the lock of the statistics.
pub(super) fn append(dir: &Path, event: &Event) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .open(dir.join(CURRENT))?;
    // The newline comes first, so a line cut short by a full disk spoils no other.
    let mut line = vec![b'\n'];
    serde_json::to_writer(&mut line, event)?;
    file.write_all(&line)?;
    if file.metadata()?.len() > MAX_BYTES {
        fs::rename(dir.join(CURRENT), dir.join(PREVIOUS))?;
    }
    Ok(())
}

/// The events whose line holds `needle`, oldest first.
pub fn read(dir: &Path, needle: &str) -> Vec<Event> {
    let mut events = Vec::new();
    for text in [PREVIOUS, CURRENT]
        .into_iter()
        .filter_map(|name| fs::read(dir.join(name)).ok())
    {
        let lines = text.lines().filter(|line| line.contains_str(needle));
        events.extend(lines.filter_map(|line| serde_json::from_slice::<Event>(line).ok()));
    }
    events
}

/// The calls of the last `nvcache run`, or else those since the last long pause.
pub fn last_build(dir: &Path) -> Vec<Event> {
    let mut events = read(dir, "");
    if let Some(run) = events.last().and_then(|event| event.run.clone()) {
        events.retain(|event| event.run.as_ref() == Some(&run));
        return events;
    }
    let mut build_start = events.last().map_or(0, |event| event.start);
    let belongs = |event: &Event| {
        let is_near = event.start + event.micros + BUILD_GAP_MICROS >= build_start;
        build_start = build_start.min(event.start);
        is_near && event.run.is_none()
    };
    let count = events
        .iter()
        .rev()
        .map(belongs)
        .take_while(|&belongs| belongs)
        .count();
    events.split_off(events.len() - count)
}
