//! `line-numbers`: a front end or a host compile is reused although its code has moved to other
//! lines, as it does when a comment is added.
//!
//! This is sound because a line number has only three ways into a result.
//!
//! 1. A flag asks for positions, or the code asks for its own. Both can be seen before the run, and
//!    the line numbers then stay in the key.
//! 2. A message gives a position. That is seen after the run, and the entry is marked. A message
//!    about a file that has not changed cannot move, so the entry depends on that file instead.
//! 3. A front end copies line markers into the source that it writes for the host compiler. A reused
//!    one has stale markers, so the host compile must then not depend on its own line numbers. If it
//!    turns out to, all stages run again without shortcuts.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use super::decision::Decision;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::action::{Action, Key, LineNumbers, Quotes};
use crate::engine::artifact::Markers;
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::engine::stop::Stop;
use crate::host::markers;
use crate::inputs::condition::Positions;
use crate::nvcc::plan::Tool;
use crate::nvcc::positions;
use crate::toolchain::HostCompiler;

pub const SHORTCUT: Shortcut = Shortcut::LineNumbers;

const ASKS_FOR_POSITION: &str = "the code has __builtin_LINE or a relative";
/// With these, clang spells unnamed types, and names OpenMP target regions, by their positions.
const CLANG_POSITIONS: &[&str] = &["__PRETTY_FUNCTION__", "__builtin_dump_struct", "omp target"];

/// How a key is to treat line numbers, and why.
pub struct Choice {
    pub line_numbers: LineNumbers,
    pub decision: Decision,
}

impl Choice {
    fn in_key(reason: impl Into<String>) -> Self {
        Self {
            line_numbers: LineNumbers::InKey,
            decision: Decision::refused(reason),
        }
    }

    /// The key has the same fields whether or not the shortcut is taken, so that turning it off
    /// costs no entry that was made from the same lines.
    fn out_of_key(switches: Switches, decide: impl FnOnce() -> Decision) -> Self {
        let decision = Decision::if_on(SHORTCUT, switches, decide);
        Self {
            line_numbers: match decision {
                Decision::Taken(()) => LineNumbers::Ignored,
                Decision::Refused(_) => LineNumbers::Exact,
            },
            decision,
        }
    }
}

pub fn for_front_end(context: Context, source: Option<&[u8]>, switches: Switches) -> Choice {
    let Some(source) = source else {
        return Choice::in_key("the stage reads no preprocessed source");
    };
    if positions::flags_use_positions(context.stage()) {
        return Choice::in_key("a flag asks for debug or line information, or for IR");
    }
    if positions::text_uses_positions(source) {
        return Choice::in_key(ASKS_FOR_POSITION);
    }
    // Stale markers would only make all stages run again, if the host compile cannot do with them.
    Choice::out_of_key(switches, || {
        let mut readers = host_compilers_that_read(context);
        Decision::unless(readers.find_map(|host| why_host_needs_positions(host, source)))
    })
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
        None => why_host_needs_positions(host, text),
    };
    match (obstacle, has_stale_input(compile)) {
        (Some(_), true) => Err(failed("the host compile turned out to need line numbers")),
        (Some(obstacle), false) => Ok(Choice::in_key(obstacle)),
        (None, true) => Ok(Choice {
            line_numbers: LineNumbers::Stale,
            decision: Decision::Taken(()),
        }),
        (None, false) => Ok(Choice::out_of_key(switches, || Decision::Taken(()))),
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

fn why_host_needs_positions(host: &HostCompiler, text: &[u8]) -> Option<String> {
    if host.traits.uses_positions {
        return Some("a host flag asks for debug information, a sanitizer or LTO".into());
    }
    if positions::text_uses_positions(text) {
        return Some(ASKS_FOR_POSITION.into());
    }
    let mut signs = CLANG_POSITIONS.iter().filter(|_| host.is_clang);
    let sign = signs.find(|sign| text.contains_str(sign))?;
    Some(format!(
        "the code has {sign}, for which clang uses positions"
    ))
}

pub fn has_stale_input(action: &Action) -> bool {
    let mut inputs = action.inputs.iter();
    inputs.any(|(_, input)| input.markers == Markers::Stale)
}

/// Makes the call run its stages again without shortcuts.
pub fn failed(reason: &'static str) -> Stop {
    Stop::ShortcutFailed(SHORTCUT, reason)
}

/// Whether an entry that is under the key will do, and if so, what its line markers are worth.
pub fn judge_entry(key: &Key, entry: Option<Positions>) -> Decision<Markers> {
    let wanted = (key.line_numbers != LineNumbers::InKey).then_some(key.exact_inputs);
    let is_from_same_lines = entry.map(|entry| entry.inputs) == wanted;
    let result_depends_on_them = entry.is_none_or(|entry| entry.matter);
    match key.line_numbers {
        LineNumbers::InKey | LineNumbers::Exact | LineNumbers::Ignored if is_from_same_lines => {
            Decision::Taken(Markers::Current)
        }
        LineNumbers::Ignored | LineNumbers::Stale if !result_depends_on_them => {
            Decision::Taken(Markers::Stale)
        }
        _ => Decision::refused("the stored result or its messages hold line numbers"),
    }
}

/// What a new entry must say about line numbers. `quoted` are the files that its messages mention.
pub fn positions_of(
    action: &Action,
    key: &Key,
    outcome: &Outcome,
    quoted: &HashSet<BString>,
) -> Option<Positions> {
    if key.line_numbers == LineNumbers::InKey {
        return None;
    }
    let is_front_end = action.command.tool != Tool::Host;
    let in_files = is_front_end && outcome.contents().any(positions::output_has_positions);
    Some(Positions {
        inputs: key.exact_inputs,
        matter: in_files || messages_can_move(key.quotes.as_ref(), outcome, quoted),
    })
}

/// Lines stay put in a file that stays the same, unless another file's `#line` made them up.
fn messages_can_move(
    quotes: Option<&Quotes>,
    outcome: &Outcome,
    quoted: &HashSet<BString>,
) -> bool {
    if outcome.messages.is_empty() {
        return false;
    }
    let Some(quotes) = quotes else { return true };
    let passes = quotes.passes.iter();
    let entered = passes.flat_map(|pass| markers::entered(&pass.bytes));
    let real_files: HashSet<_> = entered
        .map(|marker| markers::unescape(marker.name))
        .collect();
    outcome.messages.mention(b"tmpxft_") || !quoted.is_subset(&real_files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;
    use crate::engine::artifact::Artifact;
    use crate::engine::testing::{Example, inputs};
    use crate::wire::Messages;

    fn for_cicc(example: &Example, source: &str, switches: Switches) -> LineNumbers {
        let call = example.call();
        for_front_end(call.at(Tool::Cicc), Some(source.as_bytes()), switches).line_numbers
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
            for_cicc(&example, "__builtin_LINE()", on),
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
        let cudafe = for_front_end(call.at(Tool::Cudafe), Some(b"int x;"), on);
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
        assert!(matches!(stop, Stop::ShortcutFailed(..)));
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
            let got = match judge_entry(&key, Some(Positions { inputs, matter })) {
                Decision::Taken(markers) => Some(markers),
                Decision::Refused(_) => None,
            };
            assert_eq!(got, expected, "{line_numbers:?} {made_from} {matter}");
        }
    }

    #[test]
    fn messages_can_move_if_they_name_an_intermediate_or_a_made_up_file() {
        let text = Artifact::new("# 1 \"a.cu\"\n#line 9 \"grammar.y\"\n");
        let quotes = Quotes {
            text: text.clone(),
            into: crate::engine::action::QuotedInto::Messages,
            passes: vec![text.clone()],
        };
        let can_move = |message: &str, file: &str| {
            let mut outcome = Outcome::of_file(0, text.clone());
            outcome.messages = Messages::new(b"", message.as_bytes());
            messages_can_move(Some(&quotes), &outcome, &[file.into()].into())
        };
        assert!(!can_move("a.cu(1): warning", "a.cu"));
        assert!(can_move("grammar.y(9): warning", "grammar.y"));
        assert!(can_move("tmpxft_a.stub.c:1: a.cu", "a.cu"));
    }
}
