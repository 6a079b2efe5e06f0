//! This file implements the commands that look after the cache: `clear`, `trim`, `verify`
//! and `--zero-stats`.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anstream::println;
use anyhow::{Context, Result, bail, ensure};

use crate::base::os::{Env, as_path, normalized};
use crate::cli::style::{self, progress_callback};
use crate::config::Config;
use crate::daemon::shim;
use crate::report::stats::{Stats, StatsChange};
use crate::report::{Tally, history, journal};
use crate::store::remote::trim::{self, Bounds};
use crate::store::{Disk, Entry};

pub fn zero_stats(config: &Config) -> Result<()> {
    Stats::update(&config.dir, StatsChange::Zero)
        .with_context(|| format!("cannot write to {}", config.dir.display()))?;
    history::forget_churn(&config.dir);
    writable_disk(config).forget_evictions();
    eprintln!("The statistics are zero.");
    Ok(())
}

/// Removes the entries that match every filter that is given.
pub fn clear(config: &Config, older_than: Option<Duration>, source: Option<&Path>) -> Result<()> {
    ensure_no_mistakes(config)?;
    let absolute_source = source.map(std::path::absolute).transpose()?;
    let absolute_source = absolute_source.as_deref().map(normalized);
    let is_old_enough = |last_use: SystemTime| {
        older_than.is_none_or(|age| last_use.elapsed().is_ok_and(|unused_for| unused_for > age))
    };
    let is_from_source = |made_from: &Path| match &absolute_source {
        // The source of a library's entry is a kernel's name, which must match as it was typed.
        Some(path) => normalized(made_from).starts_with(path) || source == Some(made_from),
        None => true,
    };
    let is_picked = |entry: &Entry| is_from_source(as_path(&entry.source));

    let disk = writable_disk(config);
    let size_before = disk.size();
    let removed = disk
        .clear(is_old_enough, is_picked, progress_callback())
        .with_context(|| format!("cannot clear {}", config.dir.display()))?;
    if older_than.is_none() && source.is_none() {
        disk.clear_notes();
        journal::clear(&config.dir);
    }
    let freed = size_before.saturating_sub(disk.size());
    println!("Removed {}, {}.", entries(removed), style::size(freed));
    Ok(())
}

pub fn trim(config: &Config) -> Result<()> {
    ensure_no_mistakes(config)?;
    let disk = writable_disk(config);
    let evicted_before = disk.evictions().bytes;
    disk.trim()
        .with_context(|| format!("cannot trim {}", config.dir.display()))?;
    if let Some(doubt) = disk.doubt_about_limit() {
        bail!(doubt);
    }
    println!(
        "Evicted {}. The cache holds {} of {}.",
        style::size(disk.evictions().bytes.saturating_sub(evicted_before)),
        style::size(disk.size()),
        style::limit(config.max_size)
    );
    Ok(())
}

pub fn trim_remote(config: &Config, env: &Env, bounds: Bounds) -> Result<()> {
    ensure_no_mistakes(config)?;
    let service = config
        .remote
        .as_ref()
        .context("NVCACHE_REMOTE is not set")?;
    if bounds.age.is_some_and(|age| age <= trim::RENEWAL_AGE) {
        let renewal = humantime::format_duration(trim::RENEWAL_AGE);
        shim::warn(&format!(
            "what is in use is renewed only after {renewal}, so some of that may go too"
        ));
    }
    let trimmed = trim::trim(config, service, env, bounds, progress_callback());
    let trimmed = trimmed.map_err(anyhow::Error::msg)?;
    println!(
        "Removed {}, {}. The remote cache holds {}.",
        style::count(trimmed.removed_objects, "object", "objects"),
        style::size(trimmed.removed_bytes),
        style::size(trimmed.kept_bytes)
    );
    Ok(())
}

pub fn verify(config: &Config) -> Result<ExitCode> {
    let verified = writable_disk(config)
        .verify(progress_callback())
        .with_context(|| format!("cannot verify {}", config.dir.display()))?;
    let files = style::count(verified.files, "file", "files");
    println!("Checked {files}: {} damaged and removed.", verified.damaged);
    if verified.incomplete > 0 {
        let entries_are = style::count(verified.incomplete, "entry is", "entries are");
        println!("{entries_are} partly evicted or removed, and will miss.");
    }
    if verified.damaged > 0 {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// A mistake may hide the directory or the limit that the user meant, so it stops a command that
/// adds or removes entries.
pub fn ensure_no_mistakes(config: &Config) -> Result<()> {
    ensure!(
        !config.sources.has_mistakes(),
        "{} stays as it is until the mistake in the settings is fixed",
        config.dir.display()
    );
    Ok(())
}

/// The `readonly` setting restrains builds. It does not apply to a command that the user types.
pub fn writable_disk(config: &Config) -> Disk {
    let disk = Disk::new(&config.dir, config.max_size);
    disk.keep_private();
    disk
}

pub fn entries(count: u64) -> String {
    style::count(count, "entry", "entries")
}
