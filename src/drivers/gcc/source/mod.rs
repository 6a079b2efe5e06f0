//! This module compiles a user's own source. A miss preprocesses for the key, and then compiles.
//!
//! The preprocessed text does not decide the result alone. Warnings and columns also depend on which tokens
//! came from macros, on the layout, and on some comments. So the key holds the files and the flags as well,
//! less what `essence.rs` shows to be idle.

mod depfile_check;
mod essence;
mod job;
pub mod loose_macros;
mod precompiled;

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::compile::{self, DOES_NOT_PREPROCESS, OPAQUE_WRAPPER, Prepared};
use super::compiler::{self, HostCompiler, Wrapper};
use super::flags::Traits;
use super::{hidden_inputs, preprocess, true_paths};
use crate::base::bypass::{Bypass, Reason};
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::base::os::{as_bytes, as_path};
use crate::cpp::lexer::{self, Holds};
use crate::drivers::common::arguments;
use crate::engine::Task;
use crate::inputs::condition::Condition;
use crate::inputs::includes::Purpose;
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::plan::{
    Artifact, Context, Decision, FileId, Fit, Key, NewEntry, Outcome, Proviso, Stop,
};
use depfile_check::DepfileCheck;
pub use job::{Job, Text};

/// These warnings suggest a macro that is defined, although the code may not use it.
const SUGGESTING_WARNINGS: &[&str] = &[
    "implicit-fallthrough",
    "implicit-function-declaration",
    "uninitialized",
];

pub fn compile(task: &mut Task, job: Job, adjust: impl FnOnce(&mut Key)) -> Result<Outcome, Stop> {
    let context = task.context;
    true_paths::check_tool(context)?;
    let (mut prepared, check) = prepare(task, job)?;
    if let Some(key) = prepared.action.key_mut() {
        adjust(key);
    }
    let texts = Vec::from_iter(prepared.text.clone());
    let result = check.run(task, &prepared.action);
    true_paths::check_result(context, result.map(|it| prepared.with_evidence(it)), &texts)
}

fn prepare(task: &mut Task, mut job: Job) -> Result<(Prepared, DepfileCheck), Stop> {
    let context = task.context;
    let host = compiler::require(context)?;
    let unkeyed = |job: Job, why: &str, text| {
        let prepared = Prepared {
            text,
            ..Prepared::unkeyed(job.compile, why)
        };
        Ok((prepared, DepfileCheck::default()))
    };
    if host.wrapper == Wrapper::Opaque {
        return unkeyed(job, OPAQUE_WRAPPER, None);
    }
    let (mut preprocessed, used_macros) = match text_of(task, host, &job) {
        Err(Stop::CompileError(_)) => return unkeyed(job, DOES_NOT_PREPROCESS, None),
        result => result?,
    };
    let text = preprocessed.only_file().clone();
    job.check_text.map_or(Ok(()), |check| check(text.bytes()))?;

    let mut observer = Observer::new(context.call.view());
    observer.merge(&context.tool().observed.only_files());
    let precompiled = precompiled::used_by(&job, host, &preprocessed, &mut observer);
    if !precompiled.is_empty() && !context.call.bases.is_empty() {
        return Err(Stop::NeedsTruePaths(
            "a precompiled header hides its code".into(),
        ));
    }
    let assembler_reads = (job.is_assembly && hidden_inputs::assembly_has_input(text.bytes()))
        || precompiled::may_have_assembler_input(host, &precompiled, &mut observer);
    let hidden = compile::hidden_input(context, host, &job.compile, &preprocessed);
    if let Some(why) = hidden.or(assembler_reads.then_some("the source uses .incbin or .include")) {
        return unkeyed(job, why, Some(text));
    }

    // After such a pragma, the compile may decide an `#if` differently than `-E` does.
    let may_read_more = !host.is_clang && hidden_inputs::changes_target_macros(text.bytes());
    job.records_everything |=
        may_read_more || !precompiled.is_empty() || host.traits.records_macros;
    let check = DepfileCheck::new(
        task,
        &mut job,
        &preprocessed,
        may_read_more,
        !precompiled.is_empty(),
    )?;
    let (mut key, unnamed_macros) = key(
        context,
        host,
        &job,
        &preprocessed,
        &check,
        &precompiled,
        observer,
    );
    if host.is_clang {
        precompiled::add_timestamps(context, &job, &precompiled, &mut key, &mut preprocessed);
    }
    // A wrapper may define the same macro again.
    if let Some((used, unnamed)) = used_macros.zip(unnamed_macros)
        && host.wrapper == Wrapper::None
    {
        let is_unused = |name: &[u8]| unnamed.has(name) && !used.contains(name.as_bstr());
        let loose = &context.call.command_line.loose_words;
        preprocessed.evidence.idle_words = loose_macros::idle(loose, is_unused);
    }
    let prepared = Prepared {
        action: job.compile.with_key(key),
        evidence: preprocessed.evidence,
        text: Some(text),
    };
    Ok((prepared, check))
}

/// Also returns the macros that the preprocessor has used, if it can tell.
fn text_of(
    task: &mut Task,
    host: &HostCompiler,
    job: &Job,
) -> Result<(Outcome, Option<BTreeSet<BString>>), Stop> {
    if let Text::Preprocessed(action) = &job.text {
        let lists_macros = !host.is_clang && !job.compile.writes_in_place;
        let mut action = action.clone();
        action
            .leading_args
            .extend(lists_macros.then(|| "-dU".into()));
        let (mut outcome, used_macros) = preprocess::run_for_key(task, &action)?;
        // The old output may lie beside a header, but a compile that makes one does not read it.
        if job.precompiles {
            outcome.evidence.passes[0].purpose = Purpose::Preprocessing;
        }
        return Ok((outcome, lists_macros.then_some(used_macros)));
    }
    let source = job.compile.command.source().cloned().unwrap_or_default();
    let text = Artifact::new(read_regular_file(task.context.call.cwd(), &source)?);
    if !job.is_assembly {
        check_is_preprocessed(text.bytes())?;
    }
    let mut outcome = Outcome::of_file(FileId::default(), text.clone());
    outcome.evidence.files.push((source, text.digest()));
    Ok((outcome, None))
}

/// clang obeys the directives and expands the built-in macros in a text that it is told is preprocessed.
fn check_is_preprocessed(text: &[u8]) -> Result<(), Bypass> {
    let is_idle = |line: &[u8]| line.starts_with(b"#pragma ") || line.starts_with(b"#ident ");
    let mut code = lexer::lines(text).filter(|line| line.holds == Holds::Code);
    let is_directive = |line: &[u8]| line.starts_with(b"#") || line.starts_with(b"%:");
    let has_directive =
        code.any(|line| is_directive(line.text.trim_ascii()) && !is_idle(line.text.trim_ascii()));
    let signs = [preprocess::PRECOMPILED_PRAGMA, "__DATE__", "__TIME"];
    if has_directive || signs.iter().any(|sign| text.contains_str(sign)) {
        return Err(
            Reason::UntrackedInput.because("the preprocessed source has directives or macros left")
        );
    }
    Ok(())
}

fn key(
    context: Context,
    host: &HostCompiler,
    job: &Job,
    preprocessed: &Outcome,
    check: &DepfileCheck,
    precompiled: &[BString],
    mut observer: Observer,
) -> (Key, Option<essence::Unnamed>) {
    let (call, command) = (context.call, &job.compile.command);
    let text = preprocessed.only_file();
    let mut paths = Vec::from_iter(compile::read_files(preprocessed).chain(precompiled));
    paths.extend(
        command
            .source()
            .filter(|_| matches!(job.text, Text::IsTheSource)),
    );
    let with_digest = |path: &BString| (path.clone(), observer.file(path).unwrap_or_default());
    let files = Vec::from_iter(paths.into_iter().map(with_digest));

    let is_for_depfile =
        arguments::mask(arguments::words_of(command), check.flags_without_effect());
    let marked = command.args.iter().zip(is_for_depfile);
    let args =
        Vec::from_iter(marked.filter_map(|(arg, is_left_out)| (!is_left_out).then_some(arg)));
    let exact = compile::key_of(context, host, args.clone(), preprocessed, &files);

    // Only with the usual flags is it known that no directory and no offset in a file reaches the output.
    let users_flags = Traits::of(&Vec::from_iter(command.texts().cloned()));
    let has_usual_flags = !(host.traits.has_debug_info
        || host.traits.hides_paths
        || users_flags.has_unusual_flag
        || job.compile.writes_in_place);
    let keeps_comments = host.traits.reads_comments || (host.is_clang && !has_usual_flags);
    let essence = (!job.records_everything)
        .then(|| essence::of(call.cwd(), &args, &files, text.bytes(), keeps_comments))
        .flatten();
    let (mut key, unnamed) = match essence {
        Some(it) => (
            compile::key_of(context, host, it.args, preprocessed, &it.files),
            Some(it.unnamed),
        ),
        None => (exact.clone(), None),
    };

    key.fields
        .0
        .extend(compile::exact_source(context, &job.compile, text).0);
    if let Some((_, depfile)) = preprocessed.files.get(1).filter(|_| !check.is_replaced()) {
        key.fields
            .content(Label::Input, "the depfile", depfile.digest());
    }
    if !has_usual_flags || job.records_everything {
        call.add_cwd(&mut key.fields);
    }
    // clang makes an id for the GPU's code from this path.
    if job.compile.writes_in_place
        && let Some(Ok(real)) = command
            .source()
            .map(|it| call.cwd().join(as_path(it)).canonicalize())
    {
        key.fields
            .text(Label::Path, "the source's real path", as_bytes(&real));
    }
    if let (Text::IsTheSource, Some(source)) = (&job.text, command.source()) {
        observer.expect_file(source, text.digest());
    }
    key.watched = observer.finish();
    key.proviso = Some(Arc::new(Rule {
        check: check.clone(),
        exact: exact.fields.key("exact"),
    }));
    (key, unnamed)
}

struct Rule {
    check: DepfileCheck,
    /// A digest of the flags and the files, with nothing left out.
    exact: Digest,
}

impl Proviso for Rule {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        let messages = &entry.outcome.messages;
        if SUGGESTING_WARNINGS
            .iter()
            .any(|name| messages.mention(name.as_bytes()))
        {
            entry.terms = self.exact.0.into();
        }
        self.check.confirm(entry)
    }

    fn judge(&self, _condition: &Condition, terms: &[u8]) -> Decision<Fit> {
        if !terms.is_empty() && terms != self.exact.0 {
            return Err("a warning may suggest a macro".into());
        }
        Ok(Fit::Exact)
    }
}
