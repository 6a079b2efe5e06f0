//! This file finds what nvlink reads although no argument gives its path: the libraries for `-l`,
//! and the members of thin archives.
//!
//! For `-lNAME`, nvlink looks for `libNAME.so` in each directory of `-L` and of `LIBRARY_PATH`. If
//! there is one, it reads nothing. Otherwise it looks for `libNAME.a` in the same way. It passes
//! over a library that does not suit it, so every library of that name counts as an input.

use std::fs::File;

use bstr::{BString, ByteSlice};
use object::read::ReadCache;
use object::read::archive::ArchiveFile;

use super::invocation::is_linker_input;
use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::base::os::{concat, file_name};
use crate::drivers::common::inquiry::Inquiry;
use crate::inputs::scan::{Extent, Wanted};

pub fn add(inquiry: &mut Inquiry, flags: &[BString]) -> Result<(), Bypass> {
    let is_operand = |flag: &&BString| !flag.starts_with(b"-") && is_linker_input(flag);
    let mut inputs: Vec<BString> = flags.iter().filter(is_operand).cloned().collect();

    let wanted = libraries(inquiry, flags);
    for found in inquiry.observer.scan(&wanted) {
        let path = concat(&[found.directory, b"/", found.name]);
        let portable = inquiry.site.view.bases.portable(&path);
        let fields = &mut inquiry.identity.fields;
        let name = format!("the place of {}", found.name);
        fields.text(Label::Path, name, portable);
        if path.ends_with(b".a") && inquiry.observer.resolve(&path).is_file() {
            inputs.push(path);
        } else {
            add_file(inquiry, &path);
        }
    }
    for input in &inputs {
        let missing = || Reason::Rejected.because(format!("{input} cannot be read"));
        add_file(inquiry, input).ok_or_else(missing)?;
        for member in thin_members(inquiry, input) {
            add_file(inquiry, &member);
        }
    }
    Ok(())
}

/// `None` if there is no such file, which the record then depends on.
fn add_file(inquiry: &mut Inquiry, path: &[u8]) -> Option<()> {
    let digest = inquiry.observer.file(path)?;
    let portable = inquiry.site.view.bases.portable(path);
    let fields = &mut inquiry.identity.fields;
    fields.content(Label::File, portable, digest);
    Some(())
}

fn libraries(inquiry: &Inquiry, flags: &[BString]) -> Wanted {
    let mut wanted = Wanted {
        ordered: values_of(flags, "--library-path", "-L"),
        ..Wanted::default()
    };
    if let Some(list) = inquiry.site.env.get("LIBRARY_PATH") {
        let directories = list.split_str(":").filter(|path| !path.is_empty());
        wanted.ordered.extend(directories.map(BString::from));
        // An empty item may mean the working directory, or nothing.
        if list.split_str(":").any(<[u8]>::is_empty) {
            wanted.unordered.push(".".into());
        }
    }
    for name in values_of(flags, "--library", "-l") {
        for ending in [".so", ".a"] {
            let file = concat(&[b"lib", &name, ending.as_bytes()]);
            wanted.add(&file, Extent::Everything);
        }
    }
    wanted
}

/// An option takes a list with commas: as the next word, after `=`, or joined to its short name.
fn values_of(flags: &[BString], long: &str, short: &str) -> Vec<BString> {
    let mut values = Vec::new();
    for (index, flag) in flags.iter().enumerate() {
        let list = if flag == long || flag == short {
            flags.get(index + 1).map(|next| &next[..])
        } else {
            let starts = [format!("{long}="), format!("{short}="), short.into()];
            starts
                .iter()
                .find_map(|start| flag.strip_prefix(start.as_bytes()))
        };
        let items = list.iter().flat_map(|list| list.split_str(","));
        values.extend(items.map(BString::from));
    }
    values
}

/// A thin archive holds only the paths of its members, which start at its own directory. nvlink
/// may start them at the working directory instead.
fn thin_members(inquiry: &Inquiry, archive: &[u8]) -> Vec<BString> {
    let Ok(file) = File::open(inquiry.observer.resolve(archive)) else {
        return Vec::new();
    };
    let data = ReadCache::new(file);
    let parsed = ArchiveFile::parse(&data).ok().filter(ArchiveFile::is_thin);
    let directory = &archive[..archive.len() - file_name(archive).len()];
    let mut paths = Vec::new();
    for member in parsed.iter().flat_map(ArchiveFile::members).flatten() {
        paths.push(member.name().into());
        if !directory.is_empty() && !member.name().starts_with(b"/") {
            paths.push(concat(&[directory, member.name()]));
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_read_in_every_spelling() {
        let line = "-la,b -l c -l=d --library e,f --library=g --library-path=x -Ly";
        let flags: Vec<BString> = line.split(' ').map(Into::into).collect();
        assert_eq!(
            bstr::concat(values_of(&flags, "--library", "-l")),
            b"abcdefg"
        );
        assert_eq!(values_of(&flags, "--library-path", "-L"), ["x", "y"]);
    }
}
