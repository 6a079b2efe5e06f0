//! This file lists an object's debug information in a form that two compiles can agree on.
//!
//! It leaves out the paths of nvcc's temporary files, and the offsets that their lengths move.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::system::{succeed, text};

const TABLES: &str = "--debug-dump=info,abbrev,rawline,aranges,Ranges,loc,macro,frames,addr";
/// The name of each of nvcc's temporary files starts with this.
pub const TEMPORARY: &str = "tmpxft_";

/// The directories of a line table, by their index.
type Directories = BTreeMap<String, String>;

/// The debug information as readelf prints it, with every string in the place that uses it.
pub fn listing(object: &Path) -> String {
    let dump = succeed(Command::new("readelf").args(["--wide", TABLES]).arg(object));
    let dump = text(&dump.stdout);
    assert!(dump.contains("DW_TAG_"), "readelf found no DWARF: {dump}");
    let mut directories = Directories::new();
    let mut listing = String::new();
    // readelf leaves a blank line between two tables.
    for table in dump.split("\n\n").map(str::trim_start) {
        let rows = table.lines().map(str::trim_start).map(without_offset);
        if table.starts_with("The Directory Table") {
            // The listing shows each directory in the rows of its files instead.
            directories = read_directory_table(rows);
            continue;
        }
        let lists_files = table.starts_with("The File Name Table");
        for mut row in rows {
            if lists_files {
                row = with_its_directory(&row, &directories);
            }
            listing += &without_temporary_path(&row);
            listing += "\n";
        }
    }
    listing
}

fn read_directory_table(rows: impl Iterator<Item = String>) -> Directories {
    let mut directories = Directories::new();
    for row in rows {
        if let Some((index, directory)) = row.split_once('\t') {
            directories.insert(index.into(), directory.into());
        }
    }
    directories
}

/// Puts a file's directory in place of that directory's index.
///
/// Indices cannot be compared. The temporary files may have a row of the directory table to
/// themselves, or share one with a header, and that moves every later row.
fn with_its_directory(row: &str, directories: &Directories) -> String {
    let mut fields: Vec<&str> = row.split('\t').collect();
    // A file's row starts with its own index and its directory's.
    let mut numbers = fields
        .iter_mut()
        .filter(|field| field.parse::<u32>().is_ok());
    if let Some(index) = numbers.nth(1) {
        if row.contains(TEMPORARY) {
            *index = "the temporary directory";
        } else if let Some(directory) = directories.get(*index) {
            *index = directory;
        }
    }
    fields.join("\t")
}

fn without_offset(row: &str) -> String {
    // A string: `DW_AT_name : (line_strp) (offset: 0xc): a.cu`.
    if let Some((before, rest)) = row.split_once("offset: ")
        && let Some((_, string)) = rest.split_once("): ")
    {
        return format!("{before} {string}");
    }
    // Before DWARF 5, the line table holds the paths itself, so they move all of its rows.
    if row.starts_with("[0x") {
        return row.split_once(']').unwrap().1.into();
    }
    for heading in ["Length:", "Prologue Length:", "The File Name Table"] {
        if row.starts_with(heading) {
            return heading.into();
        }
    }
    row.into()
}

/// Turns `/tmp/tmpxft_00003f7e_00000000-6_a.cudafe1.cpp` at the end of a row into `temporary.cpp`.
pub fn without_temporary_path(row: &str) -> String {
    // With `-objtemp`, the name has no prefix.
    let parts = row.split_once(TEMPORARY);
    let Some((before_name, name)) = parts.or_else(|| row.split_once(".o.cudafe1.")) else {
        return row.into();
    };
    let before_path = before_name.trim_end_matches(|character: char| !character.is_whitespace());
    let extension = name.rsplit('.').next().unwrap();
    format!("{before_path}temporary.{extension}")
}
