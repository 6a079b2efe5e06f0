//! The host compile.
//!
//! Its key is made from its own preprocessed text. Kernel bodies stand in `#if 0` in the source that
//! cudafe++ writes, so an edit of a kernel leaves that text alone.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::context::Context;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::engine::action::{
    Action, Caching, CheckoutPaths, Key, LIST_OF_READS, LineNumbers, Output, QuotedInto, Quotes,
};
use crate::engine::artifact::{Artifact, Files, WORKSPACE_TOKEN};
use crate::engine::outcome::Outcome;
use crate::host::flags::{self, PREPROCESSOR_FLAGS};
use crate::host::text;
use crate::inputs::bases::prefix_maps::Target;
use crate::inputs::observer::Observations;
use crate::nvcc::plan::{Arg, MODULE_ID_DEFINE, Tool};
use crate::nvcc::positions::{self, LineBreaks};
use crate::toolchain::HostCompiler;

/// What a run of the preprocessor shows of a host compile.
pub struct Preview<'a> {
    pub preprocessed: &'a Outcome,
    /// The local path and the digest of each file that the preprocessor read.
    pub headers: Vec<(BString, Digest)>,
    /// The headers and the tools, as they were when those digests were taken.
    pub watched: Observations,
    /// The preprocessed texts that the compile's inputs were made from.
    pub passes: Vec<Arc<Artifact>>,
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

/// A compile that writes its object where it belongs, so that its side files and the paths in them
/// are the compiler's own.
pub fn in_place(context: Context, mut compile: Action) -> Action {
    let object = compile.command.writes.pop();
    for arg in &mut compile.command.args {
        if let Arg::Path(_, file) = *arg
            && Some(file) == object
        {
            *arg = Arg::Text(context.plan.files[file].path.clone());
        }
    }
    Action {
        caching: Caching::Unkeyed,
        ..compile
    }
}

/// The run of the preprocessor that the compile's key is made from.
pub fn preprocessing(host: &HostCompiler, compile: &Action) -> Action {
    let mut action = Action {
        name: Tool::Preprocess.name(),
        output: Output::Text,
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

/// Whether a preprocessed text says that the compile would use a precompiled header.
pub fn uses_precompiled_header(text: &[u8]) -> bool {
    text.contains_str("#pragma GCC pch_preprocess")
}

/// Has gcc list what it reads in the compile of a user's source. A condition such as `#ifdef __AVX2__`
/// after `#pragma GCC target` can come out differently there than under `-E`, and lead to headers
/// that the key lacks.
pub fn list_reads(context: Context, host: &HostCompiler, compile: &mut Action) {
    if compile.command.source().is_none() || host.is_clang {
        return;
    }
    compile.output = Output::WithListOfReads;
    if compile.depfile(context.plan).is_none() {
        let list = format!("{WORKSPACE_TOKEN}/{LIST_OF_READS}");
        compile
            .leading_args
            .extend(["-MD", "-MF", &list].map(BString::from));
    }
}

/// Whether the compile may read a header that neither its key nor its list has. With `-MMD`, gcc
/// lists no system headers.
pub fn may_read_unlisted(host: &HostCompiler, compile: &Action, text: &[u8]) -> bool {
    !host.is_clang && compile.command.has("-MMD") && text::changes_target_macros(text)
}

pub fn key(
    context: Context,
    host: &HostCompiler,
    compile: &Action,
    preview: Preview,
    line_numbers: LineNumbers,
) -> Key {
    let call = context.call;
    let text = preview.preprocessed.only_file();
    let mut key = context.key(args_in_key(host, compile, &text.bytes));
    call.bases.add_mapped_places(&mut key.fields);
    for (path, digest) in &preview.headers {
        let portable = call.bases.portable(path);
        key.fields.content(Label::File, portable, *digest);
    }
    let messages = Digest::of(&codec::encode(&preview.preprocessed.messages));
    let name = "the preprocessor's messages";
    key.fields.content(Label::Input, name, messages);
    // clang also lists files that it only looked for, which the text does not show.
    let depfile = compile.depfile(context.plan);
    if let Some(depfile) = depfile.and_then(|file| preview.preprocessed.file(file)) {
        key.fields
            .content(Label::Input, "the depfile", depfile.digest);
    }

    let mut exact = Fields::default();
    exact.content(Label::Input, "the host source", text.digest);
    context.add_inputs(&mut exact, &compile.inputs);
    if line_numbers == LineNumbers::InKey {
        key.fields.0.extend(exact.0);
        call.add_cwd(&mut key.fields);
    } else {
        // gcc does not warn of the layout of code that has line markers.
        let code = positions::without_line_numbers(&text.bytes, LineBreaks::Dropped);
        let code = Digest::of(&code);
        key.fields.content(Label::Input, "the host source", code);
        key.exact_inputs = exact.key("positions");
    }

    key.line_numbers = line_numbers;
    key.watched = preview.watched;
    key.quotes = Some(Quotes {
        text: text.clone(),
        into: QuotedInto::Messages,
        passes: preview.passes,
    });
    // The id of an object that is made from PTX is its absolute path, with `_` for each `/`.
    if host.traits.hides_paths || compile.command.joined_value_of(MODULE_ID_DEFINE).is_some() {
        key.checkout_paths = CheckoutPaths::Hidden;
    }
    key
}

/// Leaves out `-D`, `-I` and their relatives, if all of their effect shows in the preprocessed text.
/// That is not so for a user's own source, whose conditions the compile may decide differently.
fn args_in_key<'a>(host: &HostCompiler, compile: &'a Action, text: &[u8]) -> Vec<&'a Arg> {
    let args = &compile.command.args;
    let texts: Vec<BString> = compile.command.texts().cloned().collect();
    if host.traits.records_macros
        || compile.command.source().is_some()
        || text::pragma_names_any(text, &flags::macro_names(&texts))
    {
        return args.iter().collect();
    }
    let texts = args.iter().map(Arg::text);
    let marked = args.iter().zip(flags::mask(texts, PREPROCESSOR_FLAGS));
    marked
        .filter_map(|(arg, acts_on_text)| (!acts_on_text).then_some(arg))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{Example, host_key};

    #[test]
    fn a_define_is_in_the_key_only_if_the_object_records_macros() {
        for records_macros in [false, true] {
            let [plain, defining] = ["-DA=1", "-DA=2"].map(|define| {
                let mut example = Example::new(&[]);
                example.add_flag(Tool::Host, define);
                example.host().traits.records_macros = records_macros;
                host_key(&example, "int x;\n", LineNumbers::Ignored)
            });
            assert_eq!(plain != defining, records_macros);
        }
    }

    #[test]
    fn a_define_that_a_pragma_names_is_in_the_key() {
        let [narrow, wide] = ["-DPACK=1", "-DPACK=8"].map(|define| {
            let mut example = Example::new(&[]);
            example.add_flag(Tool::Host, define);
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
