//! This file lists an object's debug information in a form that two compiles can agree on.
//!
//! It leaves out the paths of nvcc's temporary files, and the offsets that their lengths move.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use super::system::{succeed, text};

const TABLES: &str = "--debug-dump=info,abbrev,rawline,aranges,Ranges,loc,macro,frames,addr";
/// The name of each of nvcc's temporary files starts with this.
pub const TEMPORARY: &str = "tmpxft_";

/// The debug information as readelf prints it, with every string in the place that uses it.
pub fn listing(object: &Path) -> String {
    let dump = succeed(Command::new("readelf").args(["--wide", TABLES]).arg(object));
    let dump = text(&dump.stdout);
    assert!(dump.contains("DW_TAG_"), "readelf found no DWARF: {dump}");
    let temporary_directories = temporary_directories(&dump);
    let mut listing = String::new();
    // readelf leaves a blank line between two tables.
    for table in dump.split("\n\n") {
        let is_directory_table = table.trim_start().starts_with("The Directory Table");
        for row in table.lines().map(str::trim_start) {
            let index = row.split('\t').next().unwrap();
            if is_directory_table && temporary_directories.contains(index) {
                listing += "the temporary directory";
            } else {
                listing += &without_temporary_path(&without_offset(row));
            }
            listing += "\n";
        }
    }
    listing
}

/// The indices of the directories in which the line table places temporary files.
fn temporary_directories(dump: &str) -> BTreeSet<&str> {
    let mut indices = BTreeSet::new();
    for row in dump.lines().filter(|row| row.contains(TEMPORARY)) {
        // A file's row starts with its own index and its directory's.
        let mut numbers = row
            .split('\t')
            .filter(|field| field.trim().parse::<u32>().is_ok());
        indices.extend(numbers.nth(1));
    }
    // This is the working directory. A file with an absolute path is placed there.
    indices.remove("0");
    indices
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
    let Some((before_name, name)) = row.split_once(TEMPORARY) else {
        return row.into();
    };
    let before_path = before_name.trim_end_matches(|character: char| !character.is_whitespace());
    let extension = name.rsplit('.').next().unwrap();
    format!("{before_path}temporary.{extension}")
}
