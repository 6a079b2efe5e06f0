//! This file implements `nvcache explain`. Each call worked out the causes of its miss when it ran,
//! so this code finds the call in the journal and shows them. Only for a call that had nothing to
//! compare with does it ask the store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anstream::println;
use anyhow::{Context, Result};
use serde_json::json;

use super::summary;
use crate::base::os::{Env, normalized};
use crate::cli::args::ReportFormat;
use crate::cli::style::{self, BAD, BOLD, DIM, GOOD, NOTABLE, paint, printable};
use crate::config::Config;
use crate::daemon::shim;
use crate::drivers;
use crate::engine::Engine;
use crate::report::periods::Periods;
use crate::report::{
    Base, CallOutcome, Event, RefusedShortcut, StageEvent, StageOutcome, Tally, journal,
};

/// The text shows no more than this many of a build's misses. The JSON has them all.
const MAX_MISSES_SHOWN: usize = 10;
const PARALLEL_LOOK_UPS: usize = 16;

/// Explains the last call for `file`, or the misses of the last build if no file is given.
pub fn explain(
    config: &Config,
    env: &Env,
    file: Option<&Path>,
    format: ReportFormat,
) -> Result<()> {
    let mut calls = match file {
        Some(file) => vec![last_call_for(&journal::read(&config.dir, ""), file)?.clone()],
        None => journal::last_build(&config.dir),
    };
    compare_with_stored(config, env, &mut calls);
    for call in &mut calls {
        for path in [&mut call.source, &mut call.output] {
            *path = normalized(Path::new(path)).display().to_string();
        }
    }
    match (format, file) {
        (ReportFormat::Json, _) => {
            let calls: Vec<_> = calls.iter().map(to_json).collect();
            println!("{}", json!({ "calls": calls }));
        }
        (ReportFormat::Text, Some(_)) => {
            calls.iter().for_each(print_call);
            print_bases(&calls[0]);
        }
        (ReportFormat::Text, None) if calls.is_empty() => println!(
            "No call has reached the cache in {}. Is the build using nvcache? \
             Try `nvcache run -- COMMAND`.",
            config.dir.display()
        ),
        (ReportFormat::Text, None) => print_build(config, &calls),
    }
    Ok(())
}

/// The history has the inputs of only the last call for each output, so only those can be compared.
fn compare_with_stored(config: &Config, env: &Env, calls: &mut [Event]) {
    let mut seen_outputs = HashSet::new();
    let mut open = Vec::from_iter(calls.iter_mut().rev());
    open.retain(|call| seen_outputs.insert(call.output.clone()) && call.open_question.is_some());

    let engine = Engine::new(&config.dir, drivers::choose);
    let bar = style::progress_bar();
    bar.set_length(open.len() as u64);
    let first_fault = OnceLock::new();
    let compare = |share: &mut [&mut Event]| {
        for call in share {
            if let Some(fault) = engine.explain_by_stored(config, env, call) {
                first_fault.get_or_init(|| fault);
            }
            bar.inc(1);
        }
    };
    let share_length = open.len().div_ceil(PARALLEL_LOOK_UPS).max(1);
    std::thread::scope(|scope| {
        for share in open.chunks_mut(share_length) {
            scope.spawn(|| compare(share));
        }
    });
    if let Some(fault) = first_fault.get() {
        shim::warn(fault);
    }
}

/// Scripts rely on these field names. The journal's other fields are left out, so that they can change.
fn to_json(call: &Event) -> serde_json::Value {
    let stages = call.stages.iter().map(|stage| {
        json!({
            "name": stage.name(),
            "outcome": stage.outcome,
            "micros": stage.micros,
            "saved_millis": stage.saved_millis,
            "had_parsed_headers": stage.had_parsed_headers,
            "kept_bytes": stage.kept_bytes,
            "causes": stage.causes,
        })
    });
    json!({
        "output": call.output,
        "source": call.source,
        "outcome": call.outcome,
        "direct": call.direct,
        "remote": call.is_remote_hit,
        "micros": call.micros,
        "bypass_reason": call.bypass_reason,
        "causes": call.causes,
        "stages": stages.collect::<Vec<_>>(),
        "refused_shortcuts": call.refused_shortcuts,
        "bases": call.bases,
    })
}

/// Prints the misses, the latest first, and then the totals. Only the latest call for each output
/// is shown.
fn print_build(config: &Config, calls: &[Event]) {
    let mut seen_outputs = HashSet::new();
    let mut misses: Vec<_> = calls.iter().rev().collect();
    misses.retain(|call| seen_outputs.insert(&call.output) && is_missed_compile(call));
    if misses.is_empty() {
        println!("No recent compile missed.");
    }
    let (shown, others) = misses.split_at(misses.len().min(MAX_MISSES_SHOWN));
    shown.iter().copied().for_each(print_call);
    if !others.is_empty() {
        print_commonest_causes(others);
    }
    let run = calls.last().and_then(|call| call.run.as_deref());
    let totals = summary::of(&Periods::read(&config.dir).totals_of(run));
    println!("\n{} {totals}", paint(BOLD, "The last build:"));
}

fn print_commonest_causes(misses: &[&Event]) {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for call in misses {
        let cause = call.causes.first().map_or("compile error", String::as_str);
        *counts.entry(cause).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let heading = format!("And {} more, mostly because:", misses.len());
    println!("\n{}", paint(BOLD, heading));
    for (cause, count) in counts.into_iter().take(MAX_MISSES_SHOWN) {
        println!("{count:>7}  {}", printable(cause));
    }
}

fn is_missed_compile(call: &Event) -> bool {
    call.outcome != CallOutcome::Hit && call.is_compile()
}

/// Looks for the file at exactly this path first, and then for any path that ends like it.
fn last_call_for<'a>(calls: &'a [Event], file: &Path) -> Result<&'a Event> {
    let absolute = as_in_journal(&normalized(&std::path::absolute(file)?));
    let ending = as_in_journal(file);
    last_call_where(calls, |path| normalized(path) == absolute)
        .or_else(|| last_call_where(calls, |path| path.ends_with(&ending)))
        .with_context(|| format!("no recent call wrote or compiled {}", file.display()))
}

/// Finds the last call whose output matches, or else the last whose source does.
fn last_call_where(calls: &[Event], matches: impl Fn(&Path) -> bool) -> Option<&Event> {
    let Some(by_output) = calls.iter().rfind(|call| matches(Path::new(&call.output))) else {
        return calls.iter().rfind(|call| matches(Path::new(&call.source)));
    };
    let source = normalized(Path::new(&by_output.source));
    if source.file_stem() != Path::new(&by_output.output).file_stem() {
        return Some(by_output);
    }
    // A call without `-o` names its output after the source. If it was bypassed unread, the journal
    // has the source in place of that output.
    calls.iter().rfind(|call| {
        let output = Path::new(&call.output);
        matches(output) || output == source
    })
}

/// The journal is UTF-8, so it holds any other path with replacement characters.
fn as_in_journal(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

fn print_call(call: &Event) {
    let outcome = match call.outcome {
        CallOutcome::Hit if call.direct && call.is_remote_hit => {
            paint(GOOD, "hit in the remote cache")
        }
        CallOutcome::Hit if call.direct => paint(GOOD, "hit"),
        CallOutcome::Hit if call.stages.is_empty() => paint(GOOD, "hit after asking the compiler"),
        CallOutcome::Hit => paint(GOOD, "hit after preprocessing"),
        CallOutcome::Partial => paint(NOTABLE, "partly reused"),
        CallOutcome::Miss => paint(BAD, "miss"),
        CallOutcome::Bypassed => paint(NOTABLE, "bypassed"),
        CallOutcome::Failed => paint(BAD, "compile error, which is never cached"),
    };
    let age = style::time_since(call.start);
    let duration = style::micros(call.micros);
    let timing = paint(DIM, format_args!("({age} ago, took {duration})"));
    let mut causes = call.causes.iter();
    let main_cause = causes.next().map(|cause| format!(": {cause}"));
    let main_cause = printable(main_cause.unwrap_or_default());
    // A query such as `gcc -dumpversion` has no output.
    let name = if call.output.is_empty() {
        &call.compiler
    } else {
        &call.output
    };
    let output = paint(BOLD, name);
    println!("{output}: {outcome}{main_cause} {timing}");
    for cause in causes {
        println!("  - {}", printable(cause));
    }
    for stage in &call.stages {
        print_stage(stage);
    }
    for refusal in describe_refusals(&call.refused_shortcuts) {
        println!("    {}", printable(refusal));
    }
}

fn print_bases(call: &Event) {
    if !call.bases.is_empty() {
        println!("    NVCACHE_BASEDIRS stood for:");
    }
    for Base { role, path } in &call.bases {
        println!("      {:<18}{}", printable(role), printable(path));
    }
}

fn print_stage(stage: &StageEvent) {
    let duration = style::micros(stage.micros);
    let is_about_headers =
        stage.had_parsed_headers || stage.kept_bytes > 0 || stage.tool == "precompile";
    let mut outcome = match stage.outcome {
        StageOutcome::Hit => paint(GOOD, "reused"),
        StageOutcome::Uncached if !is_about_headers => return,
        StageOutcome::Miss | StageOutcome::Uncached => format!("ran for {duration}"),
        StageOutcome::OnExecutor => format!("ran remotely for {duration}"),
    };
    if stage.had_parsed_headers {
        let spared = style::millis(stage.saved_millis);
        let kind = if stage.tool == "host compile" {
            "precompiled"
        } else {
            "parsed"
        };
        outcome += &format!(", spared {spared} by {kind} headers");
    }
    if stage.kept_bytes > 0 {
        outcome += &format!(", kept {} of parsed headers", style::size(stage.kept_bytes));
    }
    if !stage.causes.is_empty() {
        outcome += ": ";
        outcome += &printable(stage.causes.join("; "));
    }
    println!("    {:<20}{outcome}", stage.name());
}

/// Returns one line for each pair of a shortcut and a reason.
fn describe_refusals(refusals: &[RefusedShortcut]) -> Vec<String> {
    let mut stages: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for refusal in refusals {
        let pair = (&refusal.shortcut, &refusal.reason);
        stages.entry(pair).or_default().insert(&refusal.stage);
    }
    let describe = |((shortcut, reason), stages)| {
        let stages = Vec::from_iter(stages).join(", ");
        format!("shortcut {shortcut} was refused for {stages}: {reason}")
    };
    stages.into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(shortcut: &str, stage: &str, reason: &str) -> RefusedShortcut {
        RefusedShortcut {
            shortcut: shortcut.into(),
            stage: stage.into(),
            reason: reason.into(),
        }
    }

    #[test]
    fn stages_that_share_a_shortcut_and_a_reason_share_a_line() {
        let refusals = [
            refusal("one", "cicc compute_80", "debug"),
            refusal("two", "cudafe++", "debug"),
            refusal("one", "host compile", "clang"),
            refusal("one", "cicc compute_90", "debug"),
            refusal("one", "cicc compute_80", "debug"),
        ];
        assert_eq!(
            describe_refusals(&refusals),
            [
                "shortcut one was refused for host compile: clang",
                "shortcut one was refused for cicc compute_80, cicc compute_90: debug",
                "shortcut two was refused for cudafe++: debug",
            ]
        );
    }
}
