//! This file sums up one build in a few words, for `run`, `explain`, `doctor` and the statistics.

use crate::cli::style;
use crate::config::Config;
use crate::report::stats::Stats;
use crate::report::{Event, journal};
use crate::store::Disk;

pub fn of(stats: &Stats) -> String {
    let calls = &stats.calls;
    let mut outcomes = format!(
        "{} hit, {} partly reused, {} missed, {} bypassed",
        calls.hit, calls.partial, calls.miss, calls.bypassed
    );
    if calls.failed > 0 {
        outcomes += &format!(", {} failed", calls.failed);
    }
    format!(
        "{}: {outcomes}; hit rate {}; time saved {}",
        style::count(calls.total(), "call", "calls"),
        style::percent(calls.hit, calls.cacheable()),
        style::millis(stats.time_saved_millis),
    )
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
