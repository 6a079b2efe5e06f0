//! This file implements `--show-stats`, as a table for people and as JSON for scripts.

use std::collections::BTreeMap;
use std::time::Duration;

use anstream::println;
use anstyle::Style;
use serde_json::json;

use super::{stand_in, summary};
use crate::cli::args::ReportFormat;
use crate::cli::style::{self, BAD, BOLD, GOOD, NOTABLE, PLAIN, paint, printable};
use crate::config::settings::without_credentials;
use crate::config::{Config, Service};
use crate::daemon::shim;
use crate::report::history::{self, Churn};
use crate::report::stats::{Calls, Stats};
use crate::report::{C_COMPILER, CXX_COMPILER, Tally};
use crate::store::{Disk, Evictions};

/// The table lists stages in the order in which a compile runs them.
const STAGE_ORDER: &[&str] = &[
    "preprocess",
    "cudafe++",
    "probe",
    "cicc",
    "ptxas",
    "tileiras",
    "nvlink",
    "fatbinary",
    "precompile",
    "host compile",
    "assemble",
];

/// How much of the statistics a table shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Usual,
    Advanced,
}

/// Everything that the statistics are made from.
struct Facts {
    stats: Stats,
    churning: Vec<Churn>,
    size: u64,
    /// The number of the precompiled headers, and their size.
    precompiled: (u64, u64),
    evictions: Evictions,
    lack_of_room: Option<String>,
}

pub fn show(config: &Config, format: ReportFormat, detail: Detail) {
    let disk = Disk::read_only(config);
    let facts = Facts {
        stats: Stats::read(&config.dir),
        churning: history::churning(&config.dir),
        size: disk.size(),
        precompiled: disk.count_precompiled(),
        evictions: disk.evictions(),
        lack_of_room: summary::lack_of_room_for_last_build(config),
    };
    if let Some(doubt) = config.max_size.doubt(facts.size) {
        shim::warn(&doubt);
    }
    match format {
        ReportFormat::Text => print_table(config, &facts, detail),
        ReportFormat::Json => println!("{}", to_json(config, &facts)),
    }
}

/// The `stats` object has sccache's field names, so that scripts written for sccache can read it.
/// Its numbers count calls, not stages.
fn to_json(config: &Config, facts: &Facts) -> serde_json::Value {
    let stats = &facts.stats;
    let by_language = stats.calls_by_language();
    // sccache leaves out a count of zero, but scripts may expect the one for CUDA.
    let counts = |count: fn(&Calls) -> u64| {
        let mut counts = BTreeMap::from([("CUDA", 0)]);
        for (language, calls) in by_language.iter().filter(|(_, calls)| count(calls) > 0) {
            *counts
                .entry(stand_in::sccache_language(language))
                .or_default() += count(calls);
        }
        json!({ "counts": counts })
    };
    let faults = match stats.host_cache_faults {
        0 => json!({ "CUDA": stats.cache_faults }),
        of_host => json!({ "CUDA": stats.cache_faults.saturating_sub(of_host), "C/C++": of_host }),
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cache_location": format!("Local disk: {:?}", config.dir),
        "cache_size": facts.size,
        "max_cache_size": config.max_size.bytes(),
        "stats": {
            "compile_requests": stats.calls.total(),
            "requests_executed": stats.calls.total() - stats.calls.bypassed,
            "cache_writes": stats.calls_stored,
            "cache_write_errors": stats.calls_not_stored,
            "cache_hits": counts(|calls| calls.hit),
            "cache_misses": counts(|calls| calls.miss + calls.partial),
            "cache_errors": { "counts": faults },
            "cache_write_duration": Duration::from_micros(stats.write_micros),
            "cache_read_hit_duration": Duration::from_micros(stats.hit_micros),
            "compiler_write_duration": Duration::from_micros(stats.compile_micros),
        },
        "calls": stats.calls,
        "calls_by_compiler": stats.calls_by_compiler,
        "calls_by_language": by_language,
        "bypass_reasons": stats.bypass_reasons,
        "stages": stats.stages,
        "time_saved_millis": stats.time_saved_millis,
        "time_spent_millis": stats.totals().spent_micros / 1000,
        "bypassed_compiles": stats.totals().bypassed,
        "verify_mismatches": stats.verify_mismatches,
        "remote": stats.remote,
        "executor": stats.executor,
        "keeps_missing": facts.churning,
        "bypass_micros": stats.bypass_micros,
        "evictions": { "files": facts.evictions.files, "bytes": facts.evictions.bytes },
        "precompiled_headers": { "files": facts.precompiled.0, "bytes": facts.precompiled.1 },
        "too_small": facts.lack_of_room.is_some(),
    })
}

fn print_table(config: &Config, facts: &Facts, detail: Detail) {
    let stats = &facts.stats;
    let share = format!(
        "{} of the compile time",
        summary::share_saved(&stats.totals())
    );
    let share = if stats.totals().compiles() > 0 {
        &share[..]
    } else {
        ""
    };
    print_row(
        BOLD,
        "Time saved",
        style::millis(stats.time_saved_millis),
        share,
    );
    print_calls(stats);
    print_stages(stats);
    if detail == Detail::Advanced {
        print_languages(stats);
        print_times(stats);
    }
    println!();
    print_totals(config, facts);
    print_remote_cache(config, stats);
    print_executor(config, stats);
    if let Some(warning) = &facts.lack_of_room {
        println!("\n{} {warning}", paint(NOTABLE, "Warning:"));
    }
    if !facts.churning.is_empty() {
        println!("\n{}", paint(NOTABLE, "Outputs that keep missing"));
        for line in describe_churn(&facts.churning) {
            println!("  {}", printable(line));
        }
    }
}

fn print_calls(stats: &Stats) {
    let calls = &stats.calls;
    let compiles = stats.totals().compiles();
    let share = |count| style::percent(count, compiles);
    let of_them = format!("of them {}", style::count(compiles, "compile", "compiles"));
    print_row(BOLD, "Calls", calls.total(), &of_them);
    print_row(GOOD, "  hit", calls.hit, &share(calls.hit));
    if calls.remote > 0 {
        print_row(PLAIN, "    from the remote cache", calls.remote, "");
    }
    let indirect_hits = calls.hit.saturating_sub(calls.direct);
    if indirect_hits > 0 {
        print_row(PLAIN, "    not directly", indirect_hits, "");
    }
    print_row(
        NOTABLE,
        "  partly reused",
        calls.partial,
        &share(calls.partial),
    );
    print_row(BAD, "  miss", calls.miss, &share(calls.miss));
    print_row(PLAIN, "  compile error", calls.failed, "");
    let took = |micros: Option<u64>| {
        micros.map_or(String::new(), |it| format!("took {}", style::micros(it)))
    };
    let bypass_times = stats.bypass_micros.values().copied();
    let all_bypasses = bypass_times.reduce(u64::saturating_add);
    print_row(PLAIN, "  bypassed", calls.bypassed, &took(all_bypasses));
    for (reason, count) in &stats.bypass_reasons {
        let time = took(stats.bypass_micros.get(reason).copied());
        print_row(PLAIN, &format!("    {reason}"), count, &time);
    }
    for (compiler, calls) in &stats.calls_by_compiler {
        let name = match compiler.as_str() {
            C_COMPILER => "C",
            CXX_COMPILER => "C++",
            other => other,
        };
        if compiler != "nvcc" || stats.calls_by_compiler.len() > 1 {
            let label = format!("  of them {name} calls");
            print_row(PLAIN, &label, calls.total(), &format!("{} hit", calls.hit));
        }
    }
}

fn print_stages(stats: &Stats) {
    if stats.stages.is_empty() {
        return;
    }
    let heading = format!(
        "{:<18}{:>10}{:>10}{:>14}{:>14}",
        "Stage", "reused", "run", "time spent", "time saved"
    );
    println!("\n{}", paint(BOLD, heading));
    for &name in STAGE_ORDER {
        let Some(stage) = stats.stages.get(name) else {
            continue;
        };
        let spent = style::millis(stage.run_millis);
        let saved = style::millis(stage.saved_millis);
        println!(
            "  {name:<16}{:>10}{:>10}{spent:>14}{saved:>14}",
            stage.hits, stage.runs
        );
        if stage.runs_with_parsed_headers > 0 || stage.kept_bytes > 0 {
            let (runs, kept) = (
                stage.runs_with_parsed_headers,
                style::size(stage.kept_bytes),
            );
            let note = if stage.kept_bytes > 0 {
                &format!("  {kept} of front ends were kept")
            } else {
                ""
            };
            println!("{:<28}{runs:>10}{note}", "    with parsed headers");
        }
    }
}

fn print_languages(stats: &Stats) {
    let heading = format!(
        "{:<18}{:>10}{:>10}{:>10}{:>10}{:>10}",
        "Language", "hit", "partly", "miss", "error", "bypassed"
    );
    println!("\n{}", paint(BOLD, heading));
    for (language, calls) in stats.calls_by_language() {
        println!(
            "  {language:<16}{:>10}{:>10}{:>10}{:>10}{:>10}",
            calls.hit, calls.partial, calls.miss, calls.failed, calls.bypassed
        );
    }
}

fn print_times(stats: &Stats) {
    let print_time = |label, micros: u64, calls| {
        let average = micros.checked_div(calls).map(style::micros);
        let note = average.map_or(String::new(), |it| format!("{it} each"));
        print_row(PLAIN, label, style::micros(micros), &note);
    };
    let other_calls = stats.calls.total() - stats.calls.hit;
    let (stored, not_stored) = (stats.calls_stored, stats.calls_not_stored);
    println!("\n{}", paint(BOLD, "Time spent"));
    print_time("  in hits", stats.hit_micros, stats.calls.hit);
    print_time("  in other calls", stats.compile_micros, other_calls);
    print_time("  in writing the cache", stats.write_micros, stored);
    print_row(BOLD, "Calls that wrote", stored, "");
    print_row(BOLD, "Calls that could not write", not_stored, "");
}

fn print_totals(config: &Config, facts: &Facts) {
    let stats = &facts.stats;
    let limit = style::limit(config.max_size);
    let limit_and_place = format!("of {limit} in {}", config.dir.display());
    print_row(BOLD, "Size", style::size(facts.size), &limit_and_place);
    if let (count @ 1.., bytes) = facts.precompiled {
        let files = style::count(count, "file", "files");
        print_row(PLAIN, "  precompiled headers", style::size(bytes), &files);
    }
    let evicted_files = style::count(facts.evictions.files, "file", "files");
    let evicted_size = style::size(facts.evictions.bytes);
    print_row(BOLD, "Evicted", evicted_size, &evicted_files);
    if stats.cache_faults > 0 {
        print_row(BAD, "Cache faults", stats.cache_faults, "");
    }
    if stats.verify_mismatches > 0 {
        print_row(BAD, "Verify mismatches", stats.verify_mismatches, "");
    }
}

fn print_remote_cache(config: &Config, stats: &Stats) {
    let remote = &stats.remote;
    let was_used = remote.hits + remote.uploads + remote.errors > 0;
    if config.remote.is_some() || was_used {
        print_service_heading("Remote cache", config.remote.as_ref());
        print_row(PLAIN, "  entries fetched", remote.hits, "");
        print_row(PLAIN, "  entries uploaded", remote.uploads, "");
        if remote.untrusted > 0 {
            let label = "  without a trusted signature";
            print_row(NOTABLE, label, remote.untrusted, "");
        }
        print_errors(remote.errors, remote.last_error.as_deref());
    }
}

fn print_executor(config: &Config, stats: &Stats) {
    let executor = &stats.executor;
    let was_used = executor.stages + executor.errors > 0;
    if config.executor.is_some() || was_used {
        print_service_heading("Executor", config.executor.as_ref());
        print_row(PLAIN, "  stages run", executor.stages, "");
        print_row(PLAIN, "  failed, and run here", executor.failed_stages, "");
        print_errors(executor.errors, executor.last_error.as_deref());
    }
}

fn print_service_heading(label: &str, service: Option<&Service>) {
    let url = service.map(|service| without_credentials(&service.url));
    print_row(BOLD, label, "", &url.unwrap_or_default());
}

fn print_errors(count: u64, last_error: Option<&str>) {
    let style = if count > 0 { BAD } else { PLAIN };
    print_row(style, "  errors", count, last_error.unwrap_or_default());
}

fn print_row(style: Style, label: &str, value: impl ToString, note: &str) {
    let label = paint(style, format_args!("{label:<28}"));
    let row = format!("{label}{:>10}  {}", value.to_string(), printable(note));
    println!("{}", row.trim_end());
}

/// Returns a line for each of the first few outputs that miss in every build.
pub fn describe_churn(churning: &[Churn]) -> Vec<String> {
    const MAX_SHOWN: usize = 10;
    let mut lines = Vec::new();
    for churn in churning.iter().take(MAX_SHOWN) {
        lines.push(format!(
            "{}: {} misses in a row; what keeps changing: {}",
            churn.output,
            churn.misses,
            churn.inputs.join(", ")
        ));
    }
    if churning.len() > MAX_SHOWN {
        lines.push(format!("and {} more", churning.len() - MAX_SHOWN));
    }
    lines
}
