//! This file implements `nvcache explain`. Each call worked out the causes of its miss when it ran,
//! so this code only finds the call in the journal and shows them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anstream::println;
use anyhow::{Context, Result};

use super::paths;
use super::style::{self, BAD, BOLD, DIM, GOOD, NOTABLE, paint, printable};
use crate::bypass::Reason;
use crate::config::Config;
use crate::report::{Event, Outcome, RefusedShortcut, StageEvent, StageOutcome, journal};

const MAX_RECENT_MISSES: usize = 10;

/// Explains the last call for `file`, or the recent misses if no file is given.
pub fn explain(config: &Config, file: Option<&Path>) -> Result<()> {
    let calls = journal::read(&config.dir, "");
    if let Some(file) = file {
        print_call(last_call_for(&calls, file)?);
    } else if calls.is_empty() {
        println!(
            "No call has reached the cache in {}. Is the build using nvcache? \
             Try `nvcache run -- COMMAND`.",
            config.dir.display()
        );
    } else {
        print_recent_misses(&calls);
    }
    Ok(())
}

/// Prints the misses from oldest to newest. Only the latest call for each output counts.
fn print_recent_misses(calls: &[Event]) {
    let mut seen_outputs = HashSet::new();
    let newest_first: Vec<_> = calls
        .iter()
        .rev()
        .filter(|call| seen_outputs.insert(&call.output))
        .filter(|call| is_missed_compile(call))
        .take(MAX_RECENT_MISSES)
        .collect();
    if newest_first.is_empty() {
        println!("No recent compile missed.");
    }
    for call in newest_first.into_iter().rev() {
        print_call(call);
    }
}

fn is_missed_compile(call: &Event) -> bool {
    let is_compile = call.bypass_reason.as_deref() != Some(Reason::NotACompile.name());
    is_compile && call.outcome != Outcome::Hit
}

/// Looks for the file at exactly this path first, and then for any path that ends like it.
fn last_call_for<'a>(calls: &'a [Event], file: &Path) -> Result<&'a Event> {
    let absolute = as_in_journal(&paths::absolute(file)?);
    let ending = as_in_journal(file);
    last_call_where(calls, |path| paths::normalized(path) == absolute)
        .or_else(|| last_call_where(calls, |path| path.ends_with(&ending)))
        .with_context(|| format!("no recent call wrote or compiled {}", file.display()))
}

/// Finds the last call whose output matches, or else the last whose source does.
fn last_call_where(calls: &[Event], matches: impl Fn(&Path) -> bool) -> Option<&Event> {
    let by_output = calls.iter().rfind(|call| matches(Path::new(&call.output)));
    by_output.or_else(|| calls.iter().rfind(|call| matches(Path::new(&call.source))))
}

/// The journal is UTF-8, so it holds any other path with replacement characters.
fn as_in_journal(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

fn print_call(call: &Event) {
    let outcome = match call.outcome {
        Outcome::Hit if call.direct => paint(GOOD, "hit"),
        Outcome::Hit => paint(GOOD, "hit after preprocessing"),
        Outcome::Partial => paint(NOTABLE, "partly reused"),
        Outcome::Miss => paint(BAD, "miss"),
        Outcome::Bypassed => paint(NOTABLE, "bypassed"),
        Outcome::Failed => paint(BAD, "compile error, which is never cached"),
    };
    let age = style::time_since(call.start);
    let duration = style::micros(call.micros);
    let timing = paint(DIM, format_args!("({age} ago, took {duration})"));
    println!("{}: {outcome} {timing}", paint(BOLD, &call.output));
    for cause in &call.causes {
        println!("  - {}", printable(cause));
    }
    for stage in &call.stages {
        print_stage(stage);
    }
    for refusal in describe_refusals(&call.refused_shortcuts) {
        println!("    {}", printable(refusal));
    }
}

fn print_stage(stage: &StageEvent) {
    let duration = style::micros(stage.micros);
    let mut outcome = match stage.outcome {
        StageOutcome::Hit => paint(GOOD, "reused"),
        StageOutcome::Miss => format!("ran for {duration}"),
        StageOutcome::Remote => format!("ran remotely for {duration}"),
        StageOutcome::Uncached => return,
    };
    if !stage.causes.is_empty() {
        outcome += ": ";
        outcome += &printable(stage.causes.join("; "));
    }
    println!("    {:<20}{outcome}", stage.name());
}

/// Returns one line for each pair of a shortcut and a reason, in the order of their first mention.
fn describe_refusals(refusals: &[RefusedShortcut]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut described = HashSet::new();
    for RefusedShortcut {
        shortcut, reason, ..
    } in refusals
    {
        if !described.insert((shortcut, reason)) {
            continue;
        }
        let mut stages = Vec::new();
        for other in refusals {
            let is_alike = other.shortcut == *shortcut && other.reason == *reason;
            if is_alike && !stages.contains(&other.stage) {
                stages.push(other.stage.clone());
            }
        }
        let stages = stages.join(", ");
        lines.push(format!(
            "shortcut {shortcut} was refused for {stages}: {reason}"
        ));
    }
    lines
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
                "shortcut one was refused for cicc compute_80, cicc compute_90: debug",
                "shortcut two was refused for cudafe++: debug",
                "shortcut one was refused for host compile: clang",
            ]
        );
    }
}
