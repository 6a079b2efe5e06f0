//! This file implements `nvcache export` and `nvcache import`.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter, IsTerminal, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anstream::{eprintln, println};
use anyhow::{Context, Result, ensure};

use super::args::Selection;
use super::manage::{ensure_directory_is_known, entries, writable_disk};
use super::style::{self, progress_bar, progress_callback};
use crate::config::Config;
use crate::report::journal;
use crate::store::signing::Trust;
use crate::store::{Disk, EntryId};
use crate::{files, shim};

/// As a file's name, this means standard input or output.
const STANDARD_STREAM: &str = "-";

pub fn export(config: &Config, file: &Path, selection: &Selection) -> Result<()> {
    let disk = writable_disk(config);
    let ids = select(config, &disk, selection);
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
    let count = write_bundle(&disk, ids.as_ref(), file)
        .with_context(|| format!("cannot write {}", file.display()))?;
    let size = style::size(file.metadata()?.len());
    println!("Exported {} to {}, {size}.", entries(count), file.display());
    Ok(())
}

/// `None` stands for every entry.
fn select(config: &Config, disk: &Disk, selection: &Selection) -> Option<HashSet<EntryId>> {
    if selection.since_import {
        return Some(disk.with_related(disk.used_since_import()));
    }
    if !selection.last_build {
        return None;
    }
    let mut calls = journal::last_build(&config.dir);
    calls.extend(journal::last_steps(&config.dir));
    let ids = calls.into_iter().flat_map(|call| call.entries);
    let ids = disk.with_related(ids.filter_map(|id| EntryId::from_text(&id)));
    let left_out = disk
        .used_since_import()
        .filter(|id| !ids.contains(id))
        .count();
    if left_out > 0 {
        shim::warn(&format!(
            "--last-build leaves out {} that earlier builds or steps used; --since-import keeps them",
            entries(left_out as u64)
        ));
    }
    Some(ids)
}

/// Writes beside `file` and then renames, so that an older bundle stays until the new one is whole.
fn write_bundle(disk: &Disk, ids: Option<&HashSet<EntryId>>, file: &Path) -> Result<u64> {
    let directory = std::path::absolute(file)?.with_file_name("");
    let staged = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    let writer = BufWriter::new(staged.as_file());
    let count = disk.export(ids, writer, progress_callback())?;
    staged.persist(file)?;
    Ok(count)
}

pub fn import(config: &Config, file: &Path) -> Result<()> {
    ensure_directory_is_known(config)?;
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
