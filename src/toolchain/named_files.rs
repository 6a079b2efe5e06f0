//! The files that a tool's flags name. Any part of a flag that is a file's path counts as one.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::SystemTime;

use bstr::BString;

use super::inquiry::Inquiry;
use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::base::os::as_path;
use crate::base::words;
use crate::host::flags::{self, PREPROCESSOR_FLAGS};
use crate::inputs::stamp::Stamp;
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
const MAX_NESTING: usize = 16;

/// Adds the content of each named file to the key. Returns the flags, with those added that option
/// files hold.
pub fn add(inquiry: &mut Inquiry, flags: &[BString]) -> Result<Vec<BString>, Bypass> {
    let mut all = flags.to_vec();
    let mut unexamined = flags.to_vec();
    for _ in 0..MAX_NESTING {
        unexamined = add_one_level(inquiry, &unexamined)?;
        if unexamined.is_empty() {
            return Ok(all);
        }
        all.extend_from_slice(&unexamined);
    }
    Err(Reason::Rejected.because("option files that name each other"))
}

/// Refuses flags that make a tool write a file. The tool has run with them since `started`.
///
/// This finds the flags that no list knows, and those that a wrapper or a configuration file adds.
pub fn check_none_was_written(
    cwd: &Path,
    flags: &[BString],
    started: SystemTime,
) -> Result<(), Bypass> {
    let flags = flags::without(flags, &[NAMES_ONLY, PREPROCESSOR_FLAGS].concat());
    let mut names = flags
        .iter()
        .flat_map(|flag| flags::possible_file_names(flag));
    let was_written = |name: &&[u8]| {
        let stamp = Stamp::of(&cwd.join(as_path(name)));
        let file = stamp.filter(Stamp::is_file);
        file.is_some_and(|file| (started..SystemTime::now()).contains(&file.changed()))
    };
    match names.find(was_written) {
        Some(name) => Err(Reason::SideOutput.at(name)),
        None => Ok(()),
    }
}

/// Returns the flags in the option files that these flags name.
fn add_one_level(inquiry: &mut Inquiry, flags: &[BString]) -> Result<Vec<BString>, Bypass> {
    let view = inquiry.site.view;
    let takes_options =
        |flag: &[u8]| flag.starts_with(b"--options-file") || flag.starts_with(b"-optf");
    let mut nested: Vec<BString> = Vec::new();
    let mut previous: &[u8] = b"";
    for flag in &flags::without(flags, &[NAMES_ONLY, PREPROCESSOR_FLAGS].concat()) {
        let names_options =
            flag.starts_with(b"@") || takes_options(flag) || takes_options(previous);
        previous = flag;
        for name in flags::possible_file_names(flag) {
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
            identity.names_files = true;
            identity
                .fields
                .content(Label::File, view.bases.portable(name), digest);
            if names_options {
                let text = read_regular_file(view.cwd, name)?;
                nested.extend(words::of_option_file(&text, b"\"'"));
            }
        }
    }
    // The engine's choice of a process was made without these flags.
    match nested.iter().find(|flag| per_process::is_named_in(flag)) {
        Some(flag) => Err(Reason::SpecialFile.at(flag)),
        None => Ok(nested),
    }
}
