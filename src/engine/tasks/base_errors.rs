//! Under bases, tools get flags and names that plain nvcc would not give them. This file finds the
//! compile errors that those can have caused or changed, so that nvcc itself can report them.
//!
//! Bases reach a tool in three ways: the flags of the prefix maps, a relative `__FILE__`, and a module
//! id that is made from a relative path.

use std::sync::Arc;

use bstr::ByteSlice;

use super::task::Task;
use crate::bypass::{Bypass, Reason};
use crate::engine::artifact::Artifact;
use crate::engine::stop::CompileError;
use crate::host::{file_macro, named_lines};
use crate::nvcc::plan::{Kind, Tool};
use crate::nvcc::positions;
use crate::toolchain::Wrapper;

/// The names of symbols hold the module id after one of these.
const BEFORE_MODULE_ID: &[&str] = &["_GLOBAL__N__", "_INTERNAL_", "__nv_static_"];
/// How gcc, clang and the front ends write the type of a string literal, which holds its length.
const STRING_TYPES: &[&str] = &["char [", "char[", "char (&)["];
/// These give the path only when the code is compiled, so the preprocessed text does not show it.
const PATH_BUILTINS: &[&str] = &["__builtin_FILE", "__builtin_source_location"];

pub fn check(task: &Task, error: &CompileError) -> Result<(), Bypass> {
    if task.context.call.bases.is_empty() {
        return Ok(());
    }
    let Some(doubt) = doubt(task, &error.messages.joined()) else {
        return Ok(());
    };
    let tool = task.context.stage().tool.name();
    Err(Reason::Rejected.because(format!("{tool} failed under NVCACHE_BASEDIRS, and {doubt}")))
}

fn doubt(task: &Task, messages: &[u8]) -> Option<&'static str> {
    let mention = |signs: &[&str]| signs.iter().any(|sign| messages.contains_str(sign));
    if mention(&["-prefix-map"]) {
        return Some("a message names a prefix map");
    }
    if mention(BEFORE_MODULE_ID) {
        return Some("a message holds the module id");
    }
    let context = task.context;
    let tool = context.stage().tool;
    let texts = preprocessed_texts(task);
    if texts.is_empty() {
        let host = context.tool().host.as_ref();
        if tool == Tool::Host && host.is_some_and(|host| host.wrapper == Wrapper::Opaque) {
            return Some("the wrapper hides what the code does with __FILE__");
        }
        // The preprocessor failed, as it does on `#include __FILE__`.
        let names_path = mention(&["__FILE__", "\"./", "'./", "error: ./"]);
        return names_path.then_some("a message may hold __FILE__");
    }
    for text in texts.iter().map(|text| &text.bytes[..]) {
        // A front end quotes the preprocessed line, and the host compiler counts its columns.
        if named_lines::names_any(messages, file_macro::lines_with_path(text)) {
            return Some("a message names a line that uses __FILE__");
        }
        if mention(STRING_TYPES) && file_macro::lines_with_path(text).next().is_some() {
            return Some("a message may hold the length of __FILE__");
        }
        // cudafe++ gives the builtins the true paths, and so does cicc unless it records positions.
        let has_builtin = || PATH_BUILTINS.iter().any(|name| text.contains_str(name));
        let sees_relative_names = tool == Tool::Host
            || (tool == Tool::Cicc && positions::flags_use_positions(context.stage()));
        let is_constant = mention(&["static assert", "static_assert", "constant", "constexpr"]);
        if file_macro::may_be_evaluated(text)
            || (sees_relative_names && is_constant && has_builtin())
        {
            return Some("the code may compute with __FILE__");
        }
    }
    None
}

/// The preprocessed texts that the stage's inputs were made from.
fn preprocessed_texts(task: &Task) -> Vec<Arc<Artifact>> {
    let context = task.context;
    let plan = context.plan;
    if context.stage().source().is_some() {
        return Vec::from_iter(task.preprocessed.clone());
    }
    let mut files = context.stage().reads.clone();
    let mut texts = Vec::new();
    while let Some(file) = files.pop() {
        match plan.files[file].kind {
            Kind::Preprocessed => texts.extend(task.board.file(file).cloned()),
            // No code of another pass comes through these.
            Kind::ModuleId | Kind::FatbinSource => {}
            _ => files.extend(
                plan.producer(file)
                    .iter()
                    .flat_map(|&stage| &plan.stages[stage].reads),
            ),
        }
    }
    texts
}
