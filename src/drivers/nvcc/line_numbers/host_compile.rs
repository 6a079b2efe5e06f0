//! This file keys and runs the compile of the source that the front ends have written, whose line
//! markers may be stale.
//!
//! Kernel bodies stand in `#if 0` in that source, so they are not in its preprocessed text.

use std::sync::Arc;

use super::choice::{self, Choice};
use super::rule::{self, Rule, SHORTCUT};
use super::{LineNumbers, temporary};
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::cpp::positions::{self, LineBreaks};
use crate::drivers::gcc::compile::{self, Prepared};
use crate::drivers::gcc::compiler;
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::drivers::nvcc::precompiled;
use crate::engine::Task;
use crate::plan::{Action, Artifact, Context, Fit, Key, Outcome, Stop};

/// Preprocesses the compile's source, and gives the compile a key if it can have one.
pub fn prepare(task: &mut Task, action: Action) -> Result<Prepared, Stop> {
    let context = task.context;
    let mut prepared = compile::prepare(task, action)?;
    let Some(text) = prepared.text_of_key() else {
        return Ok(prepared);
    };
    let has_stale_input = !stale_inputs(&prepared.action).is_empty();
    let host = compiler::require(context)?;
    let choice =
        choice::for_host_compile(host, text.bytes(), has_stale_input, task.mode.shortcuts)?;
    add_source(context, &mut prepared.action, &text, &choice, passes(task));
    task.consider(SHORTCUT, choice.decision);
    Ok(prepared)
}

/// Adds the preprocessed `text` to the compile's key.
pub fn add_source(
    context: Context,
    action: &mut Action,
    text: &Artifact,
    choice: &Choice,
    passes: Vec<Arc<Artifact>>,
) {
    if choice.line_numbers == LineNumbers::InKey {
        return compile::add_exact_source(context, action, text);
    }
    let rule = Rule {
        line_numbers: choice.line_numbers,
        exact_inputs: compile::exact_source(context, action, text).key("positions"),
        passes,
        is_front_end: false,
        stale_inputs: stale_inputs(action),
    };
    let name = action.name;
    let Some(key) = action.key_mut() else { return };
    key.proviso = Some(Arc::new(rule));
    let with_code = |code: &[u8]| {
        let mut with_code = key.clone();
        with_code
            .fields
            .content(Label::Input, "the host source", Digest::of(code));
        choice::add_asking_files(&mut with_code, &choice.asking_files);
        with_code
    };
    // gcc does not warn of the layout of code that has line markers.
    let code = positions::without_line_numbers(text.bytes(), LineBreaks::Dropped);
    let with_name = with_code(&code);
    *key = match temporary::without_its_name(&code) {
        Some(steady) => Key {
            // Releases 0.1.0 and 0.2.0 stored their entries under this key.
            alternatives: vec![with_name.fields.key(name)],
            ..with_code(&steady)
        },
        None => with_name,
    };
}

/// Gives the shortcut up if the compile shows a stale marker to the user.
pub fn run(task: &mut Task, prepared: Prepared) -> Result<Outcome, Stop> {
    let stale = stale_inputs(&prepared.action);
    if !stale.is_empty() && prepared.action.key().is_none() {
        return Err(choice::failed("the host compile has no key"));
    }
    let action = &prepared.action;
    let result = match action.key() {
        Some(_) => task.run_by(action, &|| false, |task, _| precompiled::run(task, action)),
        None => task.run(action),
    };
    match result.map(|outcome| prepared.with_evidence(outcome)) {
        Ok(outcome)
            if outcome.run.is_some() && rule::names_stale_line(&stale, &outcome.messages) =>
        {
            Err(choice::failed("a warning would name the wrong line"))
        }
        Err(Stop::CompileError(error)) if rule::names_stale_line(&stale, &error.messages) => {
            Err(choice::failed("an error would name the wrong line"))
        }
        result => result,
    }
}

fn stale_inputs(action: &Action) -> Vec<Arc<Artifact>> {
    let inputs = action.inputs.iter().map(|(_, input)| input.clone());
    inputs
        .filter(|input| input.fit == Fit::StaleMarkers)
        .collect()
}

/// The preprocessed texts from which the front ends have made the stage's inputs.
fn passes(task: &Task) -> Vec<Arc<Artifact>> {
    let plan = task.context.plan;
    let reads = task.context.stage().reads.iter();
    let texts = reads.filter_map(|&file| plan.file_in(plan.sources_of(file), PREPROCESSED));
    texts
        .filter_map(|file| task.board.file(file).cloned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::gcc::tools::HOST_COMPILE;
    use crate::drivers::nvcc::testing::{Example, host_key};

    #[test]
    fn a_define_is_in_the_key_only_if_the_object_records_macros() {
        for records_macros in [false, true] {
            let [plain, defining] = ["-DA=1", "-DA=2"].map(|define| {
                let mut example = Example::new(&[]);
                example.add_flag(HOST_COMPILE, define);
                example.change_host(|host| host.traits.records_macros = records_macros);
                host_key(&example, "int x;\n", LineNumbers::Ignored)
            });
            assert_eq!(plain != defining, records_macros);
        }
    }

    #[test]
    fn a_define_that_a_pragma_names_is_in_the_key() {
        let [narrow, wide] = ["-DPACK=1", "-DPACK=8"].map(|define| {
            let mut example = Example::new(&[]);
            example.add_flag(HOST_COMPILE, define);
            host_key(&example, "#pragma pack(push, PACK)\n", LineNumbers::Ignored)
        });
        assert_ne!(narrow, wide);
    }

    #[test]
    fn line_breaks_are_not_in_the_key() {
        let example = Example::new(&[]);
        let [joined, broken] = ["int x; int y;\n", "int x;\nint y;\n"]
            .map(|text| host_key(&example, text, LineNumbers::Ignored));
        assert_eq!(joined, broken);
    }
}
