//! The journal keeps the events of recent calls, each as one line of JSON.
//!
//! It has two files. When the current one is full it replaces the previous one, which bounds the
//! journal's size without ever rewriting it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::event::Event;

pub(super) const CURRENT: &str = "v1/journal.jsonl";
pub(super) const PREVIOUS: &str = "v1/journal.old.jsonl";
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Outside `nvcache run`, a pause of five minutes between calls separates two builds.
const BUILD_GAP_MICROS: u64 = 5 * 60 * 1_000_000;

/// Adds an event. The caller must hold the lock of the statistics, which also guards the journal.
pub(super) fn append(cache_dir: &Path, event: &Event) -> io::Result<()> {
    let path = cache_dir.join(CURRENT);
    let mut file = OpenOptions::new().append(true).create(true).open(&path)?;
    // The newline comes first, so that a line which a full disk cut short does not spoil this one.
    let mut line = vec![b'\n'];
    serde_json::to_writer(&mut line, event)?;
    file.write_all(&line)?;
    if file.metadata()?.len() > MAX_FILE_BYTES {
        fs::rename(path, cache_dir.join(PREVIOUS))?;
    }
    Ok(())
}

/// Returns the events whose JSON contains `needle`, oldest first. Searching the text is much
/// quicker than parsing every line. Damaged lines are skipped.
pub fn read(cache_dir: &Path, needle: &str) -> Vec<Event> {
    let mut events = Vec::new();
    for name in [PREVIOUS, CURRENT] {
        let text = fs::read(cache_dir.join(name)).unwrap_or_default();
        for line in text.lines() {
            if line.contains_str(needle)
                && let Ok(event) = serde_json::from_slice(line)
            {
                events.push(event);
            }
        }
    }
    events
}

/// Returns the events of the latest build, oldest first.
///
/// If the latest call was made under `nvcache run`, the build is that run. Otherwise it reaches
/// back to the last long pause or the last run.
pub fn last_build(cache_dir: &Path) -> Vec<Event> {
    let mut events = read(cache_dir, "");
    let Some(latest) = events.last() else {
        return events;
    };
    if latest.run.is_some() {
        let run = latest.run.clone();
        events.retain(|event| event.run == run);
        return events;
    }

    // Events are in the order in which calls ended, so an earlier one may have started later.
    let mut build_start = latest.start;
    let mut build = Vec::new();
    for event in events.into_iter().rev() {
        let end = event.start + event.micros;
        if event.run.is_some() || end + BUILD_GAP_MICROS < build_start {
            break;
        }
        build_start = build_start.min(event.start);
        build.push(event);
    }
    build.reverse();
    build
}
