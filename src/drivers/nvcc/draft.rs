//! This file makes the actions and keys of the two front ends. cudafe++ turns the host pass into C++
//! for the host compiler, and cicc turns a device pass into PTX and a stub.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;

use super::line_numbers::{LineNumbers, Rule, choice};
use super::tools::{CICC, MODULE_ID};
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::cpp::markers;
use crate::cpp::positions::{self, LineBreaks};
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::plan::{
    Action, Arg, Artifact, CheckoutPaths, Context, FileId, Files, Key, Paths, Place, QuotedInto,
    Quotes, is_relative_to_cwd,
};

/// A front end's action, which gets its key once it has the module id.
pub struct Draft<'a> {
    pub context: Context<'a>,
    pub action: Action,
    pub line_numbers: LineNumbers,
    /// The files whose lines are in the key in any case, because their code can ask for them.
    pub asking_files: BTreeSet<BString>,
}

impl Draft<'_> {
    pub fn key(&self, action: &Action) -> Key {
        let mut key = plain_key(self.context, action, self.line_numbers);
        if !self.asking_files.is_empty() {
            choice::add_asking_files(&mut key, &self.asking_files);
            // Earlier releases stored the results for such a text with all its line numbers.
            let action = &with_paths(self.context, action.clone(), LineNumbers::InKey);
            let whole = plain_key(self.context, action, LineNumbers::InKey);
            key.alternatives.push(whole.fields.key(action.name));
            key.alternatives.extend(whole.alternatives);
        }
        key
    }

    pub fn keyed(&self, action: Action) -> Action {
        let key = self.key(&action);
        action.with_key(key)
    }

    pub fn with_id(&self, id_file: FileId, id: &[u8]) -> Action {
        let mut action = self.action.clone();
        action.inputs.push((id_file, Artifact::new(id)));
        self.keyed(action)
    }

    /// The action's key without the text and the module id, which every version of a source shares.
    pub fn key_of_all_versions(&self, action: &Action) -> Digest {
        let mut action = action.clone();
        let is_text = |file: FileId| self.context.format_of(file) == PREPROCESSED;
        action.inputs.retain(|(file, _)| is_text(*file));
        for (_, text) in &mut action.inputs {
            *text = Artifact::new("");
        }
        let key = plain_key(self.context, &action, self.line_numbers);
        key.fields.key("baseline")
    }
}

/// The action without a key, since the module id may not be among the inputs yet.
pub fn action(context: Context, inputs: Files, line_numbers: LineNumbers) -> Action {
    with_paths(context, context.action(inputs), line_numbers)
}

/// Decides how the tool sees the paths under a base, and rewrites the arguments that hold one.
fn with_paths(context: Context, mut action: Action, line_numbers: LineNumbers) -> Action {
    let bases = &context.call.bases;
    if !writes_paths(context, line_numbers) {
        action.place = Place::Anywhere;
    } else if !bases.is_empty()
        && !copies_source(context)
        && context.tool().flag_with_file.is_none()
    {
        action.paths = Paths::Relative;
    }

    let mut flag = Default::default();
    for arg in &mut action.command.args {
        let Arg::Text(text) = arg else { continue };
        let previous = std::mem::replace(&mut flag, text.clone());
        if previous == "--orig_src_path_name" {
            // The module id is made from this path, so it must be the same in every checkout.
            *text = bases.distinct_relative(&bases.portable(text));
        } else if previous == "--orig_src_file_name" && action.paths == Paths::Relative {
            *text = context.call.relative_to_base(&bases.portable(text));
        }
    }
    action
}

/// The key of an action that has all of its inputs, and no asking files.
pub fn plain_key(context: Context, action: &Action, line_numbers: LineNumbers) -> Key {
    let mut key = context.key(&action.command.args);
    let source = action.input_in(context.plan, PREPROCESSED);
    if let Some(source) = source {
        key.quotes = Some(Quotes {
            text: source.clone(),
            into: if copies_source(context) {
                QuotedInto::Output
            } else {
                QuotedInto::Messages
            },
        });
    }

    let mut inputs = action.inputs.clone();
    let reads = &action.command.reads;
    inputs.sort_by_key(|(file, _)| reads.iter().position(|read| read == file));
    if let Some(source) = source.filter(|_| line_numbers != LineNumbers::InKey) {
        inputs.retain(|(file, _)| context.format_of(*file) != PREPROCESSED);
        context.add_inputs(&mut key.fields, &inputs);
        let code = positions::without_line_numbers(source.bytes(), LineBreaks::Kept);
        let name = "the preprocessed source";
        key.fields.content(Label::Input, name, Digest::of(&code));
        key.proviso = Some(Arc::new(Rule::for_front_end(source, line_numbers)));
        return key;
    }

    let names_cwd = writes_paths(context, line_numbers) && action.paths == Paths::Absolute;
    if names_cwd {
        key.checkout_paths = CheckoutPaths::Hidden;
    }
    // A path that is relative to the working directory is shown from the base.
    let cwd_from_base = context.call.cwd_from_base();
    let has_relative_names = |source: &Arc<Artifact>| {
        markers::all(source.bytes()).any(|marker| is_relative_to_cwd(marker.name))
    };
    if action.paths == Paths::Relative
        && !cwd_from_base.is_empty()
        && source.is_some_and(has_relative_names)
    {
        key.fields
            .text(Label::Path, "the working directory", cwd_from_base);
    }
    let with_positions = |mut fields: Fields, inputs: &Files| {
        context.add_inputs(&mut fields, inputs);
        let form = match action.paths {
            Paths::Relative => "relative",
            Paths::Absolute => "absolute",
        };
        fields.text(Label::Setting, "line numbers", form);
        if names_cwd {
            context.call.add_cwd(&mut fields);
        }
        fields
    };
    // Release 0.1.0 put the module id last when cicc had started before the id was known.
    let mut id_last = inputs.clone();
    id_last.sort_by_key(|(file, _)| context.format_of(*file) == MODULE_ID);
    if id_last.last().map(|(file, _)| file) != inputs.last().map(|(file, _)| file) {
        let fields = with_positions(key.fields.clone(), &id_last);
        key.alternatives.push(fields.key(action.name));
    }
    key.fields = with_positions(key.fields, &inputs);
    key
}

/// With the positions in its output, cicc writes the paths of the files and its own directory.
fn writes_paths(context: Context, line_numbers: LineNumbers) -> bool {
    context.stage().tool == CICC && line_numbers == LineNumbers::InKey
}

/// Whether the tool opens the source files again, to copy their lines into the PTX.
fn copies_source(context: Context) -> bool {
    let mut flags = context.stage().texts();
    flags.any(|flag| flag.starts_with(b"-") && flag.ends_with(b"-src"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::{Example, inputs};

    fn cicc_key(example: &Example, text: &str, line_numbers: LineNumbers) -> Digest {
        let call = example.call();
        let context = call.at(CICC);
        let action = action(context, inputs(context, text), line_numbers);
        plain_key(context, &action, line_numbers)
            .fields
            .key(action.name)
    }

    #[test]
    fn moved_lines_change_the_key_only_where_line_numbers_are_in_it() {
        let example = Example::new(&[]);
        let keys = |line_numbers| {
            ["# 1 \"a.cu\"\nint x;\n", "# 9 \"a.cu\"\n\nint x;\n"]
                .map(|text| cicc_key(&example, text, line_numbers))
        };
        let [before, after] = keys(LineNumbers::Ignored);
        assert_eq!(before, after);
        assert_eq!(keys(LineNumbers::Exact), [before, after]);
        let [before, after] = keys(LineNumbers::InKey);
        assert_ne!(before, after);
    }

    #[test]
    fn the_order_in_which_inputs_arrive_does_not_change_the_key() {
        let example = Example::new(&[]);
        let call = example.call();
        let context = call.at(CICC);
        let mut action = action(context, inputs(context, "int x;"), LineNumbers::InKey);
        let first = plain_key(context, &action, LineNumbers::InKey);
        action.inputs.reverse();
        let second = plain_key(context, &action, LineNumbers::InKey);
        assert_eq!(first.fields.0, second.fields.0);
        assert_ne!(first.alternatives[0], first.fields.key(action.name));
    }

    #[test]
    fn cicc_sees_relative_paths_and_stays_here_when_it_records_positions() {
        let example = Example::new(&[("NVCACHE_BASEDIRS", "/src")]);
        let call = example.call();
        let context = call.at(CICC);
        let recording = action(context, Vec::new(), LineNumbers::InKey);
        assert_eq!(recording.paths, Paths::Relative);
        assert_eq!(recording.place, Place::ThisMachine);

        let plain = action(context, Vec::new(), LineNumbers::Ignored);
        assert_eq!(plain.paths, Paths::Absolute);
        assert_eq!(plain.place, Place::Anywhere);
        let path = plain.command.value_of("--orig_src_path_name");
        assert_eq!(path.unwrap(), "./a.cu");
    }
}
