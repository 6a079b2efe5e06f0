//! This file implements `nvcache stats --by`, which shows the totals of each recent build or day.

use std::time::{Duration, SystemTime};

use anstream::println;
use serde_json::json;

use super::summary;
use crate::cli::args::{PeriodKind, ReportFormat};
use crate::cli::style::{self, BOLD, paint};
use crate::config::Config;
use crate::report::Tally;
use crate::report::periods::{Period, Periods};

pub fn show(config: &Config, kind: PeriodKind, format: ReportFormat) {
    let all = Periods::read(&config.dir);
    let (name, mut periods) = match kind {
        PeriodKind::Build => ("builds", all.builds),
        PeriodKind::Day => ("days", all.days),
    };
    periods.sort_by_key(|period| period.start);
    if format == ReportFormat::Json {
        let periods = Vec::from_iter(periods.iter().map(to_json));
        return println!("{}", json!({ name: periods }));
    }
    let headings = [
        "time saved",
        "share",
        "compiles",
        "hit",
        "remote",
        "partly",
        "miss",
        "error",
        "bypassed",
    ];
    println!(
        "{}",
        paint(BOLD, row("Start (UTC)", headings.map(String::from)))
    );
    for Period { start, totals, .. } in &periods {
        let time = timestamp(*start).replace('T', " ");
        let length = match kind {
            PeriodKind::Build => "YYYY-MM-DD hh:mm".len(),
            PeriodKind::Day => "YYYY-MM-DD".len(),
        };
        let cells = [
            style::millis(totals.saved_millis),
            summary::share_saved(totals),
            totals.compiles().to_string(),
            totals.hit.to_string(),
            totals.remote.to_string(),
            totals.partial.to_string(),
            totals.miss.to_string(),
            totals.failed.to_string(),
            totals.bypassed.to_string(),
        ];
        println!("{}", row(&time[..length], cells));
    }
}

fn row(start: &str, [saved, share, counts @ ..]: [String; 9]) -> String {
    let counts = counts.map(|count| format!("{count:>9}")).concat();
    format!("{start:<16}{saved:>13}{share:>13}{counts}")
}

/// Scripts rely on these field names.
fn to_json(period: &Period) -> serde_json::Value {
    let totals = &period.totals;
    json!({
        "start": timestamp(period.start),
        "end": timestamp(period.end),
        "time_saved_millis": totals.saved_millis,
        "time_spent_millis": totals.spent_micros / 1000,
        "compiles": totals.compiles(),
        "hit": totals.hit,
        "remote": totals.remote,
        "partial": totals.partial,
        "miss": totals.miss,
        "failed": totals.failed,
        "bypassed": totals.bypassed,
        "untimed": totals.untimed,
        "other_calls": totals.other_calls,
    })
}

fn timestamp(micros: u64) -> String {
    // A damaged file may give any time, and the format ends with the year 9999.
    const LAST_SECOND: u64 = 253_402_300_799;
    let seconds = (micros / 1_000_000).min(LAST_SECOND);
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    humantime::format_rfc3339_seconds(time).to_string()
}
