//! This file sums up one build in a few words, for `run`, `explain`, `doctor` and the statistics.

use crate::cli::style;
use crate::config::Config;
use crate::report::periods::Totals;
use crate::report::{Event, journal};
use crate::store::Disk;

pub fn of(totals: &Totals) -> String {
    let mut summary = format!("time saved {}", style::millis(totals.saved_millis));
    if totals.compiles() > 0 {
        summary += &format!(", {} of the compile time", share_saved(totals));
    }
    let compiles = style::count(totals.compiles(), "compile", "compiles");
    summary += &format!("; {compiles}: {} hit", totals.hit);
    if totals.remote > 0 {
        let local = totals.hit.saturating_sub(totals.remote);
        summary += &format!(" ({local} local, {} remote)", totals.remote);
    }
    summary += &format!(
        ", {} partly reused, {} missed, {} bypassed",
        totals.partial, totals.miss, totals.bypassed
    );
    if totals.failed > 0 {
        summary += &format!(", {} failed", totals.failed);
    }
    if totals.other_calls > 0 {
        summary += &format!(
            "; {}",
            style::count(totals.other_calls, "other call", "other calls")
        );
    }
    summary
}

/// The time saved, as a share of what the compiles would have taken without the cache.
pub fn share_saved(totals: &Totals) -> String {
    let share = style::percent(totals.saved_millis, totals.plain_millis());
    if totals.untimed > 0 && totals.saved_millis > 0 {
        return format!("at most {share}");
    }
    share
}

/// Returns a warning if the cache could not hold all that the last build used.
pub fn lack_of_room_for_last_build(config: &Config) -> Option<String> {
    // Reading the journal takes a while, and most caches have evicted nothing.
    latest_use_of_evicted(config)?;
    lack_of_room(config, &journal::last_build(&config.dir))
}

/// Eviction takes the oldest files first. So if it took one that `build` had used, the build alone
/// is larger than the cache.
pub fn lack_of_room(config: &Config, build: &[Event]) -> Option<String> {
    let build_start = build.iter().map(|call| call.start).min()?;
    (latest_use_of_evicted(config)? >= build_start).then(|| {
        format!(
            "the cache is too small for this build: files that it had just used were evicted to \
             stay within {}; raise the limit with `nvcache config max_size SIZE`",
            style::limit(config.max_size)
        )
    })
}

fn latest_use_of_evicted(config: &Config) -> Option<u64> {
    let evictions = Disk::read_only(config).evictions();
    (evictions.files > 0).then_some(evictions.latest_use)
}
