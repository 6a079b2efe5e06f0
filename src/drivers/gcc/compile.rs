//! This file has gcc or clang compile a source, under a key that is made from its preprocessed text.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::compiler::{self, HostCompiler, Wrapper};
use super::tools::{PREPROCESS, PREPROCESSED};
use super::{flags, hidden_inputs, preprocess};
use crate::base::bypass::Reason;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::drivers::common::arguments;
use crate::engine::Task;
use crate::inputs::bases::prefix_maps::Target;
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::plan::{
    Action, Arg, Artifact, Caching, CheckoutPaths, Context, Evidence, Files, Key, Outcome,
    QuotedInto, Quotes, Stop, WORKSPACE_TOKEN, variables,
};

/// All objects get one name, so that an object's path is no part of the compile's key.
pub const OBJECT_NAME: &[u8] = b"object.o";

/// Two reasons why a compile has no key.
pub const OPAQUE_WRAPPER: &str =
    "nvcache cannot tell what the host compiler's wrapper does without running it";
pub const DOES_NOT_PREPROCESS: &str = "the host source does not preprocess";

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

/// Preprocesses a source that another stage has written, and gives the compile a key if it can have one.
/// The caller must add the source itself to that key.
pub fn prepare(task: &mut Task, compile: Action) -> Result<Prepared, Stop> {
    let context = task.context;
    let host = compiler::require(context)?;
    if host.wrapper == Wrapper::Opaque {
        return Ok(Prepared::unkeyed(compile, OPAQUE_WRAPPER));
    }
    let preprocessed = match preprocess::run(task, &preprocessing(host, &compile, true)) {
        Err(Stop::CompileError(_)) => return Ok(Prepared::unkeyed(compile, DOES_NOT_PREPROCESS)),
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
    if text.contains(preprocess::PRECOMPILED_PRAGMA.as_bytes()) {
        return Err(Reason::UntrackedInput
            .because("a precompiled header")
            .into());
    }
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
pub fn preprocessing(host: &HostCompiler, compile: &Action, may_use_precompiled: bool) -> Action {
    let mut action = Action {
        name: PREPROCESS.name,
        output_format: compile.command.has("-o").then_some(PREPROCESSED),
        ..compile.clone()
    };
    action.replace_arg("-c", "-E");
    action.replace_arg("-S", "-E");
    if !host.is_clang && may_use_precompiled {
        // Without this, `-E` would read the headers that a precompiled one stands for.
        action.leading_args.push("-fpch-preprocess".into());
    } else if host.is_clang && compile.command.source().is_some() {
        // Under `-Werror`, a flag for the assembler would fail the preprocessor.
        action.leading_args.push("-Qunused-arguments".into());
    }
    action
}

/// Why the compile may read a file, or the clock, where the preprocessor did not.
pub fn hidden_input(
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
    if compile.writes_in_place {
        return Some(
            "the source has #pragma GCC target or optimize, which may lead to further headers",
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

pub fn read_files(preprocessed: &Outcome) -> impl Iterator<Item = &BString> {
    let passes = preprocessed.evidence.passes.iter();
    passes.flat_map(|pass| &pass.read)
}

/// The key of a compile whose source another stage has written, all but that source. `headers` are the files
/// that the preprocessor read.
pub fn key(
    context: Context,
    host: &HostCompiler,
    compile: &Action,
    preprocessed: &Outcome,
    headers: &[(BString, Digest)],
) -> Key {
    let args = args_in_key(host, compile, preprocessed.only_file().bytes());
    key_of(context, host, args, preprocessed, headers)
}

/// What the key of every compile starts with. Each header comes with the digest that stands for it.
pub fn key_of(
    context: Context,
    host: &HostCompiler,
    args: Vec<&Arg>,
    preprocessed: &Outcome,
    headers: &[(BString, Digest)],
) -> Key {
    let call = context.call;
    let text = preprocessed.only_file();
    let mut key = context.key(args);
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
fn args_in_key<'a>(host: &HostCompiler, compile: &'a Action, text: &[u8]) -> Vec<&'a Arg> {
    let args = &compile.command.args;
    let texts: Vec<BString> = compile.command.texts().cloned().collect();
    if host.traits.records_macros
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
