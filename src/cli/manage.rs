//! The subcommands that look after the settings and the store.

use std::fs::{File, Permissions};
use std::io::{BufReader, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anstream::println;
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};

use super::explain::lexical;
use super::style::{self, BOLD, DIM, PLAIN, paint};
use crate::config::Config;
use crate::config::settings::SETTINGS;
use crate::config::sources::Origin;
use crate::os::as_path;
use crate::report::{history, journal};
use crate::store::{Disk, Entry, EntryId};

pub fn show_config(config: &Config) {
    let file = config
        .sources
        .file
        .as_deref()
        .unwrap_or(Path::new("(no home directory)"));
    println!(
        "{} {}{}\n",
        paint(BOLD, "File:"),
        file.display(),
        if file.exists() { "" } else { " (absent)" }
    );
    for (setting, (value, origin)) in SETTINGS.iter().zip(&config.sources.values) {
        let value = if setting.key == "dir" {
            config.dir.display().to_string()
        } else {
            setting.kind.display(&value.to_string())
        };
        let origin = match origin {
            Origin::Default => paint(DIM, "default"),
            Origin::File => paint(BOLD, "file"),
            Origin::Variable => paint(BOLD, setting.variable()),
        };
        println!(
            "{:<21}{}  {origin}",
            setting.key,
            paint(PLAIN, format_args!("{value:<36}"))
        );
    }
}

fn disk(config: &Config) -> Disk {
    Disk::new(&config.dir, config.max_size, false)
}

/// Shown only on a terminal.
fn progress_bar() -> ProgressBar {
    ProgressBar::no_length().with_finish(ProgressFinish::AndClear)
}

fn progress() -> impl Fn(u64, u64) {
    let bar = progress_bar();
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

fn entries(count: u64) -> String {
    style::count(count, "entry", "entries")
}

pub fn clear(config: &Config, older_than: Option<Duration>, source: Option<&Path>) -> Result<()> {
    let (disk, absolute) = (
        disk(config),
        source
            .map(std::path::absolute)
            .transpose()?
            .map(|path| lexical(&path)),
    );
    let is_doomed = |entry: &Entry, used: SystemTime| {
        let made_from = as_path(&entry.source);
        older_than.is_none_or(|age| used.elapsed().is_ok_and(|idle| idle > age))
            && absolute.as_ref().is_none_or(|path| {
                lexical(made_from).starts_with(path) || Some(made_from) == source
            })
    };
    let before = disk.size();
    let removed = disk
        .clear(is_doomed, progress())
        .with_context(|| format!("cannot clear {}", config.dir.display()))?;
    if older_than.is_none() && source.is_none() {
        history::forget_churn(&config.dir);
    }
    println!(
        "Removed {}, {}.",
        entries(removed),
        style::size(before.saturating_sub(disk.size()))
    );
    Ok(())
}

pub fn verify(config: &Config) -> Result<ExitCode> {
    let verified = disk(config)
        .verify(progress())
        .with_context(|| format!("cannot read {}", config.dir.display()))?;
    println!(
        "Checked {}: {} damaged and removed.",
        style::count(verified.files, "file", "files"),
        verified.damaged
    );
    if verified.incomplete > 0 {
        println!(
            "{} partly evicted or removed, and will miss.",
            style::count(verified.incomplete, "entry is", "entries are")
        );
    }
    Ok(if verified.damaged == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

pub fn export(config: &Config, file: &Path, last_build: bool) -> Result<()> {
    let disk = disk(config);
    let used = || {
        journal::last_build(&config.dir)
            .into_iter()
            .flat_map(|call| call.entries)
            .filter_map(|id| EntryId::from_text(&id))
    };
    let only = last_build.then(|| disk.with_related(used()));
    ensure!(
        file.metadata().map_or(true, |existing| existing.is_file()),
        "{} is not a regular file",
        file.display()
    );
    // An older bundle stays until the new one is whole.
    let write = || -> Result<u64> {
        let directory = std::path::absolute(file)?.with_file_name("");
        let staged = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        let count = disk.export(only.as_ref(), BufWriter::new(staged.as_file()), progress())?;
        Ok(staged.persist(file).map(|_| count)?)
    };
    let count = write().with_context(|| format!("cannot write {}", file.display()))?;
    println!(
        "Exported {} to {}, {}.",
        entries(count),
        file.display(),
        style::size(file.metadata()?.len())
    );
    Ok(())
}

pub fn import(config: &Config, file: &Path) -> Result<()> {
    let read = || {
        let (bundle, bar) = (File::open(file)?, progress_bar());
        bar.set_length(bundle.metadata()?.len());
        disk(config).import(BufReader::new(bar.wrap_read(bundle)))
    };
    println!(
        "Imported {}.",
        entries(read().with_context(|| format!("cannot import {}", file.display()))?)
    );
    Ok(())
}
