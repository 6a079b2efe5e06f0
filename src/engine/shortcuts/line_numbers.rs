//! `line-numbers`: a front end or a host compile is reused although its code has moved to other
//! lines, as it does when a comment is added.
//!
//! This is sound because a line number has only three ways into a result.
//!
//! 1. A flag asks for positions, or the code asks for its own. Both can be seen before the run, and
//!    the line numbers then stay in the key: all of them, or those of the files whose code can ask.
//! 2. A message gives a position. That is seen after the run, and the entry is marked. A message
//!    about a file that has not changed, and whose code stands on the same lines of the preprocessed
//!    text as before, cannot move. So the entry depends on that file and that layout instead.
//! 3. A front end copies line markers into the source that it writes for the host compiler. A reused
//!    one has stale markers, so the host compile must then not depend on those lines, and no message
//!    may name one. Where it is known to need them, as under `-g`, cicc's stub is kept only if the
//!    code up to the lines that it marks has not changed. Otherwise a probe makes a new one. Where
//!    that turns out only later, the stages run again in the same way.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::decision::Decision;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::action::{Action, Key, LineNumbers};
use crate::engine::artifact::{Artifact, Markers, is_intermediate};
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::engine::stop::Stop;
use crate::host::{markers, named_lines};
use crate::inputs::condition::{Condition, Positions};
use crate::nvcc::plan::Tool;
use crate::nvcc::position_builtins::{self, Reach};
use crate::nvcc::positions::{self, LineBreaks};
use crate::plan::Messages;
use crate::toolchain::{HostCompiler, Wrapper};

pub const SHORTCUT: Shortcut = Shortcut::LineNumbers;

const ASKS_FOR_POSITION: &str = "the code may use __builtin_LINE or a relative";
/// The lines that must stay where they are for an entry to apply. This type is stored.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct FixedLines {
    /// Where the code stands that comes from the files which the messages quote.
    quoted_layout: Option<Digest>,
    /// For a stub: the last line that it marks in each file, and a digest of the code up to there.
    marked: Option<(BTreeMap<BString, u64>, Digest)>,
}

/// How a key is to treat line numbers, and why.
pub struct Choice {
    pub line_numbers: LineNumbers,
    /// The files whose lines must be added to the key, with [`add_asking_files`].
    pub asking_files: BTreeSet<BString>,
    pub decision: Decision,
}

impl Choice {
    fn in_key(reason: impl Into<String>) -> Self {
        Self {
            line_numbers: LineNumbers::InKey,
            asking_files: BTreeSet::new(),
            decision: Decision::refused(reason),
        }
    }

    /// The key has the same fields whether or not the shortcut is taken, so that turning it off
    /// costs no entry that was made from the same lines.
    fn out_of_key(
        switches: Switches,
        asking_files: BTreeSet<BString>,
        decide: impl FnOnce() -> Decision,
    ) -> Self {
        let decision = Decision::if_on(SHORTCUT, switches, decide);
        Self {
            line_numbers: match decision {
                Decision::Taken(()) => LineNumbers::Ignored,
                Decision::Refused(_) => LineNumbers::Exact,
            },
            asking_files,
            decision,
        }
    }
}

/// `failure` says why stale markers did not do in an earlier run of the stages.
pub fn for_front_end(
    context: Context,
    source: Option<&[u8]>,
    switches: Switches,
    failure: Option<&str>,
) -> Choice {
    let Some(source) = source else {
        return Choice::in_key("the stage reads no preprocessed source");
    };
    if positions::flags_use_positions(context.stage()) {
        return Choice::in_key("a flag asks for debug or line information, or for IR");
    }
    let Some(asking_files) = asking_files(source) else {
        return Choice::in_key(ASKS_FOR_POSITION);
    };
    // cicc sees relative paths only with the lines in its key, and PTX cannot be searched for a path.
    let is_cicc_under_bases = context.stage().tool == Tool::Cicc && !context.call.bases.is_empty();
    if is_cicc_under_bases && !asking_files.is_empty() && position_builtins::has_assertion(source) {
        return Choice::in_key("an assertion uses __builtin_FILE");
    }

    // Stale markers would only make all stages run again, if the host compile cannot do with them.
    let mut readers = host_compilers_that_read(context);
    let obstacle =
        readers.find_map(|host| why_host_needs_positions(host).or(failure.map(String::from)));
    // cudafe++ marks every line of the source, but a stub marks only the lines of kernels.
    if obstacle.is_some() && context.stage().tool == Tool::Cicc && switches.is_on(SHORTCUT) {
        return Choice {
            line_numbers: LineNumbers::IgnoredButForMarkers,
            asking_files,
            decision: Decision::Taken(()),
        };
    }
    Choice::out_of_key(switches, asking_files, || Decision::unless(obstacle))
}

/// `text` is the host compile's own preprocessed text.
pub fn for_host_compile(
    host: &HostCompiler,
    compile: &Action,
    text: &[u8],
    switches: Switches,
) -> Result<Choice, Stop> {
    let obstacle = match compile.command.source() {
        Some(_) => Some("warnings depend on the comments and macros of a C or C++ source".into()),
        None => why_host_needs_positions(host),
    };
    let asking_files = match obstacle {
        Some(obstacle) => Err(obstacle),
        None => asking_files(text).ok_or_else(|| ASKS_FOR_POSITION.into()),
    };
    match (asking_files, has_stale_input(compile)) {
        (Err(_), true) => Err(failed("the host compile turned out to need line numbers")),
        (Err(obstacle), false) => Ok(Choice::in_key(obstacle)),
        // The markers of these files are not stale, since their lines were in cudafe++'s key too.
        (Ok(asking_files), true) => Ok(Choice {
            line_numbers: LineNumbers::Stale,
            asking_files,
            decision: Decision::Taken(()),
        }),
        (Ok(files), false) => Ok(Choice::out_of_key(switches, files, || Decision::Taken(()))),
    }
}

/// The files whose code can ask for its position. `None` if all lines must stay in the key.
fn asking_files(text: &[u8]) -> Option<BTreeSet<BString>> {
    match position_builtins::reach(text) {
        Reach::Files(files) => Some(files),
        Reach::Anywhere => None,
    }
}

pub fn add_asking_files(key: &mut Key, files: &BTreeSet<BString>) {
    if let Some(quotes) = key.quotes.as_ref().filter(|_| !files.is_empty()) {
        let code = Digest::of(&positions::code_of_files(&quotes.text.bytes, files));
        let name = "the place of code that may use __builtin_LINE";
        key.fields.content(Label::Input, name, code);
    }
}

fn host_compilers_that_read(context: Context<'_>) -> impl Iterator<Item = &HostCompiler> {
    let written = &context.stage().writes;
    let stages = context.plan.stages.iter().zip(context.tools);
    stages
        .filter(|(stage, _)| stage.tool == Tool::Host)
        .filter(|(stage, _)| stage.reads.iter().any(|file| written.contains(file)))
        .filter_map(|(_, tool)| tool.host.as_ref())
}

fn why_host_needs_positions(host: &HostCompiler) -> Option<String> {
    let reason = if host.wrapper == Wrapper::Opaque {
        "the wrapper around the host compiler could add any flag"
    } else if host.is_clang {
        // Such a name can reach the object through `__func__`, a constant expression, or OpenMP.
        "clang names lambdas and unnamed types by their positions"
    } else if host.traits.uses_positions {
        "a host flag may use positions, as -g, -flto and sanitizers do"
    } else {
        return None;
    };
    Some(reason.into())
}

pub fn has_stale_input(action: &Action) -> bool {
    let mut inputs = action.inputs.iter();
    inputs.any(|(_, input)| input.markers == Markers::Stale)
}

/// Whether a host compile's messages may be about a line whose marker is stale. Most are not when
/// only cicc was reused, since its stub has few of the user's lines.
pub fn names_stale_line(compile: &Action, messages: &Messages) -> bool {
    if messages.is_empty() {
        return false;
    }
    let text = messages.joined();
    let inputs = compile.inputs.iter().map(|(_, input)| input);
    let mut stale = inputs.filter(|input| input.markers == Markers::Stale);
    stale.any(|input| {
        // The lines before the first marker go by the name of the input itself.
        let marked = named_lines::lines_of_code(&input.bytes).filter(|line| !line.file.is_empty());
        messages.mention(b".stub.c") || named_lines::names_any(&text, marked)
    })
}

/// Makes the call run its stages again, with no stale markers for the host compile.
pub fn failed(reason: &'static str) -> Stop {
    Stop::StaleMarkers(reason)
}

/// Whether an entry that is under the key will do, and if so, what its line markers are worth.
pub fn judge_entry(key: &Key, entry: &Condition, lines: &FixedLines) -> Decision<Markers> {
    let wanted = (key.line_numbers != LineNumbers::InKey).then_some(key.exact_inputs);
    // An entry that says nothing of lines was stored under a key that holds them all.
    let is_from_same_lines = entry
        .positions
        .is_none_or(|positions| Some(positions.inputs) == wanted);
    let has_messages = entry.presentation.is_some();
    let result_depends_on_them = || {
        entry.positions.is_none_or(|positions| positions.matter)
            || (has_messages && lines.quoted_layout != Some(quoted_layout(key, entry)))
    };
    let markers_still_hold = || {
        let marked = lines.marked.as_ref();
        marked.is_some_and(|(last_lines, code)| marked_code(key, last_lines) == Some(*code))
    };
    match key.line_numbers {
        line_numbers if line_numbers != LineNumbers::Stale && is_from_same_lines => {
            Decision::Taken(Markers::Current)
        }
        LineNumbers::IgnoredButForMarkers if !result_depends_on_them() && markers_still_hold() => {
            Decision::Taken(Markers::Current)
        }
        LineNumbers::Ignored | LineNumbers::IgnoredButForMarkers | LineNumbers::Stale
            if !result_depends_on_them() =>
        {
            Decision::Taken(Markers::Stale)
        }
        _ => Decision::refused("the stored result or its messages hold line numbers"),
    }
}

/// Whether the stub that a probe has made may take the place of one with stale markers.
pub fn judge_fresh_stub(stale: &Artifact, fresh: Option<Arc<Artifact>>) -> Decision<Arc<Artifact>> {
    let code = |stub: &Artifact| positions::without_line_numbers(&stub.bytes, LineBreaks::Kept);
    match fresh {
        Some(fresh) if code(&fresh) == code(stale) => Decision::Taken(fresh),
        _ => Decision::refused("the probe did not give the same stub"),
    }
}

/// What a new entry must say about line numbers.
pub fn positions_of(
    action: &Action,
    key: &Key,
    outcome: &Outcome,
    quotes_missing_file: bool,
) -> Option<Positions> {
    if key.line_numbers == LineNumbers::InKey {
        return None;
    }
    let is_front_end = action.command.tool != Tool::Host;
    let in_files = is_front_end && outcome.contents().any(positions::output_has_positions);
    // The layout covers only the files in the condition, which are the user's files that exist.
    let names_other_file =
        key.quotes.is_none() || quotes_missing_file || outcome.messages.mention(b"tmpxft_");
    Some(Positions {
        inputs: key.exact_inputs,
        matter: in_files || (!outcome.messages.is_empty() && names_other_file),
    })
}

/// What a new entry relies on, so that it can be reused although other lines have moved.
pub fn fixed_lines(key: &Key, outcome: &Outcome, entry: &Condition) -> FixedLines {
    let mut lines = FixedLines::default();
    if entry.positions.is_some() && !outcome.messages.is_empty() {
        lines.quoted_layout = Some(quoted_layout(key, entry));
    }
    if key.line_numbers == LineNumbers::IgnoredButForMarkers {
        let mut last_lines: BTreeMap<_, _> =
            outcome.contents().flat_map(markers::last_lines).collect();
        last_lines.retain(|name, _| !is_intermediate(name));
        lines.marked = marked_code(key, &last_lines).map(|code| (last_lines, code));
    }
    lines
}

/// A digest of the code from the start of each file up to the given line.
fn marked_code(key: &Key, last_lines: &BTreeMap<BString, u64>) -> Option<Digest> {
    let text = &key.quotes.as_ref()?.text.bytes;
    // A name that the tool has spelled in another way would stand for no code.
    let names: HashSet<&[u8]> = markers::all(text).map(|marker| marker.name).collect();
    let is_before_last = |file: &[u8], number| {
        last_lines
            .get(file.as_bstr())
            .is_some_and(|&last| number <= last)
    };
    let knows_all_files = last_lines.keys().all(|name| names.contains(&name[..]));
    knows_all_files.then(|| Digest::of(&positions::chosen_code(text, is_before_last)))
}

/// A digest of where the code stands now that comes from the files which an entry's messages quote.
/// A file can stay the same and still move its code: by another branch of an `#if`, or by a `#line`
/// in another file.
fn quoted_layout(key: &Key, entry: &Condition) -> Digest {
    let quoted: HashSet<BString> = entry.files().map(|(path, _)| path).collect();
    let is_quoted = |name: &[u8]| quoted.contains(&markers::unescape(name));
    let passes = key.quotes.iter().flat_map(|quotes| &quotes.passes);
    Digest::of_parts(passes.map(|pass| positions::layout_of(&pass.bytes, is_quoted)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::action::{QuotedInto, Quotes};
    use crate::engine::testing::{Example, inputs};
    use crate::inputs::condition::Directory;

    fn for_cicc(example: &Example, source: &str, switches: Switches) -> LineNumbers {
        let call = example.call();
        for_front_end(call.at(Tool::Cicc), Some(source.as_bytes()), switches, None).line_numbers
    }

    #[test]
    fn a_front_end_keeps_line_numbers_that_flags_or_code_ask_for() {
        let mut example = Example::new(&[]);
        let on = Switches::default();
        assert_eq!(for_cicc(&example, "int x;", on), LineNumbers::Ignored);
        assert_eq!(
            for_cicc(&example, "int x;", Switches::OFF),
            LineNumbers::Exact
        );
        assert_eq!(
            for_cicc(&example, "struct S { int line = __builtin_LINE(); };", on),
            LineNumbers::InKey
        );
        example.add_flag(Tool::Cicc, "-generate-line-info");
        assert_eq!(for_cicc(&example, "int x;", on), LineNumbers::InKey);
    }

    #[test]
    fn a_host_compile_that_needs_positions_gets_no_stale_markers() {
        let mut example = Example::new(&[]);
        example.host().traits.uses_positions = true;
        let call = example.call();
        let on = Switches::default();
        let cudafe = for_front_end(call.at(Tool::Cudafe), Some(b"int x;"), on, None);
        assert_eq!(cudafe.line_numbers, LineNumbers::Exact);

        let context = call.at(Tool::Host);
        let host = context.tool().host.as_ref().unwrap();
        let mut compile = context.action(inputs(context, ""));
        let choice = for_host_compile(host, &compile, b"", on).ok().unwrap();
        assert_eq!(choice.line_numbers, LineNumbers::InKey);
        std::sync::Arc::get_mut(&mut compile.inputs[0].1)
            .unwrap()
            .markers = Markers::Stale;
        let stop = for_host_compile(host, &compile, b"", on).err().unwrap();
        assert!(matches!(stop, Stop::StaleMarkers(_)));
    }

    #[test]
    fn an_entry_from_other_lines_will_do_only_if_nothing_depends_on_them() {
        use LineNumbers::{Exact, Ignored, Stale};
        let example = Example::new(&[]);
        let mut key = example.call().at(Tool::Cicc).key([]);
        key.exact_inputs = Digest::of(b"same");
        for (line_numbers, made_from, matter, expected) in [
            (Ignored, "same", true, Some(Markers::Current)),
            (Ignored, "other", false, Some(Markers::Stale)),
            (Ignored, "other", true, None),
            (Exact, "same", true, Some(Markers::Current)),
            (Exact, "other", false, None),
            (Stale, "same", true, None),
            (Stale, "other", false, Some(Markers::Stale)),
        ] {
            key.line_numbers = line_numbers;
            let inputs = Digest::of(made_from.as_bytes());
            let entry = Condition {
                positions: Some(Positions { inputs, matter }),
                ..Condition::default()
            };
            let got = match judge_entry(&key, &entry, &FixedLines::default()) {
                Decision::Taken(markers) => Some(markers),
                Decision::Refused(_) => None,
            };
            assert_eq!(got, expected, "{line_numbers:?} {made_from} {matter}");
        }
    }

    #[test]
    fn messages_are_reused_only_while_the_quoted_code_stays_on_its_lines() {
        let example = Example::new(&[]);
        let key_of = |text: &str| Key {
            line_numbers: LineNumbers::Ignored,
            exact_inputs: Digest::of(text.as_bytes()),
            quotes: Some(Quotes {
                text: Artifact::new(text),
                into: QuotedInto::Messages,
                passes: vec![Artifact::new(text)],
            }),
            ..example.call().at(Tool::Cicc).key([])
        };
        let stored = key_of("# 1 \"a.cu\"\nint x;\n# 1 \"a.h\" 1\nint y;\n");
        let mut directory = Directory::new("".into());
        directory.add_present(b"a.h", Digest::of(b"int y;"));
        let entry = Condition {
            directories: vec![directory],
            presentation: Some(Digest::default()),
            positions: Some(Positions {
                inputs: stored.exact_inputs,
                matter: false,
            }),
            ..Condition::default()
        };
        let layout = Some(quoted_layout(&stored, &entry));
        let will_do = |text, quoted_layout| {
            let lines = FixedLines {
                quoted_layout,
                marked: None,
            };
            matches!(
                judge_entry(&key_of(text), &entry, &lines),
                Decision::Taken(_)
            )
        };

        let other_file_moved = "# 1 \"a.cu\"\n\nint x;\n# 1 \"a.h\" 1\nint y;\n";
        assert!(will_do(other_file_moved, layout));
        assert!(!will_do(other_file_moved, None));
        assert!(!will_do(
            "# 1 \"a.cu\"\nint x;\n# 1 \"a.h\" 1\n\nint y;\n",
            layout
        ));
    }
}
