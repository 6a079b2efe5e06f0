//! This file holds the headers of one host source, and makes the two actions that stand for its compile:
//! one precompiles them, and the other compiles the rest.

use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::Path;

use bstr::ByteSlice;
use tempfile::TempDir;

use super::cut;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::base::os::as_bytes;
use crate::cpp::markers;
use crate::cpp::outline::{Border, Outline};
use crate::drivers::gcc::compiler::HostCompiler;
use crate::plan::{Action, Arg, Artifact, Caching, Context, Decision, FileId};
use crate::run::make_scratch;

/// Parsing this much again costs less than a header that fewer sources can use.
const SLACK_BYTES: usize = 32 << 10;
/// cudafe++ puts a few declarations of its own under the source's name, before the toolkit's first header.
/// No more than this is expected.
const LONGEST_PREAMBLE: usize = 2000;
const NEUTRAL_SOURCE: &[u8] = b"source.cu";
/// After all of the source's own code, cudafe++ writes a marker for the stub, and then this.
const DEFINITION_FOR_STUB: &str = "\n#define _NV_ANON_NAMESPACE";

pub struct Headers<'a> {
    compile: &'a Action,
    source: FileId,
    /// The host source, with a neutral name at its start if that cannot reach the object.
    pub text: Vec<u8>,
    /// The borders up to the end of the headers. Each one's name is the key of a precompiled header.
    pub borders: Vec<Border>,
}

impl<'a> Headers<'a> {
    pub fn of(
        context: Context,
        host: &HostCompiler,
        compile: &'a Action,
        source: FileId,
        is_forced: bool,
    ) -> Decision<Self> {
        let mut inputs = compile.inputs.iter();
        let (_, original) = inputs
            .find(|(file, _)| *file == source)
            .ok_or("the source is missing")?;
        let original = original.bytes();
        let first = markers::at(original, 0).ok_or("the source starts with no line marker")?;
        let mut text = original.to_vec();
        if !host.traits.has_debug_info {
            for name_at in names_in_preamble(original, first.name).into_iter().rev() {
                text.splice(name_at, NEUTRAL_SOURCE.iter().copied());
            }
        }

        let before_stub = &text[..start_of_stub(&text).unwrap_or(text.len())];
        let outline = Outline::of(before_stub, first.name);
        let last = outline.end_of_headers(if is_forced { 0 } else { SLACK_BYTES });
        Ok(Self {
            compile,
            source,
            borders: outline.named_borders(&text, all_but_the_text(context, compile), last),
            text,
        })
    }

    /// The last border up to `wanted` at which the text may be cut.
    pub fn cut_up_to(&self, wanted: Border) -> Option<Border> {
        let end_of_marker = self.text[wanted.offset..].find_byte(b'\n')? + wanted.offset;
        let allowed = cut::allowed(&self.text[..=end_of_marker]);
        let is_allowed = |border: &&Border| allowed.binary_search(&border.offset).is_ok();
        self.borders.iter().rfind(is_allowed).copied()
    }

    /// The action that precompiles the text up to `cut`, and writes the result to `output`.
    pub fn precompiling(&self, cut: Border, output: &Path) -> Action {
        let mut action = Action {
            name: "precompile",
            inputs: vec![(self.source, Artifact::new(&self.text[..cut.offset]))],
            caching: Caching::Never,
            ..self.compile.clone()
        };
        action.replace_arg("c++", "c++-header");
        action.replace_arg("-S", "-c");
        writing_to(action, output)
    }

    /// The action that compiles the text from `cut` on. `header` is the path of the precompiled part. The
    /// action needs the new directory, which holds a link to that.
    pub fn compiling_rest(
        &self,
        context: Context,
        cut: Border,
        header: &Path,
    ) -> Decision<(Action, TempDir)> {
        let directory =
            make_scratch(&context.call.temporary_directory()).map_err(|fault| fault.detail)?;
        // If gcc cannot use `NAME.gch`, it looks for `NAME` itself. There is none, so it then fails.
        let name = directory.path().join("headers");
        symlink(header, name.with_extension("gch")).map_err(|error| error.to_string())?;

        let (first_part, rest) = self.text.split_at(cut.offset);
        let source = Artifact::new([&cut::lasting_pragmas(first_part), rest].concat());
        let mut action = Action {
            caching: Caching::Unkeyed,
            ..self.compile.clone()
        };
        action.inputs.retain(|(file, _)| *file != self.source);
        action.inputs.push((self.source, source));
        action
            .leading_args
            .extend(["-include".into(), as_bytes(&name).into()]);
        Ok((action, directory))
    }
}

/// Has an action write its output to `path`, and not into its workspace.
pub fn writing_to(mut action: Action, path: &Path) -> Action {
    let written = std::mem::take(&mut action.command.writes);
    for arg in &mut action.command.args {
        if matches!(arg, Arg::Path(_, file) if written.contains(file)) {
            *arg = Arg::Text(as_bytes(path).into());
        }
    }
    action
}

/// A digest of the compiler and of all that it is given, but for the files of other stages.
fn all_but_the_text(context: Context, compile: &Action) -> Digest {
    let is_flag = |arg: &&Arg| arg.text().is_some_and(|text| text != "-S" && text != "-c");
    let mut fields = context
        .key(compile.command.args.iter().filter(is_flag))
        .fields;
    for flag in &compile.leading_args {
        fields.flag(flag.clone());
    }
    // These are the toolkit's headers that the text includes, and the variables that matter to it.
    let of_compile = compile.key().into_iter().flat_map(|key| &key.fields.0);
    fields.0.extend(
        of_compile
            .filter(|field| matches!(field.label, Label::File | Label::Variable))
            .cloned(),
    );
    // The text and the flags have tokens in place of the bases' paths.
    fields.content(Label::Path, "the bases", context.call.bases.identity());
    context.call.add_cwd(&mut fields);
    fields.key("precompiled header")
}

/// Where the markers before the first header name the source. None counts if its own code may stand there.
fn names_in_preamble(text: &[u8], source: &[u8]) -> Vec<Range<usize>> {
    let mut names = Vec::new();
    for marker in markers::all(text).take_while(|it| it.name_at.start < LONGEST_PREAMBLE) {
        if marker.name == source {
            names.push(marker.name_at);
        } else if marker.name != b"<built-in>" {
            return names;
        }
    }
    Vec::new()
}

/// The offset of the first marker that names the stub.
fn start_of_stub(text: &[u8]) -> Option<usize> {
    let end_of_marker = text.rfind(DEFINITION_FOR_STUB)?;
    Some(text[..end_of_marker].rfind_byte(b'\n')? + 1)
}
