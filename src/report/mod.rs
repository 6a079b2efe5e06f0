//! This module remembers what calls did, for `--show-stats`, `explain` and `trace`.
//!
//! Each call fills in an [`Event`] and publishes it at its end. `stats` adds the event to the
//! totals, `periods` to those of its build and its day, and `journal` keeps the recent events whole.
//! `history` compares a call with the last one for the same output, to say why it missed.

pub mod causes;
mod event;
pub mod history;
pub mod journal;
pub mod periods;
pub mod stats;
mod tally;

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::config::{Config, Limit};
use crate::store::{Disk, Usage};
pub use event::*;
use periods::{PeriodChange, Periods};
use stats::{Stats, StatsChange};
pub use tally::Tally;

impl Event {
    /// Ends the call: adds it to the totals and to the journal.
    pub fn publish(mut self, config: &Config, usage: &Usage) {
        self.micros = now().saturating_sub(self.start);
        self.is_remote_hit = self.outcome == CallOutcome::Hit && usage.remote_hits > 0;
        tracing::info!(
            output = self.output,
            outcome = ?self.outcome,
            causes = ?self.causes,
            micros = self.micros,
        );
        let has_failed_outside_run = self.outcome == CallOutcome::Failed && self.run.is_none();
        let journaled = journal::append(&config.dir, config.max_size, &self);
        let in_periods = Periods::update(&config.dir, PeriodChange::call(&self));
        let counted = Stats::update(&config.dir, StatsChange::Call(self.into(), usage.clone()));
        let disk = Disk::new(&config.dir, config.max_size);
        disk.keep_private();
        // A build may expect a compile to fail, so under `nvcache run` only the build's status
        // counts.
        if has_failed_outside_run {
            disk.mark_failed_build();
        }
        // The user gets no warning here, because the store has given one if the cache is not
        // writable.
        if let Err(error) = journaled.and(in_periods).and(counted) {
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
        is_remote_hit: false,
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
    Periods::update(cache_dir, PeriodChange::recount(&was, &is))?;
    let (was, is) = (was.into(), is.into());
    Stats::update(cache_dir, StatsChange::Recount { was, is })
}

/// Returns the function that adds the outcome of an upload. Uploads are counted apart because they
/// outlast their calls.
#[cfg(feature = "cli")]
pub fn upload_counter(cache_dir: &Path) -> crate::store::remote::UploadListener {
    let cache_dir = cache_dir.to_owned();
    std::sync::Arc::new(move |result| drop(Stats::update(&cache_dir, StatsChange::Upload(result))))
}

/// Adds the time of a bypassed call, which is known only after the call has been published.
pub fn count_bypass_time(cache_dir: &Path, run: Option<String>, reason: &str, time: Duration) {
    if let Some(change) = PeriodChange::bypass_time(run, reason, time) {
        let _ = Periods::update(cache_dir, change);
    }
    let change = StatsChange::BypassTime(reason.into(), time.as_micros() as u64);
    let _ = Stats::update(cache_dir, change);
}
