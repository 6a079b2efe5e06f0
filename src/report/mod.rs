//! This module remembers what calls did, for `--show-stats`, `explain` and `trace`.
//!
//! Each call fills in an [`Event`] and publishes it at its end. `stats` adds the event to the
//! totals, and `journal` keeps the recent events whole. `history` compares a call with the last one
//! for the same output, to say why it missed.

pub mod causes;
mod event;
pub mod history;
pub mod journal;
pub mod stats;

use std::io;
use std::path::Path;

use crate::config::{Config, Limit};
use crate::store::{Disk, Usage};
pub use event::*;
use stats::StatsChange;

impl Event {
    /// Ends the call: adds it to the totals and to the journal.
    pub fn publish(mut self, config: &Config, usage: &Usage) {
        self.micros = now().saturating_sub(self.start);
        tracing::info!(
            output = self.output,
            outcome = ?self.outcome,
            causes = ?self.causes,
            micros = self.micros,
        );
        let has_failed_outside_run = self.outcome == CallOutcome::Failed && self.run.is_none();
        let journaled = journal::append(&config.dir, config.max_size, &self);
        let counted = stats::update(&config.dir, StatsChange::Call(self.into(), usage.clone()));
        let disk = Disk::new(&config.dir, config.max_size);
        disk.keep_private();
        // A build may expect a compile to fail, so under `nvcache run` only the build's status
        // counts.
        if has_failed_outside_run {
            disk.mark_failed_build();
        }
        // The user gets no warning here, because the store has given one if the cache is not
        // writable.
        if let Err(error) = journaled.and(counted) {
            tracing::warn!("cannot update the statistics: {error}");
        }
    }
}

/// Turns the published call that began at `start` and was to write `output` into a bypass.
///
/// A call is published before the shim writes its outputs, because waiting for the shim would add a
/// round trip to every hit. This corrects the rare call whose outputs then cannot be written.
pub fn correct_to_bypass(
    cache_dir: &Path,
    start: u64,
    output: &str,
    reason: &str,
    detail: &str,
) -> io::Result<()> {
    let published = journal::read(cache_dir, &format!("{{\"start\":{start},"));
    let Some(was) = published.into_iter().rfind(|it| it.output == output) else {
        return Ok(());
    };
    let mut is = Event {
        outcome: CallOutcome::Bypassed,
        direct: false,
        saved_millis: 0,
        bypass_reason: Some(reason.into()),
        causes: vec![format!("{reason}: {detail}")],
        is_correction: true,
        ..was.clone()
    };
    // The stages that ran did take their time, but those that were reused saved none.
    is.stages.retain(|stage| stage.outcome != StageOutcome::Hit);
    // The limit is not known here. The next call applies it.
    journal::append(cache_dir, Limit::Unknown, &is)?;
    let (was, is) = (was.into(), is.into());
    stats::update(cache_dir, StatsChange::Recount { was, is })
}
