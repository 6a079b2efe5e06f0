//! This file describes all that a call depends on as fields, which another call's can be compared with.

use bstr::ByteSlice;

use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::inputs::condition::CallCondition;

/// `key` holds the fields of the record's key.
pub fn of_call(key: &Fields, condition: &CallCondition) -> Fields {
    let mut call = key.clone();
    for link in &condition.links {
        call.text(
            Label::File,
            format!("{}, by where it leads,", link.path),
            &link.target,
        );
    }
    for directory in condition
        .scans
        .iter()
        .flat_map(|scan| scan.existing_directories())
    {
        call.text(
            Label::File,
            format!("{directory}, a directory that is searched,"),
            "",
        );
    }
    for contents in &condition.contents {
        let name = format!("{}, among whose entries a tool chooses,", contents.path);
        call.content(Label::File, name, contents.names.unwrap_or_default());
    }
    let condition = &condition.files;
    for (path, digest) in condition.files() {
        let is_tool = condition.tools.contains(&path);
        let label = if is_tool { Label::Tool } else { Label::File };
        call.content(label, path, digest);
    }
    for timestamp in &condition.timestamps {
        let name = format!(
            "the timestamp of {}, which line tables hold unless NVCACHE_BASEDIRS covers the file,",
            timestamp.path
        );
        call.content(Label::Input, name, Digest::of(&codec::encode(timestamp)));
    }
    for twins in &condition.twins {
        // Thrust has dozens of equal headers, and one line must do for them.
        let paths = bstr::join(" and ", twins.paths.iter().take(2));
        let others = if twins.paths.len() > 2 {
            " and others"
        } else {
            ""
        };
        let name = format!("whether `#pragma once` joins {}{others}", paths.as_bstr());
        let likeness = Digest::of(&codec::encode(&twins.likeness));
        call.content(Label::Input, name, likeness);
    }
    if let Some(presentation) = condition.presentation {
        let name = "the terminal or the locale of the messages";
        call.content(Label::Input, name, presentation);
    }
    call
}
