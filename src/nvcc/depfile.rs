//! The depfile that nvcc makes from the preprocessed passes.

use std::collections::HashSet;

use bstr::{BString, ByteSlice, ByteVec};
use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use crate::bypass::{Bypass, Reason};
use crate::host::markers;
use crate::os::{concat, file_name, without_extension};

/// Kept as a list, so that its paths can be moved to another checkout before they are escaped.
#[derive(Serialize, Deserialize)]
pub struct Depfile {
    pub target: BString,
    /// The source first.
    pub files: Vec<BString>,
    phony_targets: bool,
}

impl Depfile {
    pub fn new(invocation: &Invocation, source: &[u8], passes: &[&[u8]]) -> Result<Self, Bypass> {
        let object = concat(&[without_extension(file_name(source)), b".o"]);
        let target = invocation
            .depfile_target
            .as_ref()
            .or(invocation.output.as_ref())
            .unwrap_or(&object);
        let mut seen = HashSet::new();
        let files: Vec<BString> = (passes.iter().flat_map(|pass| markers::entered(pass)))
            .filter(|marker| {
                !(marker.is_system && invocation.depfile_skips_system) && seen.insert(marker.name)
            })
            .map(|marker| marker.name.into())
            .collect();
        // nvcc garbles escaped names in ways of its own.
        if let Some(odd) = files.iter().chain([target]).find(|name| {
            name.iter()
                .any(|&byte| b"\\\"".contains(&byte) || byte.is_ascii_control())
        }) {
            return Err(Reason::DepfileName.at(odd));
        }
        Ok(Self {
            target: invocation.in_output_directory(target),
            files,
            phony_targets: invocation.depfile_has_phony_targets,
        })
    }

    /// `locate` gives each path as the caller knows it.
    pub fn render(&self, locate: impl Fn(&[u8]) -> BString) -> Vec<u8> {
        let escape = |path: BString| {
            if path.contains(&b' ') {
                path.replace(" ", "\\ ")
            } else {
                path.into()
            }
        };
        let files: Vec<_> = self.files.iter().map(|file| escape(locate(file))).collect();
        let mut text = [
            &locate(&self.target)[..],
            b" : ",
            &bstr::join(" \\\n    ", &files),
            b"\n",
        ]
        .concat();
        for file in files.iter().skip(1).filter(|_| self.phony_targets) {
            text.push_str([b"\n", &file[..], b":\n"].concat());
        }
        text
    }
}
