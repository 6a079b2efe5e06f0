//! This file implements `nvcache export` and `nvcache import`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Seek};
use std::path::Path;

use anstream::{eprintln, println};
use anyhow::{Context, Result, ensure};

use super::manage::{ensure_no_mistakes, entries, writable_disk};
use crate::base::files;
use crate::base::os::current_umask;
use crate::cli::args::Selection;
use crate::cli::style::{self, progress_bar, progress_callback};
use crate::config::Config;
use crate::daemon::shim;
use crate::report::journal;
use crate::store::signing::Trust;
use crate::store::{Disk, EntryId};

/// As a file's name, this means standard input or output.
const STANDARD_STREAM: &str = "-";

pub fn export(config: &Config, file: &Path, selection: &Selection) -> Result<()> {
    let disk = writable_disk(config);
    let ids = select(config, &disk, selection)?;
    if file == Path::new(STANDARD_STREAM) {
        ensure!(
            !io::stdout().is_terminal(),
            "a bundle is not for a terminal"
        );
        let writer = BufWriter::new(io::stdout().lock());
        let count = disk.export(ids.as_ref(), writer, progress_callback())?;
        eprintln!("Exported {}.", entries(count));
        return Ok(());
    }
    // The bundle is renamed into place, which would replace a device or a pipe.
    let is_special = file.metadata().is_ok_and(|existing| !existing.is_file());
    ensure!(!is_special, "{} is not a regular file", file.display());
    // If the job has neither imported nor built anything, an empty bundle must not replace the old.
    let is_gone = |&id: &EntryId| matches!(disk.holds(id), Ok(false));
    let selects_nothing = ids.as_ref().is_some_and(|ids| ids.iter().all(is_gone));
    if selects_nothing && file.metadata().is_ok_and(|old| old.len() > 0) {
        println!("Exported 0 entries, and left {} as it was.", file.display());
        return Ok(());
    }
    let write = |new: &File| disk.export(ids.as_ref(), BufWriter::new(new), progress_callback());
    let count = files::replace(file, 0o666 & !current_umask(), write)
        .with_context(|| format!("{} is unchanged", file.display()))?;
    let size = style::size(file.metadata()?.len());
    println!("Exported {} to {}, {size}.", entries(count), file.display());
    Ok(())
}

/// Returns `None` if every entry is selected.
fn select(config: &Config, disk: &Disk, selection: &Selection) -> Result<Option<HashSet<EntryId>>> {
    let mut ids = if selection.since_import {
        disk.with_related(disk.used_since_import()?)?
    } else if selection.last_build {
        used_by_last_build(config, disk)?
    } else {
        return Ok(None);
    };
    // Only a build that ran to its end shows which of the imported entries are no longer needed.
    if ids.is_empty() || disk.has_build_failed_since_import() {
        let used = ids.len();
        ids.extend(disk.last_imported()?);
        if ids.len() > used {
            shim::warn(&format!(
                "the bundle keeps {} that went unused, since a build has failed or none has run",
                entries((ids.len() - used) as u64)
            ));
        }
    }
    Ok(Some(ids))
}

fn used_by_last_build(config: &Config, disk: &Disk) -> Result<HashSet<EntryId>> {
    let mut calls = journal::last_build(&config.dir);
    calls.extend(journal::last_steps(&config.dir));
    let ids = calls.into_iter().flat_map(|call| call.entries);
    let ids = disk.with_related(ids.filter_map(|id| EntryId::from_text(&id)).collect())?;
    let left_out = disk.used_since_import()?.difference(&ids).count();
    if left_out > 0 {
        shim::warn(&format!(
            "--last-build leaves out {} that earlier builds or steps used; --since-import keeps them",
            entries(left_out as u64)
        ));
    }
    Ok(ids)
}

pub fn import(config: &Config, file: &Path) -> Result<()> {
    ensure_no_mistakes(config)?;
    let disk = writable_disk(config);
    let read = || {
        let bundle = open_bundle(config, file)?;
        let bar = progress_bar();
        bar.set_length(bundle.metadata()?.len());
        disk.import(BufReader::new(bar.wrap_read(bundle)), &Trust::of(config))
    };
    let imported = read().with_context(|| format!("cannot import {}", file.display()))?;
    if let Some(doubt) = disk.doubt_about_limit() {
        shim::warn(&doubt);
    }
    if imported.untrusted > 0 {
        let count = entries(imported.untrusted);
        shim::warn(&format!("left out {count} without a trusted signature"));
    }
    if imported.evicted > 0 {
        let limit = style::limit(config.max_size);
        let count = entries(imported.evicted);
        shim::warn(&format!(
            "{count} did not fit into max_size, which is {limit}"
        ));
    }
    println!("Imported {}.", entries(imported.kept));
    Ok(())
}

/// A bundle is read twice, so one from a pipe is copied to a file first.
fn open_bundle(config: &Config, file: &Path) -> io::Result<File> {
    let is_standard_input = file == Path::new(STANDARD_STREAM);
    if !is_standard_input && file.metadata()?.is_file() {
        return File::open(file);
    }
    files::create_directories(&config.dir)?;
    let mut copy = tempfile::tempfile_in(&config.dir)?;
    if is_standard_input {
        Disk::copy_bundle(io::stdin().lock(), &mut copy)?;
    } else {
        Disk::copy_bundle(File::open(file)?, &mut copy)?;
    }
    copy.rewind()?;
    Ok(copy)
}
