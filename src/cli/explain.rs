//! `nvcache explain`. The causes were worked out when each call ran; this finds and shows them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anstream::println;
use anyhow::{Result, bail};

use super::style::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN, paint};
use crate::bypass::Reason;
use crate::config::Config;
use crate::report::{self, Event, Outcome, StageOutcome, journal};

const RECENT: usize = 10;

pub fn explain(config: &Config, output: Option<&Path>) -> Result<()> {
    let events = journal::read(&config.dir, "");
    let Some(wanted) = output else {
        let mut seen = HashSet::new();
        let latest = events
            .iter()
            .rev()
            .filter(|event| seen.insert(&event.output));
        let missed: Vec<_> = latest
            .filter(|event| {
                event.outcome != Outcome::Hit
                    && event.bypass_reason.as_deref() != Some(Reason::NotACompile.name())
            })
            .take(RECENT)
            .collect();
        match (events.is_empty(), missed.is_empty()) {
            (true, _) => println!(
                "No call has reached the cache in {}. Is the build using nvcache? Try `nvcache run -- COMMAND`.",
                config.dir.display()
            ),
            (_, true) => println!("No recent compile missed."),
            _ => missed.into_iter().rev().for_each(describe),
        }
        return Ok(());
    };
    let absolute = lexical(&std::path::absolute(wanted)?);
    let find = |matches: &dyn Fn(&Path) -> bool| {
        let by = |name: fn(&Event) -> &String| {
            events
                .iter()
                .rev()
                .find(|event| matches(Path::new(name(event))))
        };
        by(|event| &event.output).or_else(|| by(|event| &event.source))
    };
    // The journal is text, so a name that is not is compared as it was written there.
    let (absolute, relative) = (
        PathBuf::from(&*absolute.to_string_lossy()),
        PathBuf::from(&*wanted.to_string_lossy()),
    );
    match find(&|path| lexical(path) == absolute)
        .or_else(|| find(&|path| path.ends_with(&relative)))
    {
        Some(event) => describe(event),
        None => bail!("no recent call wrote or compiled {}", wanted.display()),
    }
    Ok(())
}

/// Without `..`, though the file may be gone.
pub fn lexical(path: &Path) -> PathBuf {
    path.components()
        .fold(PathBuf::new(), |mut plain, component| {
            if component != std::path::Component::ParentDir || !plain.pop() {
                plain.push(component);
            }
            plain
        })
}

fn describe(event: &Event) {
    let outcome = match event.outcome {
        Outcome::Hit if event.direct => paint(GOOD, "hit"),
        Outcome::Hit => paint(GOOD, "hit after preprocessing"),
        Outcome::Partial => paint(NOTABLE, "partly reused"),
        Outcome::Miss => paint(BAD, "miss"),
        Outcome::Bypassed => paint(NOTABLE, "bypassed"),
        Outcome::Failed => paint(BAD, "compile error, which is never cached"),
    };
    let age = style::duration(report::now().saturating_sub(event.start) / 1000);
    println!(
        "{}: {outcome} {}",
        paint(BOLD, &event.output),
        paint(
            DIM,
            format_args!("({age} ago, took {})", style::duration(event.micros / 1000))
        )
    );
    event
        .causes
        .iter()
        .for_each(|cause| println!("  - {}", paint(PLAIN, cause)));
    for stage in &event.stages {
        let took = style::duration(stage.micros / 1000);
        let what = match stage.outcome {
            StageOutcome::Hit => paint(GOOD, "reused"),
            StageOutcome::Miss => format!("ran for {took}"),
            StageOutcome::Remote => format!("ran remotely for {took}"),
            StageOutcome::Uncached => continue,
        };
        let why = if stage.causes.is_empty() {
            String::new()
        } else {
            format!(": {}", stage.causes.join("; "))
        };
        println!("    {:<20}{what}{}", stage.name(), paint(PLAIN, why));
    }
}
