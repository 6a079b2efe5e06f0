//! This file finds the files that a tool's flags name. Any part of a flag that is a file's path
//! counts as one.

use std::os::unix::fs::FileTypeExt;

use bstr::BString;

use super::arguments;
use super::inquiry::Inquiry;
use super::option_files::OptionFiles;
use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::inputs::{per_process, read_regular_file};

/// Flags whose values look like files, but are not read.
const NAMES_ONLY: &[&str] = &[
    "--orig_src_file_name",
    "--orig_src_path_name",
    "--ident=",
    "--host-ccbin",
    "-frandom-seed",
    "--frandom-seed",
];

/// Adds the content of each named file to the key. Returns the flags, with those added that option
/// files hold.
pub fn add(inquiry: &mut Inquiry, flags: &[BString]) -> Result<Vec<BString>, Bypass> {
    let cwd = inquiry.site.view.cwd;
    let read = |path: &[u8]| read_regular_file(cwd, path);
    let mut option_files = OptionFiles::new(&read, b"\"'");
    let mut all = Vec::new();
    let mut unexamined = flags.to_vec();
    while !unexamined.is_empty() {
        let nested = add_one_level(inquiry, &unexamined, &mut option_files)?;
        all.extend(std::mem::replace(&mut unexamined, nested));
    }
    Ok(all)
}

/// Every part of the flags that could be the path of a file that the tool reads or writes.
pub fn possible_paths(flags: &[BString]) -> Vec<BString> {
    let flags = with_files(flags);
    let names = flags
        .iter()
        .flat_map(|flag| arguments::possible_file_names(flag));
    names.map(BString::from).collect()
}

fn with_files(flags: &[BString]) -> Vec<BString> {
    arguments::without(flags, &[NAMES_ONLY, arguments::PREPROCESSOR_FLAGS].concat())
}

/// Returns the flags in the option files that these flags name.
fn add_one_level(
    inquiry: &mut Inquiry,
    flags: &[BString],
    option_files: &mut OptionFiles,
) -> Result<Vec<BString>, Bypass> {
    let view = inquiry.site.view;
    let takes_options =
        |flag: &[u8]| flag.starts_with(b"--options-file") || flag.starts_with(b"-optf");
    let mut nested: Vec<BString> = Vec::new();
    let mut previous: &[u8] = b"";
    for flag in &with_files(flags) {
        let names_options =
            flag.starts_with(b"@") || takes_options(flag) || takes_options(previous);
        previous = flag;
        for name in arguments::possible_file_names(flag) {
            let path = inquiry.observer.resolve(name);
            if path
                .metadata()
                .is_ok_and(|found| found.file_type().is_fifo())
            {
                return Err(Reason::SpecialFile.at(name));
            }
            if !path.is_file() {
                continue;
            }
            let digest = inquiry.observer.file(name).unwrap_or_default();
            let identity = &mut inquiry.identity;
            identity.flag_with_file = Some(BString::from(&flag[..]));
            identity
                .fields
                .content(Label::File, view.bases.portable(name), digest);
            if names_options {
                nested.extend(option_files.words_in(name)?);
            }
        }
    }
    // The engine did not see these flags when it chose between the server and the caller's process.
    match nested.iter().find(|flag| per_process::is_named_in(flag)) {
        Some(flag) => Err(Reason::SpecialFile.at(flag)),
        None => Ok(nested),
    }
}
