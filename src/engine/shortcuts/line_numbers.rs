//! `line-numbers`: a front end or a host compile is reused although its code has moved to other
//! lines, as it does when a comment is added.
//!
//! This is sound because a line number has only three ways into a result.
//!
//! 1. A flag asks for positions, or the code asks for its own. Both can be seen before the run, and
//!    the line numbers then stay in the key.
//! 2. A message gives a position. That is seen after the run, and the entry is marked. A message
//!    about a file that has not changed, and whose code stands on the same lines of the preprocessed
//!    text as before, cannot move. So the entry depends on that file and that layout instead.
//! 3. A front end copies line markers into the source that it writes for the host compiler. A reused
//!    one has stale markers, so the host compile must then not depend on its own line numbers. If it
//!    turns out to, all stages run again without shortcuts.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use super::decision::Decision;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::digest::Digest;
use crate::engine::action::{Action, Key, LineNumbers};
use crate::engine::artifact::Markers;
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::engine::stop::Stop;
use crate::host::markers;
use crate::inputs::condition::{Condition, Positions};
use crate::nvcc::plan::Tool;
use crate::nvcc::positions;
use crate::toolchain::{HostCompiler, Wrapper};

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
    if host.wrapper == Wrapper::Opaque {
        return Some("the wrapper around the host compiler could add any flag".into());
    }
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
pub fn judge_entry(key: &Key, entry: &Condition, layout: Option<Digest>) -> Decision<Markers> {
    let wanted = (key.line_numbers != LineNumbers::InKey).then_some(key.exact_inputs);
    let is_from_same_lines = entry.positions.map(|positions| positions.inputs) == wanted;
    let has_messages = entry.presentation.is_some();
    let result_depends_on_them = || {
        entry.positions.is_none_or(|positions| positions.matter)
            || (has_messages && layout != Some(quoted_layout(key, entry)))
    };
    match key.line_numbers {
        LineNumbers::InKey | LineNumbers::Exact | LineNumbers::Ignored if is_from_same_lines => {
            Decision::Taken(Markers::Current)
        }
        LineNumbers::Ignored | LineNumbers::Stale if !result_depends_on_them() => {
            Decision::Taken(Markers::Stale)
        }
        _ => Decision::refused("the stored result or its messages hold line numbers"),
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

/// A digest of where the code stands now that comes from the files which an entry's messages quote.
/// A file can stay the same and still move its code: by another branch of an `#if`, or by a `#line`
/// in another file.
pub fn quoted_layout(key: &Key, entry: &Condition) -> Digest {
    let quoted: HashSet<BString> = entry.files().map(|(path, _)| path).collect();
    let is_quoted = |name: &[u8]| quoted.contains(&markers::unescape(name));
    let passes = key.quotes.iter().flat_map(|quotes| &quotes.passes);
    Digest::of_parts(passes.map(|pass| positions::layout_of(&pass.bytes, is_quoted)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::action::{QuotedInto, Quotes};
    use crate::engine::artifact::Artifact;
    use crate::engine::testing::{Example, inputs};
    use crate::inputs::condition::Directory;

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
            let entry = Condition {
                positions: Some(Positions { inputs, matter }),
                ..Condition::default()
            };
            let got = match judge_entry(&key, &entry, None) {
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
        let will_do = |text, layout| {
            matches!(
                judge_entry(&key_of(text), &entry, layout),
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
