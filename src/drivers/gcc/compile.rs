//! This file has gcc or clang compile a source, under a key that is made from its preprocessed text.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::compiler::{self, HostCompiler, Wrapper};
use super::tools::{PREPROCESS, PREPROCESSED};
use super::{depfile, flags, hidden_inputs, preprocess, true_paths};
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::as_path;
use crate::drivers::common::arguments;
use crate::engine::Task;
use crate::inputs::bases::prefix_maps::Target;
use crate::inputs::observer::Observer;
use crate::inputs::stamp::Stamp;
use crate::inputs::{includes, read_regular_file};
use crate::plan::{
    Action, Arg, Artifact, Aside, Caching, CheckoutPaths, Context, Evidence, FileId, Files, Form,
    Key, NewEntry, Outcome, Proviso, QuotedInto, Quotes, Stop, WORKSPACE_TOKEN, is_intermediate,
    variables,
};

/// All objects get one name, so that an object's path is no part of the compile's key.
pub const OBJECT_NAME: &[u8] = b"object.o";

/// A compile that is ready to run.
pub struct Prepared {
    pub action: Action,
    /// What the call's record must depend on because of the preprocessor's run.
    pub evidence: Evidence,
    /// `None` if the source was not preprocessed.
    pub text: Option<Arc<Artifact>>,
}

impl Prepared {
    /// A compile that has to run in every call, for the reason given.
    pub fn unkeyed(action: Action, why: &str) -> Self {
        Self {
            action: Action {
                caching: Caching::Unkeyed,
                ..action
            },
            evidence: Evidence::against_record(why),
            text: None,
        }
    }

    /// The preprocessed text, if the compile has a key.
    pub fn text_of_key(&self) -> Option<Arc<Artifact>> {
        self.action.key().and(self.text.clone())
    }

    /// Adds what the key was made from to the outcome of the action.
    pub fn with_evidence(self, mut outcome: Outcome) -> Outcome {
        outcome.evidence.merge(self.evidence);
        outcome
    }
}

/// The task of a stage that compiles a user's C or C++ source. Its warnings depend on its comments and
/// its macros, so its key holds the exact text.
pub fn users_source(
    task: &mut Task,
    inputs: Files,
    adjust: impl FnOnce(&mut Key),
) -> Result<Outcome, Stop> {
    let context = task.context;
    true_paths::check_tool(context)?;
    let compiler = compiler::require(context)?;
    let mut prepared = prepare(task, action(context, compiler, inputs))?;
    if let Some(text) = prepared.text_of_key() {
        add_exact_source(context, &mut prepared.action, &text);
        if !compiler.is_clang {
            list_reads(context, &mut prepared.action);
        }
    }
    if let Some(key) = prepared.action.key_mut() {
        adjust(key);
    }
    let texts = Vec::from_iter(prepared.text.clone());
    let result = task
        .run(&prepared.action)
        .map(|outcome| prepared.with_evidence(outcome));
    true_paths::check_result(context, result, &texts)
}

/// The compile, without a key.
pub fn action(context: Context, host: &HostCompiler, inputs: Files) -> Action {
    let bases = &context.call.bases;
    let mut action = context.action(inputs);
    action.leading_args = [Target::Macro, Target::Debug]
        .map(|target| bases.prefix_maps(target))
        .concat();
    if host.traits.has_debug_info && !action.inputs.is_empty() {
        // This keeps the workspace's random name out of the debug information.
        let flag = format!("-fdebug-prefix-map={WORKSPACE_TOKEN}=/tmp");
        action.leading_args.push(flag.into());
    }
    action
}

/// Preprocesses the compile's source, and gives the compile a key if it can have one. The caller must
/// add the source itself to that key.
pub fn prepare(task: &mut Task, compile: Action) -> Result<Prepared, Stop> {
    let context = task.context;
    let host = compiler::require(context)?;
    if host.wrapper == Wrapper::Opaque {
        let why = "nvcache cannot tell what the host compiler's wrapper does without running it";
        return Ok(Prepared::unkeyed(compile, why));
    }
    let preprocessed = match preprocess::run(task, &preprocessing(host, &compile)) {
        Err(Stop::CompileError(_)) => {
            let why = "the host source does not preprocess";
            return Ok(Prepared::unkeyed(compile, why));
        }
        result => result?,
    };
    let text = preprocessed.only_file().clone();
    if let Some(why) = hidden_input(context, host, &compile, &preprocessed) {
        let text = Some(text);
        return Ok(Prepared {
            text,
            ..Prepared::unkeyed(compile, why)
        });
    }
    check_no_precompiled_header(context, &preprocessed)?;
    let mut observer = Observer::new(context.call.view());
    observer.merge(&context.tool().observed.only_files());
    let with_digest = |path: &BString| (path.clone(), observer.file(path).unwrap_or_default());
    let headers: Vec<_> = read_files(&preprocessed).map(with_digest).collect();
    let key = Key {
        watched: observer.finish(),
        ..key(context, host, &compile, &preprocessed, &headers)
    };
    Ok(Prepared {
        action: compile.with_key(key),
        evidence: preprocessed.evidence,
        text: Some(text),
    })
}

/// The run of the preprocessor that the compile's key is made from.
fn preprocessing(host: &HostCompiler, compile: &Action) -> Action {
    let mut action = Action {
        name: PREPROCESS.name,
        output_format: Some(PREPROCESSED),
        ..compile.clone()
    };
    action.replace_arg("-c", "-E");
    action.replace_arg("-S", "-E");
    if !host.is_clang {
        // Without this, `-E` would read the headers that a precompiled one stands for.
        action.leading_args.push("-fpch-preprocess".into());
    } else if compile.command.source().is_some() {
        // Under `-Werror`, a flag for the assembler would fail the preprocessor.
        action.leading_args.push("-Qunused-arguments".into());
    }
    action
}

/// Why the compile may read a file, or the clock, where the preprocessor did not.
fn hidden_input(
    context: Context,
    host: &HostCompiler,
    compile: &Action,
    preprocessed: &Outcome,
) -> Option<&'static str> {
    let text = preprocessed.only_file().bytes();
    if hidden_inputs::has_assembler_input(text) {
        return Some("the source uses .incbin or .include");
    }
    if host.is_clang || !hidden_inputs::changes_target_macros(text) {
        return None;
    }
    // With `-MMD`, gcc lists no system headers.
    if compile.command.has("-MMD") {
        return Some(
            "the source has #pragma GCC target or optimize, and -MMD hides what that leads to",
        );
    }
    let names_clock = |code: &[u8]| {
        ["__DATE__", "__TIME"]
            .iter()
            .any(|name| code.contains_str(name))
    };
    let may_name_clock = |path: &BString| {
        let code = read_regular_file(context.call.cwd(), path);
        code.ok().is_none_or(|code| names_clock(&code))
    };
    let is_named = read_files(preprocessed).any(may_name_clock)
        || compile.command.texts().any(|flag| names_clock(flag));
    is_named.then_some(
        "the source has #pragma GCC target or optimize, which may lead to __DATE__ or __TIME__",
    )
}

fn read_files(preprocessed: &Outcome) -> impl Iterator<Item = &BString> {
    let passes = preprocessed.evidence.passes.iter();
    passes.flat_map(|pass| &pass.read)
}

fn check_no_precompiled_header(context: Context, preprocessed: &Outcome) -> Result<(), Bypass> {
    let text = preprocessed.only_file();
    if text.contains(b"#pragma GCC pch_preprocess") {
        return Err(Reason::UntrackedInput.because("a precompiled header"));
    }
    // Only a user's own source can begin with a header that has been precompiled.
    let mut observer = Observer::new(context.call.view());
    if context.stage().source().is_some()
        && let Some(path) = includes::precompiled_header(&mut observer, read_files(preprocessed))
    {
        return Err(Reason::UntrackedInput.because(format!("the precompiled header {path}")));
    }
    Ok(())
}

/// The compile's key, all but the source. `headers` are the files that the preprocessor read.
pub fn key(
    context: Context,
    host: &HostCompiler,
    compile: &Action,
    preprocessed: &Outcome,
    headers: &[(BString, Digest)],
) -> Key {
    let call = context.call;
    let text = preprocessed.only_file();
    let mut key = context.key(args_in_key(host, compile, text.bytes()));
    call.bases.add_mapped_places(&mut key.fields);
    for (path, digest) in headers {
        key.fields
            .content(Label::File, call.bases.portable(path), *digest);
    }
    if let Some(time) = call.request.env.get(variables::FIXED_TIME)
        && (host.is_clang || hidden_inputs::may_expand_macros_later(text.bytes()))
    {
        key.fields
            .text(Label::Variable, variables::FIXED_TIME, time);
    }
    let messages = Digest::of(&codec::encode(&preprocessed.messages));
    let name = "the preprocessor's messages";
    key.fields.content(Label::Input, name, messages);
    // clang also lists files that it only looked for, which the text does not show.
    if let Some(depfile) = users_depfile(context).and_then(|file| preprocessed.file(file)) {
        key.fields
            .content(Label::Input, "the depfile", depfile.digest());
    }
    key.quotes = Some(Quotes {
        text: text.clone(),
        into: QuotedInto::Messages,
    });
    if host.traits.hides_paths {
        key.checkout_paths = CheckoutPaths::Hidden;
    }
    key
}

/// The preprocessed text and the compile's inputs, with every position in them.
pub fn exact_source(context: Context, compile: &Action, text: &Artifact) -> Fields {
    let mut fields = Fields::default();
    fields.content(Label::Input, "the host source", text.digest());
    context.add_inputs(&mut fields, &compile.inputs);
    fields
}

pub fn add_exact_source(context: Context, compile: &mut Action, text: &Artifact) {
    let source = exact_source(context, compile, text);
    if let Some(key) = compile.key_mut() {
        key.fields.0.extend(source.0);
        context.call.add_cwd(&mut key.fields);
    }
}

/// Leaves out `-D`, `-I` and their relatives, if all of their effect shows in the preprocessed text.
/// They stay for a user's own source, because the compile may decide an `#if` differently than `-E`.
fn args_in_key<'a>(host: &HostCompiler, compile: &'a Action, text: &[u8]) -> Vec<&'a Arg> {
    let args = &compile.command.args;
    let texts: Vec<BString> = compile.command.texts().cloned().collect();
    if host.traits.records_macros
        || compile.command.source().is_some()
        || hidden_inputs::pragma_names_any(text, &flags::macro_names(&texts))
    {
        return args.iter().collect();
    }
    let texts = arguments::words_of(&compile.command);
    let marked = args
        .iter()
        .zip(arguments::mask(texts, arguments::PREPROCESSOR_FLAGS));
    marked
        .filter_map(|(arg, acts_on_text)| (!acts_on_text).then_some(arg))
        .collect()
}

fn users_depfile(context: Context) -> Option<FileId> {
    let mut written = context.stage().writes.iter().copied();
    written.find(|&file| context.format_of(file).form == Form::Depfile)
}

/// Has gcc list what it reads in the compile of a user's source. A condition such as `#ifdef __AVX2__`
/// after `#pragma GCC target` can come out differently there than under `-E`, and lead to headers
/// that the key lacks.
fn list_reads(context: Context, compile: &mut Action) {
    const OWN_LIST: &str = "reads.d";
    // gcc writes only one depfile, so the user's has to serve if there is one.
    let name = match users_depfile(context) {
        Some(depfile) => context.plan.files[depfile].name.clone(),
        None => {
            let list = format!("{WORKSPACE_TOKEN}/{OWN_LIST}");
            compile
                .leading_args
                .extend(["-MD", "-MF", &list].map(BString::from));
            OWN_LIST.into()
        }
    };
    compile.aside = Some(Aside {
        name,
        has_line_markers: false,
    });
    if let Some(key) = compile.key_mut() {
        key.proviso = Some(Arc::new(ReadOnlyWhatIsInKey));
    }
}

struct ReadOnlyWhatIsInKey;

impl Proviso for ReadOnlyWhatIsInKey {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        let list = entry.outcome.aside.as_deref().unwrap_or_default();
        let listed = depfile::prerequisites(list).ok_or("the host compiler ignores -MD")?;
        let watched = entry.key.watched.identities();
        let is_in_key = |path: &BString| {
            let file = Stamp::of(&entry.view.cwd.join(as_path(path)));
            file.is_some_and(|file| watched.contains(&file.identity()))
        };
        let mut users_files = listed.iter().filter(|path| !is_intermediate(path));
        match users_files.find(|path| !is_in_key(path)) {
            Some(path) => Err(format!(
                "the compile read {path}, which preprocessing alone does not"
            )),
            None => Ok(()),
        }
    }
}
