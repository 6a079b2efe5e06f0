//! `--show-stats`, as a table and as JSON.

use std::time::Duration;

use anstream::println;
use anstyle::Style;
use serde_json::json;

use super::args::Format;
use super::style::{self, BAD, BOLD, GOOD, NOTABLE, PLAIN, paint};
use crate::config::Config;
use crate::config::settings::without_credentials;
use crate::report::history::{self, Churn};
use crate::report::stats::Stats;
use crate::store::Disk;

const STAGE_ORDER: &[&str] = &[
    "preprocess",
    "cudafe++",
    "cicc",
    "ptxas",
    "tileiras",
    "fatbinary",
    "host compile",
    "assemble",
];

pub fn show(config: &Config, format: Format) {
    let (stats, churning) = (Stats::read(&config.dir), history::churning(&config.dir));
    let size = Disk::new(&config.dir, config.max_size, true).size();
    match format {
        Format::Text => table(config, &stats, &churning, size),
        Format::Json => println!("{}", to_json(config, &stats, &churning, size)),
    }
}

/// `stats` has sccache's fields, for the scripts that read them, but counts calls.
fn to_json(config: &Config, stats: &Stats, churning: &[Churn], size: u64) -> serde_json::Value {
    let counts = |count: u64| json!({ "counts": { "CUDA": count } });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cache_location": format!("Local disk: {:?}", config.dir),
        "cache_size": size,
        "max_cache_size": config.max_size,
        "stats": {
            "compile_requests": stats.calls.total(),
            "requests_executed": stats.calls.total() - stats.calls.bypassed,
            "cache_writes": stats.calls_stored,
            "cache_write_errors": stats.calls_not_stored,
            "cache_hits": counts(stats.calls.hit),
            "cache_misses": counts(stats.calls.miss + stats.calls.partial),
            "cache_errors": counts(stats.cache_faults),
            "cache_write_duration": Duration::from_micros(stats.write_micros),
            "cache_read_hit_duration": Duration::from_micros(stats.hit_micros),
            "compiler_write_duration": Duration::from_micros(stats.compile_micros),
        },
        "calls": stats.calls,
        "calls_by_compiler": stats.calls_by_compiler,
        "bypass_reasons": stats.bypass_reasons,
        "stages": stats.stages,
        "time_saved_millis": stats.time_saved_millis,
        "verify_mismatches": stats.verify_mismatches,
        "remote": stats.remote,
        "executor": stats.executor,
        "keeps_missing": churning,
    })
}

fn row(style: Style, label: &str, value: impl ToString, note: &str) {
    let label = paint(style, format_args!("{label:<28}"));
    println!(
        "{}",
        format!(
            "{label}{:>10}  {}",
            value.to_string(),
            note.replace(char::is_control, "?")
        )
        .trim_end()
    );
}

fn table(config: &Config, stats: &Stats, churning: &[Churn], size: u64) {
    let calls = &stats.calls;
    let share = |count| style::percent(count, calls.cacheable());
    row(BOLD, "Calls", calls.total(), "");
    row(GOOD, "  hit", calls.hit, &share(calls.hit));
    if calls.hit > calls.direct {
        row(
            PLAIN,
            "    after preprocessing",
            calls.hit - calls.direct,
            "",
        );
    }
    row(
        NOTABLE,
        "  partly reused",
        calls.partial,
        &share(calls.partial),
    );
    row(BAD, "  miss", calls.miss, &share(calls.miss));
    row(PLAIN, "  compile error", calls.failed, "");
    row(PLAIN, "  bypassed", calls.bypassed, "");
    stats
        .bypass_reasons
        .iter()
        .for_each(|(reason, count)| row(PLAIN, &format!("    {reason}"), count, ""));
    for (compiler, calls) in stats
        .calls_by_compiler
        .iter()
        .filter(|(compiler, _)| *compiler != "nvcc")
    {
        row(
            PLAIN,
            &format!("  of them {compiler} calls"),
            calls.total(),
            &format!("{} hit", calls.hit),
        );
    }

    if !stats.stages.is_empty() {
        println!(
            "\n{}",
            paint(
                BOLD,
                format_args!(
                    "{:<18}{:>10}{:>10}{:>14}{:>14}",
                    "Stage", "reused", "run", "time spent", "time saved"
                )
            )
        );
    }
    for (name, stage) in STAGE_ORDER
        .iter()
        .filter_map(|name| Some((name, stats.stages.get(*name)?)))
    {
        let (spent, saved) = (
            style::duration(stage.run_millis),
            style::duration(stage.saved_millis),
        );
        println!(
            "  {name:<16}{:>10}{:>10}{spent:>14}{saved:>14}",
            stage.hits, stage.runs
        );
    }

    println!();
    row(
        BOLD,
        "Time saved",
        style::duration(stats.time_saved_millis),
        "",
    );
    row(
        BOLD,
        "Size",
        style::size(size),
        &format!(
            "of {} in {}",
            style::size(config.max_size),
            config.dir.display()
        ),
    );
    for (label, count) in [
        ("Cache faults", stats.cache_faults),
        ("Verify mismatches", stats.verify_mismatches),
    ] {
        if count > 0 {
            row(BAD, label, count, "");
        }
    }
    let errors = |count: u64, last: &Option<String>| {
        row(
            if count > 0 { BAD } else { PLAIN },
            "  errors",
            count,
            last.as_deref().unwrap_or_default(),
        )
    };
    let url = |service: &Option<crate::config::Service>| {
        service
            .as_ref()
            .map(|service| without_credentials(&service.url))
            .unwrap_or_default()
    };
    if config.remote.is_some() || stats.remote.hits + stats.remote.uploads + stats.remote.errors > 0
    {
        row(BOLD, "Remote cache", "", &url(&config.remote));
        row(PLAIN, "  entries fetched", stats.remote.hits, "");
        row(PLAIN, "  entries uploaded", stats.remote.uploads, "");
        errors(stats.remote.errors, &stats.remote.last_error);
    }
    if config.executor.is_some() || stats.executor.stages + stats.executor.errors > 0 {
        row(BOLD, "Executor", "", &url(&config.executor));
        row(PLAIN, "  stages run", stats.executor.stages, "");
        errors(stats.executor.errors, &stats.executor.last_error);
    }
    if !churning.is_empty() {
        println!("\n{}", paint(NOTABLE, "Outputs that keep missing"));
        describe_churn(churning)
            .iter()
            .for_each(|line| println!("  {}", paint(PLAIN, line)));
    }
}

pub fn describe_churn(churning: &[Churn]) -> Vec<String> {
    const SHOWN: usize = 10;
    let describe = |churn: &Churn| {
        format!(
            "{}: {} misses in a row; what keeps changing: {}",
            churn.output,
            churn.misses,
            churn.inputs.join(", ")
        )
    };
    let more = (churning.len() > SHOWN).then(|| format!("and {} more", churning.len() - SHOWN));
    churning
        .iter()
        .take(SHOWN)
        .map(describe)
        .chain(more)
        .collect()
}
