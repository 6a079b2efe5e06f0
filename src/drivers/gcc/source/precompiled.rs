//! This file finds what a compile depends on if it makes or uses one of the user's precompiled headers.

use bstr::{BString, ByteSlice};

use super::job::Job;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::cpp::markers;
use crate::drivers::gcc::compile;
use crate::drivers::gcc::compiler::HostCompiler;
use crate::drivers::gcc::hidden_inputs::READING_DIRECTIVES;
use crate::drivers::gcc::preprocess::PRECOMPILED_PRAGMA;
use crate::inputs::includes;
use crate::inputs::observer::Observer;
use crate::plan::{Context, Key, Outcome};

/// The precompiled headers that the compile may read.
pub fn used_by(
    job: &Job,
    host: &HostCompiler,
    preprocessed: &Outcome,
    observer: &mut Observer,
) -> Vec<BString> {
    // gcc reads none while it makes one.
    if job.precompiles && !host.is_clang {
        return Vec::new();
    }
    let mut paths = host.precompiled.clone();
    let text = preprocessed.only_file().bytes();
    for start in text.find_iter(PRECOMPILED_PRAGMA) {
        let quoted = text[start + PRECOMPILED_PRAGMA.len()..].lines().next();
        paths.push(quoted.unwrap_or_default().trim_with(|it| it == '"').into());
    }
    // The compile may take one that the preprocessor has refused.
    if !job.precompiles {
        paths.extend(includes::precompiled_headers(
            observer,
            compile::read_files(preprocessed),
        ));
    }
    paths
}

/// gcc's preprocessed text does not show the code in a precompiled header. clang's does.
pub fn may_have_assembler_input(
    host: &HostCompiler,
    precompiled: &[BString],
    observer: &mut Observer,
) -> bool {
    let holds_directive = |path: &BString| {
        let digest = observer.file(path).unwrap_or_default();
        let holds = |text| {
            observer
                .view
                .digests
                .holds_text(&observer.resolve(path), digest, text)
        };
        READING_DIRECTIVES.into_iter().any(holds)
    };
    !host.is_clang && precompiled.iter().any(holds_directive)
}

/// clang writes the mtime of each file into a precompiled header, and refuses that header once one of the
/// user's files has another.
pub fn add_timestamps(
    context: Context,
    job: &Job,
    precompiled: &[BString],
    key: &mut Key,
    preprocessed: &mut Outcome,
) {
    if job.compile.command.has("-fno-pch-timestamp") {
        return;
    }
    let text = preprocessed.only_file().clone();
    let paths: Vec<BString> = if job.precompiles {
        compile::read_files(preprocessed).cloned().collect()
    } else if precompiled.is_empty() {
        return;
    } else {
        // The text shows the files of the precompiled header before it goes on with the source.
        let source = markers::source_name(text.bytes());
        let before_source = markers::all(text.bytes())
            .skip(1)
            .take_while(|it| it.name != source);
        let of_user = before_source.filter(|it| it.enters && !it.is_system);
        of_user
            .map(|marker| markers::unescape(marker.name))
            .collect()
    };
    for path in paths {
        let timestamp = context.call.view().timestamp(&path);
        let digest = Digest::of(&codec::encode(&timestamp));
        key.fields
            .content(Label::Input, format!("the timestamp of {path}"), digest);
        preprocessed.evidence.timestamps.push(timestamp);
    }
}
