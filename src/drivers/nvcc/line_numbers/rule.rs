//! This file decides whether an entry that was made from other lines will do, and what a new entry
//! must say so that it can.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::temporary;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::config::shortcuts::Shortcut;
use crate::cpp::{lexer, markers, named_lines, positions};
use crate::drivers::nvcc::recorded_positions;
use crate::inputs::condition::{Condition, Positions};
use crate::plan::{
    Artifact, Decision, Fit, Messages, NewEntry, Proviso, TEMPORARY_PREFIX, is_intermediate,
};

pub const SHORTCUT: Shortcut = Shortcut::LineNumbers;

/// What the line numbers of an action's inputs mean for its key.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum LineNumbers {
    /// The fields hold the inputs whole, with any line numbers that they have.
    InKey,
    /// The fields leave them out, but only a result that was made from the same ones will do.
    Exact,
    /// A result that was made from other line numbers will do, unless it depends on them.
    Ignored,
    /// The same, but the task must mend the result's line markers if they are no longer right.
    IgnoredButForMarkers,
    /// The inputs' own line numbers are wrong, so no result may depend on them.
    Stale,
}

/// The proviso of a key that leaves line numbers out.
pub struct Rule {
    pub line_numbers: LineNumbers,
    /// A digest of the inputs with their line numbers.
    pub exact_inputs: Digest,
    /// The preprocessed texts that the tool's inputs come from. They show where each line stands.
    pub passes: Vec<Arc<Artifact>>,
    pub is_front_end: bool,
    /// Those of the inputs that have stale markers.
    pub stale_inputs: Vec<Arc<Artifact>>,
}

/// The lines that must stay where they are for an entry to apply. This type is stored.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct FixedLines {
    /// Where the code stands that comes from the files which the messages quote.
    quoted_layout: Option<Digest>,
    /// For a stub: the last line that it marks in each file, and a digest of the code up to there.
    marked: Option<(BTreeMap<BString, u64>, Digest)>,
}

impl Proviso for Rule {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        let outcome = entry.outcome;
        if names_stale_line(&self.stale_inputs, &outcome.messages) {
            return Err("a message names a line whose marker is stale".into());
        }
        let has_messages = !outcome.messages.is_empty();
        let in_files = self.is_front_end
            && outcome
                .windows()
                .any(recorded_positions::output_has_positions);
        // The layout covers only the files in the condition, which are the user's files that exist.
        let names_other_file =
            entry.quotes_missing_file || outcome.messages.mention(TEMPORARY_PREFIX.as_bytes());
        let names_temporary =
            !self.is_front_end && outcome.messages.mention(temporary::PREFIX.as_bytes());
        entry.condition.positions = Some(Positions {
            inputs: self.exact_inputs,
            matter: in_files || names_temporary || (has_messages && names_other_file),
        });

        let mut lines = FixedLines {
            quoted_layout: has_messages.then(|| self.quoted_layout(&entry.condition)),
            marked: None,
        };
        if self.line_numbers == LineNumbers::IgnoredButForMarkers {
            let texts = outcome.files.iter().map(|(_, file)| file.bytes());
            let mut last_lines: BTreeMap<_, _> =
                texts.flat_map(positions::last_marked_lines).collect();
            last_lines.retain(|name, _| !is_intermediate(name));
            lines.marked = self.marked_code(&last_lines).map(|code| (last_lines, code));
        }
        if lines != FixedLines::default() {
            entry.terms = codec::encode(&lines);
        }
        Ok(())
    }

    fn judge(&self, entry: &Condition, terms: &[u8]) -> Decision<Fit> {
        // An entry that says nothing of lines was stored under a key that holds them all.
        let is_from_same_lines = entry
            .positions
            .is_none_or(|it| it.inputs == self.exact_inputs);
        let lines: FixedLines = codec::decode(terms).unwrap_or_default();
        let has_messages = entry.presentation.is_some();
        let result_depends_on_them = || {
            entry.positions.is_none_or(|positions| positions.matter)
                || (has_messages && lines.quoted_layout != Some(self.quoted_layout(entry)))
        };
        let markers_still_hold = || {
            let marked = lines.marked.as_ref();
            marked.is_some_and(|(last_lines, code)| self.marked_code(last_lines) == Some(*code))
        };
        if self.line_numbers != LineNumbers::Stale && is_from_same_lines {
            Ok(Fit::Exact)
        } else if self.line_numbers == LineNumbers::Exact || result_depends_on_them() {
            Err("the stored result or its messages hold line numbers".into())
        } else if self.line_numbers == LineNumbers::IgnoredButForMarkers && markers_still_hold() {
            Ok(Fit::Exact)
        } else {
            Ok(Fit::StaleMarkers)
        }
    }

    fn shortcut(&self) -> Option<Shortcut> {
        (self.line_numbers != LineNumbers::Exact).then_some(SHORTCUT)
    }
}

impl Rule {
    pub fn for_front_end(text: &Arc<Artifact>, line_numbers: LineNumbers) -> Self {
        Self {
            line_numbers,
            exact_inputs: text.digest(),
            passes: vec![text.clone()],
            is_front_end: true,
            stale_inputs: Vec::new(),
        }
    }

    /// A digest of the code from the start of each file up to the given line.
    fn marked_code(&self, last_lines: &BTreeMap<BString, u64>) -> Option<Digest> {
        let text = self.passes.first()?.bytes();
        // A name that the tool has spelled in another way would stand for no code.
        let names = markers::names(text);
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
    fn quoted_layout(&self, entry: &Condition) -> Digest {
        let quoted: HashSet<BString> = entry.files().map(|(path, _)| path).collect();
        let is_quoted = |name: &[u8]| quoted.contains(&markers::unescape(name));
        let passes = self.passes.iter();
        Digest::of_parts(passes.map(|pass| positions::layout_of(pass.bytes(), is_quoted)))
    }
}

/// Whether a host compile's messages may be about a line whose marker is stale. Most are not when
/// only cicc was reused, since its stub has few of the user's lines.
pub fn names_stale_line(stale_inputs: &[Arc<Artifact>], messages: &Messages) -> bool {
    if messages.is_empty() {
        return false;
    }
    let text = messages.joined();
    stale_inputs.iter().any(|input| {
        // The lines before the first marker go by the name of the input itself.
        let marked = lexer::code_lines(input.bytes()).filter(|line| !line.position.file.is_empty());
        messages.mention(b".stub.c") || named_lines::names_any(&text, marked)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::condition::Directory;

    fn rule(text: &str, line_numbers: LineNumbers) -> Rule {
        Rule::for_front_end(&Artifact::new(text), line_numbers)
    }

    fn made_from(text: &str, matter: bool) -> Condition {
        let inputs = Digest::of(text.as_bytes());
        Condition {
            positions: Some(Positions { inputs, matter }),
            ..Condition::default()
        }
    }

    #[test]
    fn an_entry_from_other_lines_will_do_only_if_nothing_depends_on_them() {
        use LineNumbers::{Exact, Ignored, Stale};
        for (line_numbers, text, matter, expected) in [
            (Ignored, "same", true, Some(Fit::Exact)),
            (Ignored, "other", false, Some(Fit::StaleMarkers)),
            (Ignored, "other", true, None),
            (Exact, "same", true, Some(Fit::Exact)),
            (Exact, "other", false, None),
            (Stale, "same", true, None),
            (Stale, "other", false, Some(Fit::StaleMarkers)),
        ] {
            let decision = rule("same", line_numbers).judge(&made_from(text, matter), b"");
            assert_eq!(decision.ok(), expected, "{line_numbers:?} {text} {matter}");
        }
    }

    #[test]
    fn messages_are_reused_only_while_the_quoted_code_stays_on_its_lines() {
        let stored = "# 1 \"a.cu\"\nint x;\n# 1 \"a.h\" 1\nint y;\n";
        let mut directory = Directory::new("".into());
        directory.add_present(b"a.h", Digest::of(b"int y;"));
        let entry = Condition {
            directories: vec![directory],
            presentation: Some(Digest::default()),
            ..made_from(stored, false)
        };
        let terms = codec::encode(&FixedLines {
            quoted_layout: Some(rule(stored, LineNumbers::Ignored).quoted_layout(&entry)),
            marked: None,
        });
        let will_do = |text, terms| {
            rule(text, LineNumbers::Ignored)
                .judge(&entry, terms)
                .is_ok()
        };

        let other_file_moved = "# 1 \"a.cu\"\n\nint x;\n# 1 \"a.h\" 1\nint y;\n";
        assert!(will_do(other_file_moved, &terms));
        assert!(!will_do(other_file_moved, b""));
        assert!(!will_do(
            "# 1 \"a.cu\"\nint x;\n# 1 \"a.h\" 1\n\nint y;\n",
            &terms
        ));
    }
}
