//! This file plans a compile that runs in place, and the preprocessor's run beside it.

use bstr::BString;

use super::command_line::{Compile, Goal};
use super::languages::Kind;
use super::modules;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{as_path, names_descriptor};
use crate::drivers::gcc::source::{Job, Text};
use crate::drivers::gcc::tools::{HOST_COMPILE, OBJECT, PREPROCESS, PREPROCESSED, SIDE_FILE};
use crate::drivers::gcc::{compile, compiler};
use crate::inputs::stamp::Stamp;
use crate::plan::{Action, Arg, Call, Context, File, FileId, Format, Plan, Stage};

/// The files of the preprocessor's run. They come first in the plan.
const TEXT: FileId = 0;
const LIST: FileId = 1;

pub fn stage(
    plan: &mut Plan,
    call: &Call,
    compile: &Compile,
    is_clang: bool,
) -> Result<Stage, Bypass> {
    for (name, format) in [("text.ii", PREPROCESSED), ("text.d", Format::OTHER)] {
        plan.add_file(File {
            path: name.into(),
            name: name.into(),
            format,
            is_output: false,
        });
    }
    let (tool, format) = match compile.goal {
        Goal::ModuleScan => (PREPROCESS, Format::OTHER),
        // clang renames each output into its place, as an assembler makes a new file.
        goal if goal == Goal::Object || is_clang => (HOST_COMPILE, OBJECT),
        _ => (HOST_COMPILE, Format::OTHER),
    };
    let mut stage = Stage::new(tool, &call.request.program);
    stage.args = Vec::from_iter(compile.words.iter().cloned().map(Arg::Text));
    stage.args[compile.source_position] = Arg::Source(compile.source.clone());

    // Whether there is a depfile for a source that needs no preprocessing depends on the compiler.
    let side_files = compile
        .depfile_path()
        .into_iter()
        .chain(compile.side_files());
    let main = compile.output.clone().map(|path| (path, format));
    for (path, format) in main
        .into_iter()
        .chain(side_files.map(|path| (path, SIDE_FILE)))
    {
        check_destination(call, &path, &compile.source)?;
        let name = format!("output{}", stage.writes.len());
        stage
            .writes
            .push(plan.add_output(&path, name.as_bytes(), format)?);
    }
    Ok(stage)
}

/// nvcache reads each output back, and may have to leave the same call to the compiler afterwards.
fn check_destination(call: &Call, path: &BString, source: &BString) -> Result<(), Bypass> {
    let stamp = |path: &BString| Stamp::of(&call.cwd().join(as_path(path)));
    match stamp(path) {
        Some(found) if !found.is_file() || names_descriptor(as_path(path)) => {
            Err(Reason::SpecialFile.at(path))
        }
        Some(found) if stamp(source).is_some_and(|source| source.is_same_file(&found)) => {
            Err(Reason::Rejected.because(format!("the output {path} is also the source")))
        }
        _ => Ok(()),
    }
}

pub fn job(context: Context, compile: &Compile) -> Result<Job, Bypass> {
    let host = compiler::require(context)?;
    let kind = compile.language.kind;
    let precompiles = compile.goal == Goal::PrecompiledHeader;
    let text = match kind {
        Kind::Assembly | Kind::Preprocessed => Text::IsTheSource,
        _ => {
            let command = preprocessing(context.stage(), compile, host.is_clang);
            let action = Action {
                command,
                ..context.action(Vec::new())
            };
            Text::Preprocessed(compile::preprocessing(host, &action, !precompiles).into())
        }
    };
    Ok(Job {
        compile: Action {
            writes_in_place: true,
            ..context.action(Vec::new())
        },
        text,
        is_assembly: matches!(kind, Kind::Assembly | Kind::AssemblyWithMacros),
        precompiles,
        // clang makes an id for the GPU's code from its whole command line, and a precompiled header
        // holds every macro.
        records_everything: compile.extras.records_command_line
            || precompiles
            || kind != Kind::Source,
        check_text: compile
            .extras
            .allows_modules
            .then_some(modules::check_unused),
    })
}

fn preprocessing(stage: &Stage, compile: &Compile, is_clang: bool) -> Stage {
    let mut command = Stage::new(HOST_COMPILE, &stage.program);
    let flags = compile.extras.preprocessor_flags.iter().cloned();
    command
        .args
        .extend(flags.chain(["-E".into()]).map(Arg::Text));
    command.args.push(Arg::Source(compile.source.clone()));
    // clang takes no `-o` for the texts of several passes. It prints them all.
    if compile.language.kind != Kind::ForGpu {
        command.push_output(TEXT);
    }
    // clang also lists the files that it only looked for, which the text does not show.
    if is_clang && compile.depfile_path().is_some() {
        command
            .args
            .extend(["-MD", "-MT", "object", "-MF"].map(|flag| Arg::Text(flag.into())));
        command.args.push(Arg::Path(BString::default(), LIST));
        command.writes.push(LIST);
    }
    command
}
