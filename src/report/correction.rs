//! This file corrects the report of a call whose outputs could not be delivered.
//!
//! A call is published before the shim writes its outputs. Waiting for the shim would add a round
//! trip to every hit, so the rare call that then fails is taken out of the totals and the journal,
//! and is published again as a bypass.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::ByteSlice;

use super::event::{Event, Outcome, StageOutcome};
use super::journal;
use super::stats;
use crate::config::Limit;

/// Turns the call that began at `start` and was to write `output` into a bypass.
pub fn count_as_bypass(
    cache_dir: &Path,
    start: u64,
    output: &str,
    reason: &str,
    detail: &str,
) -> io::Result<()> {
    // A call that is not in the journal could not be published, so nothing is to be corrected.
    let Some(mut event) = take_from_journal(cache_dir, start, output)? else {
        return Ok(());
    };
    let counted = event.clone();

    event.outcome = Outcome::Bypassed;
    event.direct = false;
    event.saved_millis = 0;
    event.bypass_reason = Some(reason.into());
    event.causes = vec![format!("{reason}: {detail}")];
    // The stages that ran did take their time, but those that were reused saved none.
    let stages = &mut event.stages;
    stages.retain(|stage| stage.outcome != StageOutcome::Hit);

    // The next call holds the journal to its own limit.
    journal::append(cache_dir, Limit::Unknown, &event)?;
    // The stages and the faults of the call are still in the totals.
    event.stages.clear();
    event.executor_fault = None;
    event.failed_remotely = 0;
    event.verify_mismatch = false;
    stats::recount_call(cache_dir, counted, event)
}

/// Overwrites the call's line with empty lines, which every reader skips.
fn take_from_journal(cache_dir: &Path, start: u64, output: &str) -> io::Result<Option<Event>> {
    let beginning = format!("{{\"start\":{start},");
    for name in [journal::CURRENT, journal::PREVIOUS] {
        let mut options = OpenOptions::new();
        let Ok(mut file) = options.read(true).write(true).open(cache_dir.join(name)) else {
            continue;
        };
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        for offset in text.rfind_iter(&beginning) {
            let line = text[offset..].lines().next().unwrap_or_default();
            if let Ok(event) = serde_json::from_slice::<Event>(line)
                && event.output == output
                && event.outcome != Outcome::Bypassed
            {
                file.write_all_at(&vec![b'\n'; line.len()], offset as u64)?;
                return Ok(Some(event));
            }
        }
    }
    Ok(None)
}
