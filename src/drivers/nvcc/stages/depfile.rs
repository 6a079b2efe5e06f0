//! This file writes the depfile that nvcc would write for `-M`, `-MD` and their relatives.
//!
//! nvcc runs no tool for this. It lists the files that the line markers of its preprocessing passes
//! name, and so does this code.

use std::collections::HashSet;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::content::Content;
use crate::base::os::{concat, file_name, without_extension};
use crate::cpp::markers;
use crate::drivers::nvcc::invocation::{Goal, Invocation};
use crate::plan::{Artifact, Call, Context, Files, Outcome};

/// How a portable path starts that lies under a base.
const TOKEN: &str = "<nvcache-";

/// The outcome holds the depfile in its stored form, which is rendered for each caller.
pub fn make(context: Context, invocation: &Invocation, passes: &Files) -> Result<Outcome, Bypass> {
    let call = context.call;
    let stage = context.stage();
    let source = stage.texts().next().cloned().unwrap_or_default();
    let texts: Vec<&[u8]> = passes.iter().map(|(_, pass)| pass.bytes()).collect();
    let mut depfile = Depfile::new(invocation, &source, &texts)?;
    depfile.target = call.bases.portable(&depfile.target);
    let stored = Artifact::new(codec::encode(&depfile));
    Ok(Outcome::of_file(stage.writes[0], stored))
}

/// `None` if the stored form is not understood.
pub fn render(call: &Call, stored: &Content) -> Option<Content> {
    let depfile: Depfile = codec::decode(&stored.bytes().ok()?)?;
    Some(depfile.render(|path| call.bases.local(path)).into())
}

/// A depfile as a list of paths, so that they can move to another checkout before they are escaped.
///
/// Records store this type, so its fields and their order must not change.
#[derive(Serialize, Deserialize)]
struct Depfile {
    target: BString,
    /// The source, followed by the headers.
    files: Vec<BString>,
    /// Whether each header gets an empty rule, as `-MP` asks.
    phony_targets: bool,
}

impl Depfile {
    /// `passes` holds the text of each preprocessing pass over `source`, in nvcc's order.
    fn new(invocation: &Invocation, source: &[u8], passes: &[&[u8]]) -> Result<Self, Bypass> {
        let default_target = concat(&[without_extension(file_name(source)), b".o"]);
        // With `-M`, the output is the depfile itself.
        let object = invocation
            .output
            .as_ref()
            .filter(|_| invocation.goal != Goal::Dependencies);
        let target = invocation
            .depfile_target
            .as_ref()
            .or(object)
            .unwrap_or(&default_target);

        let files = listed_files(passes, invocation.depfile_skips_system)?;
        for name in files.iter().chain([target]) {
            if is_garbled_by_nvcc(name) {
                return Err(Reason::DepfileName.at(name));
            }
        }
        // Unlike an output's path, the target keeps every slash of `-odir`.
        let target = match &invocation.output_directory {
            Some(directory) => concat(&[directory, b"/", target]),
            None => target.clone(),
        };
        Ok(Self {
            target,
            files,
            phony_targets: invocation.depfile_has_phony_targets,
        })
    }

    /// Returns the depfile's text. `locate` turns a stored path into the one that the caller knows.
    fn render(&self, locate: impl Fn(&[u8]) -> BString) -> Vec<u8> {
        let files: Vec<_> = self
            .files
            .iter()
            .map(|file| locate(file).replace(" ", "\\ "))
            .collect();
        // nvcc escapes the spaces in prerequisites, but not those in the target.
        let mut text = Vec::from(locate(&self.target));
        text.push_str(" : ");
        text.push_str(bstr::join(" \\\n    ", &files));
        text.push_str("\n");
        if self.phony_targets {
            for header in files.iter().skip(1) {
                text.push_str("\n");
                text.push_str(header);
                text.push_str(":\n");
            }
        }
        text
    }
}

/// nvcc lists the source, and then each file that a marker gives for line 1. It does not ask
/// whether the file was entered there, so `#line 1 "a.cu.in"` counts too.
fn listed_files(passes: &[&[u8]], skips_system: bool) -> Result<Vec<BString>, Bypass> {
    const AT_FIRST_LINE: &str = "# 1 \"";
    let source = passes.first().and_then(|pass| markers::all(pass).next());
    let mut names = Vec::from_iter(source.map(|marker| marker.name));
    for pass in passes {
        let mut line_end = 0;
        for found in memmem::find_iter(pass, AT_FIRST_LINE) {
            if found < line_end {
                continue;
            }
            let start = pass[..found].rfind_byte(b'\n').map_or(0, |at| at + 1);
            line_end = found + pass[found..].find_byte(b'\n').unwrap_or(pass.len() - found);
            if !pass[start..found].trim_ascii().is_empty() {
                continue;
            }
            // A raw string can hold half a marker, which nvcc reads in a way of its own.
            let odd = || Reason::DepfileName.at(&pass[start..line_end]);
            let marker = markers::at(pass, start).ok_or_else(odd)?;
            let is_built_in = marker.name.starts_with(b"<") && !marker.name.starts_with_str(TOKEN);
            let is_directory = marker.name.ends_with(b"/");
            let is_skipped = marker.is_system && skips_system;
            if !is_built_in && !is_directory && !is_skipped {
                names.push(marker.name);
            }
        }
    }
    let mut listed = HashSet::new();
    names.retain(|name| listed.insert(*name));
    Ok(names.into_iter().map(BString::from).collect())
}

/// nvcc garbles names that line markers have to escape, in ways that only nvcc can reproduce.
fn is_garbled_by_nvcc(name: &[u8]) -> bool {
    name.iter()
        .any(|byte| b"\\\"".contains(byte) || byte.is_ascii_control())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOST_PASS: &[u8] = b"# 0 \"src/a.cu\"\n# 1 \"/sys.h\" 1 3\n# 1 \"my dir/b.h\" 1\n";
    const DEVICE_PASS: &[u8] = b"# 0 \"src/a.cu\"\n# 1 \"device.h\" 1\n# 1 \"my dir/b.h\" 1\n";

    fn rendered(invocation: &Invocation, passes: &[&[u8]]) -> BString {
        let depfile = Depfile::new(invocation, b"src/a.cu", passes).unwrap();
        depfile.render(|path| path.into()).into()
    }

    #[test]
    fn the_files_of_all_passes_are_listed_once() {
        assert_eq!(
            rendered(&Invocation::default(), &[HOST_PASS, DEVICE_PASS]),
            "a.o : src/a.cu \\\n    /sys.h \\\n    my\\ dir/b.h \\\n    device.h\n"
        );
    }

    #[test]
    fn options_choose_the_target_and_the_rules() {
        let invocation = Invocation {
            output: Some("output.o".into()),
            depfile_target: Some("target".into()),
            depfile_skips_system: true,
            depfile_has_phony_targets: true,
            ..Invocation::default()
        };
        assert_eq!(
            rendered(&invocation, &[HOST_PASS]),
            "target : src/a.cu \\\n    my\\ dir/b.h\n\nmy\\ dir/b.h:\n"
        );
    }

    #[test]
    fn an_escaped_name_is_left_to_nvcc() {
        let depfile = Depfile::new(&Invocation::default(), b"a.cu", &[br#"# 0 "a\\b.cu""#]);
        assert_eq!(depfile.err().unwrap().reason, Reason::DepfileName);
    }

    proptest! {
        #[test]
        fn splitting_the_rule_gives_the_names_back(
            names in prop::collection::btree_set("[a-c/. ]{0,5}[a-c]", 1..6),
        ) {
            let pass: String = names.iter().map(|name| format!("# 1 \"{name}\" 1\n")).collect();
            let text = rendered(&Invocation::default(), &[pass.as_bytes(), pass.as_bytes()]);
            let words = crate::base::words::of_option_file(&text.replace("\\\n", ""), b"");
            prop_assert_eq!(&words[2..], Vec::from_iter(names));
        }
    }
}
