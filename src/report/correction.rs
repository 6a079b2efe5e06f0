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
use super::stats::{self, Calls, Stats};

/// Turns the call that began at `start` and was to write `output` into a bypass.
pub fn count_as_bypass(
    cache_dir: &Path,
    start: u64,
    output: &str,
    reason: &str,
    detail: &str,
) -> io::Result<()> {
    stats::update(cache_dir, |stats| {
        // A call that is not in the journal could not be published, so nothing is to be corrected.
        let Some(mut event) = take_from_journal(cache_dir, start, output)? else {
            return Ok(());
        };
        take_from_totals(stats, &event);

        event.outcome = Outcome::Bypassed;
        event.direct = false;
        event.saved_millis = 0;
        event.bypass_reason = Some(reason.into());
        event.causes = vec![format!("{reason}: {detail}")];
        // The stages that ran did take their time, but those that were reused saved none.
        let stages = &mut event.stages;
        stages.retain(|stage| stage.outcome != StageOutcome::Hit);

        // The stages and the faults of the call are still in the totals.
        stats.count(&Event {
            compiler: event.compiler.clone(),
            outcome: event.outcome,
            micros: event.micros,
            bypass_reason: event.bypass_reason.clone(),
            ..Event::default()
        });
        journal::append(cache_dir, &event)
    })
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

/// Takes away the call's outcome, its time, and all that it is said to have saved.
fn take_from_totals(stats: &mut Stats, event: &Event) {
    take_from_calls(&mut stats.calls, event);
    if let Some(calls) = stats.calls_by_compiler.get_mut(&event.compiler) {
        take_from_calls(calls, event);
    }
    subtract(&mut stats.time_saved_millis, event.saved_millis);
    match event.outcome {
        Outcome::Hit => subtract(&mut stats.hit_micros, event.micros),
        _ => subtract(&mut stats.compile_micros, event.micros),
    }
    for stage in &event.stages {
        if stage.outcome == StageOutcome::Hit
            && let Some(totals) = stats.stages.get_mut(&stage.tool)
        {
            subtract(&mut totals.hits, 1);
            subtract(&mut totals.saved_millis, stage.saved_millis);
        }
    }
}

fn take_from_calls(calls: &mut Calls, event: &Event) {
    let with_that_outcome = match event.outcome {
        Outcome::Hit => &mut calls.hit,
        Outcome::Partial => &mut calls.partial,
        Outcome::Miss => &mut calls.miss,
        Outcome::Bypassed => &mut calls.bypassed,
        Outcome::Failed => &mut calls.failed,
    };
    subtract(with_that_outcome, 1);
    subtract(&mut calls.direct, event.direct.into());
}

/// The totals may have been zeroed since the call was counted.
fn subtract(total: &mut u64, amount: u64) {
    *total = total.saturating_sub(amount);
}
