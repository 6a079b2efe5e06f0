//! This module remembers what calls did, for `--show-stats`, `explain` and `timeline`.
//!
//! Each call fills in an [`Event`] and publishes it at its end. `stats` adds the event to the
//! totals, and `journal` keeps the recent events whole. `history` compares a call with the last one
//! for the same output, to say why it missed.

pub mod causes;
mod churn;
#[cfg(feature = "cli")]
pub mod correction;
mod event;
mod generated;
pub mod history;
pub mod journal;
pub mod stats;

use crate::config::Config;
use crate::store::{Access, Disk, Usage};
pub use event::*;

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
        let has_failed_outside_run = self.outcome == Outcome::Failed && self.run.is_none();
        let journaled = journal::append(&config.dir, config.max_size, &self);
        let counted = stats::count_call(&config.dir, self, usage);
        let disk = Disk::new(&config.dir, config.max_size, Access::ReadWrite);
        disk.keep_private();
        // A build may expect a compile to fail. Under `nvcache run`, its own status decides.
        if has_failed_outside_run {
            disk.note_failed_build();
        }
        // This goes only to the log. If the cache cannot be written, the store has reported that.
        if let Err(error) = journaled.and(counted) {
            tracing::warn!("cannot update the statistics: {error}");
        }
    }
}
