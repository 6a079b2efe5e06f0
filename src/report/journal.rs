//! The journal keeps the events of recent calls, each as one line of JSON.
//!
//! It has two files. When the current one is full it replaces the previous one, which bounds the
//! journal's size without ever rewriting it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;

use super::event::Event;
use crate::base::files;
use crate::config::Limit;
use crate::store;

const CURRENT: &str = "journal.jsonl";
const PREVIOUS: &str = "journal.old.jsonl";
/// Each file gets a fiftieth of the cache's limit, within these bounds.
const PARTS_OF_LIMIT: u64 = 50;
const LEAST_FILE_BYTES: u64 = 128 << 10;
const MOST_FILE_BYTES: u64 = 16 << 20;
/// Outside `nvcache run`, a pause of five minutes between calls separates two builds.
pub(super) const BUILD_GAP_MICROS: u64 = 5 * 60 * 1_000_000;

/// Adds an event. It is one write to the end of the file, so writers need no lock.
pub(super) fn append(cache_dir: &Path, limit: Limit, event: &Event) -> io::Result<()> {
    let path = store::root(cache_dir).join(CURRENT);
    let open = || files::open_or_create(&path, OpenOptions::new().append(true));
    let mut file = open()?;
    if file.metadata()?.len() > max_file_bytes(limit) {
        retire(cache_dir, file.metadata()?.ino())?;
        file = open()?;
    }
    // The newline comes first, so that a line which a full disk cut short does not spoil this one.
    let mut line = vec![b'\n'];
    serde_json::to_writer(&mut line, event)?;
    file.write_all(&line)
}

fn max_file_bytes(limit: Limit) -> u64 {
    limit.share(PARTS_OF_LIMIT, LEAST_FILE_BYTES, MOST_FILE_BYTES)
}

/// Makes the full file the previous one, unless another writer has done so.
fn retire(cache_dir: &Path, full_inode: u64) -> io::Result<()> {
    let path = store::root(cache_dir).join(CURRENT);
    // The lock keeps two writers from both renaming. If it is held, the rename goes ahead anyway:
    // the holder may be stopped, and the race loses only older events.
    let _lock = files::lock_if_free(&path)?;
    if path.metadata()?.ino() == full_inode {
        fs::rename(path, store::root(cache_dir).join(PREVIOUS))?;
    }
    Ok(())
}

/// Removes all events.
pub fn clear(cache_dir: &Path) {
    for name in [PREVIOUS, CURRENT] {
        let _ = fs::remove_file(store::root(cache_dir).join(name));
    }
}

/// Returns the events whose JSON contains `needle`, oldest first. Searching the text is much
/// quicker than parsing every line. Damaged lines are skipped, and so are corrected events.
pub fn read(cache_dir: &Path, needle: &str) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for name in [PREVIOUS, CURRENT] {
        let text = fs::read(store::root(cache_dir).join(name)).unwrap_or_default();
        for line in text.lines() {
            if line.contains_str(needle)
                && let Ok(mut event) = serde_json::from_slice::<Event>(line)
            {
                if std::mem::take(&mut event.is_correction) {
                    events.retain(|earlier| {
                        (earlier.start, &earlier.output) != (event.start, &event.output)
                    });
                }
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
    since_last_pause(events, |event| event.run.is_none())
}

/// Returns the events of the latest runs, if those followed each other as the steps of a CI job do.
pub fn last_steps(cache_dir: &Path) -> Vec<Event> {
    since_last_pause(read(cache_dir, ""), |event| event.run.is_some())
}

/// Returns the last events, back to a long pause or to an event for which `belongs` is false.
fn since_last_pause(events: Vec<Event>, belongs: fn(&Event) -> bool) -> Vec<Event> {
    // Events are in the order in which calls ended, so an earlier one may have started later.
    let mut build_start = events.last().map_or(0, |latest| latest.start);
    let mut build = Vec::new();
    for event in events.into_iter().rev() {
        let end = event.start + event.micros;
        if !belongs(&event) || end + BUILD_GAP_MICROS < build_start {
            break;
        }
        build_start = build_start.min(event.start);
        build.push(event);
    }
    build.reverse();
    build
}
