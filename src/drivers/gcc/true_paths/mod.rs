//! This module finds the calls in which bases could change what the program does, or what an error
//! says. Such a call runs again with the true paths.
//!
//! Bases reach a tool in three ways: the flags of the prefix maps, a relative `__FILE__`, and a module
//! id that is made from a relative path. `nvcc/module_id` checks the last.

mod file_macro;

use std::collections::HashSet;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::compiler::{Wrapper, compiler_of};
use super::flags;
use crate::base::os::{as_bytes, as_path};
use crate::cpp::position_builtins;
use crate::cpp::{lexer, markers, named_lines};
use crate::inputs::bases::prefix_maps::Target;
use crate::plan::{Artifact, Context, Outcome, Stop};
use file_macro::{RelativePaths, Use};

/// The names of symbols hold the module id after one of these.
const BEFORE_MODULE_ID: &[&str] = &["_GLOBAL__N__", "_INTERNAL_", "__nv_static_"];

/// How a relative path starts in a literal or a message.
const RELATIVE_PATHS: &[&str] = &["\"./", "'./", "error: ./"];

/// Asks for the true paths if the stage's program could rewrite paths unseen.
pub fn check_tool(context: Context) -> Result<(), Stop> {
    let bases = &context.call.bases;
    let Some(host) = compiler_of(context.tool()).filter(|_| !bases.is_empty()) else {
        return Ok(());
    };
    if host.wrapper == Wrapper::Opaque {
        return doubt("the wrapper around the host compiler could rewrite paths");
    }
    let mut maps = host.prefix_maps.iter();
    if maps.any(|map| bases.is_mapped_unseen(map)) {
        return doubt("the host compiler gets a prefix map that is not on the command line");
    }
    Ok(())
}

/// Asks for the true paths if the code of a user's source could depend on its own path.
pub fn check_text(context: Context, text: &[u8]) -> Result<(), Stop> {
    let bases = &context.call.bases;
    if bases.is_empty() || context.stage().source().is_none() {
        return Ok(());
    }
    // The front ends know no prefix maps, so they would give `__builtin_FILE()` another path.
    if position_builtins::asking_files(text).is_none() {
        return doubt("the code may use __builtin_FILE or source_location");
    }
    let system_headers: HashSet<&[u8]> = markers::entered(text)
        .filter_map(|marker| marker.is_system.then_some(marker.name))
        .collect();
    let toolkit = markers::entered(text).find_map(|it| it.name.strip_suffix(b"cuda_runtime.h"));
    let is_installed = |file: &[u8]| {
        system_headers.contains(file)
            || toolkit.is_some_and(|toolkit| !toolkit.is_empty() && file.starts_with(toolkit))
            || bases.local(file).contains_str("-packages/")
    };
    match relative_paths(context, text).use_in(text, is_installed) {
        Use::Unknown(file, line) => {
            let file = bases.local(file);
            doubt(&format!(
                "line {line} of {file} may do more with __FILE__ than print it"
            ))
        }
        // Another source may cut the base off the variable's path.
        Use::Held if bases.is_named_in(text) || has_macro_for_base(context) => {
            doubt("the code keeps __FILE__, and is told a base's path or its length")
        }
        Use::Held | Use::Harmless => Ok(()),
    }
}

/// What `__FILE__` gives in the files of a text, where that is not what it gives without bases.
fn relative_paths(context: Context, text: &[u8]) -> RelativePaths {
    let bases = &context.call.bases;
    let mut paths = Vec::new();
    for name in markers::names(text) {
        let local = bases.local(name);
        let is_mapped = local != name && bases.is_made_relative(&local, Target::Macro);
        let given = if is_mapped {
            bases.relative(name)
        } else {
            local
        };
        // Once it has a prefix map, clang 15 or later drops each `./` from every path.
        let components = as_path(&given).components();
        let tidy: PathBuf = components.filter(|it| *it != Component::CurDir).collect();
        if uses_clang(context) && *as_bytes(&tidy) != given {
            paths.push(as_bytes(&tidy).into());
        }
        paths.extend(is_mapped.then_some(given));
    }
    RelativePaths::new(paths)
}

fn uses_clang(context: Context) -> bool {
    let mut hosts = context.plan.tools.iter().filter_map(compiler_of);
    hosts.any(|host| host.is_clang)
}

/// Whether a flag defines a macro as a path under a base, or as the length of a directory's path
/// from a base down to the source.
fn has_macro_for_base(context: Context) -> bool {
    let bases = &context.call.bases;
    let source = context.call.source().unwrap_or_default();
    let directories = source.find_iter("/").map(|slash| &source[..slash]);
    let in_bases = directories.filter(|directory| bases.is_named_in(directory));
    let lengths: HashSet<usize> = in_bases
        .chain(bases.paths().map(|path| &path[..]))
        .flat_map(|directory| [directory.len(), directory.len() + "/".len()])
        .collect();
    let is_length = |digits: &[u8]| {
        let number = digits.to_str().ok().and_then(|text| text.parse().ok());
        number.is_some_and(|number| lengths.contains(&number))
    };

    let all_flags: Vec<BString> = context.stage().texts().cloned().collect();
    let mut definitions = flags::macro_definitions(&all_flags);
    // Such names belong to the compiler and the C library.
    definitions
        .retain(|definition| !definition.starts_with(b"__") || bases.is_named_in(definition));
    definitions.iter().any(|definition| {
        let value = definition.split_once_str("=").unwrap_or_default().1;
        bases.is_named_in(value) || value.split(|byte| !byte.is_ascii_digit()).any(is_length)
    })
}

/// Asks for the true paths if a compile error could be worded differently without bases.
///
/// `texts` are the preprocessed texts that the stage's input was made from.
pub fn check_result(
    context: Context,
    result: Result<Outcome, Stop>,
    texts: &[Arc<Artifact>],
) -> Result<Outcome, Stop> {
    if let Err(Stop::CompileError(error)) = &result
        && !context.call.bases.is_empty()
    {
        check_messages(context, &error.messages.joined(), texts)?;
    }
    result
}

fn check_messages(context: Context, messages: &[u8], texts: &[Arc<Artifact>]) -> Result<(), Stop> {
    let mention = |signs: &[&str]| signs.iter().any(|sign| messages.contains_str(sign));
    if mention(&["-prefix-map"]) {
        return doubt("a message names a prefix map");
    }
    if mention(BEFORE_MODULE_ID) {
        return doubt("a message holds the module id");
    }
    // The preprocessor fails on `#include __FILE__`, and leaves no text.
    if mention(RELATIVE_PATHS) || mention(&["__FILE__"]) {
        return doubt("a message may hold __FILE__");
    }
    for text in texts {
        // A front end quotes the preprocessed line, and the host compiler counts its columns.
        let paths = relative_paths(context, text.bytes());
        let lines = lexer::code_lines(text.bytes());
        let with_path = lines.filter(|line| paths.occur_in(line.text));
        if named_lines::names_any(messages, with_path) {
            return doubt("a message names a line that uses __FILE__");
        }
    }
    Ok(())
}

fn doubt(reason: &str) -> Result<(), Stop> {
    Err(Stop::NeedsTruePaths(reason.into()))
}
