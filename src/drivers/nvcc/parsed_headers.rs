//! `parsed-headers`: cudafe++, cicc and the probe run as forks of a front end that has already parsed the
//! same headers. `run/forking` does the work, and this file says when the front ends allow it.
//!
//! A front end reads its text as a stream and parses as it goes. So a fork that is given the rest of a
//! text is in the state of a plain run, and this needs no knowledge of C++. For two sources to share a
//! front end, two things have to be taken out of the start of their texts:
//!
//! - The source's name. Until it comes to the source's own code, a front end only copies that name, so
//!   the fork can write it into those copies.
//! - The line markers of the files that lead to the headers, such as a header of the source's own that
//!   starts with an `#include`. No code stands under such a marker, and a front end keeps no stack of
//!   files. Leaving them out changes only the numbers of the text's physical lines, which show in a
//!   result as [`NAME_WITH_POSITION`] if at all.

use std::ops::RangeInclusive;

use bstr::ByteVec;

use super::module_id;
use super::recorded_positions::NAME_WITH_POSITION;
use super::tools;
use crate::config::shortcuts::Shortcut;
use crate::cpp::lexer::{self, Holds};
use crate::cpp::markers;
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::engine::Mode;
use crate::plan::{Action, Context, Decision, Forking, require_on};

pub const SHORTCUT: Shortcut = Shortcut::ParsedHeaders;

/// `tests/suite/parsed_headers` must pass with a toolkit before it is added here.
const TESTED_VERSIONS: RangeInclusive<(u32, u32)> = (12, 0)..=(13, 5);
/// A front end ends the list of a source's errors with their number and these words. After a fault of its
/// own, such as a file that it cannot write, it speaks of a "catastrophic error" instead.
const END_OF_ERRORS: &str = " detected in the compilation of \"";
const SOURCE_NAME_FLAGS: [&str; 2] = ["--orig_src_file_name", "--orig_src_path_name"];

pub fn decide(context: Context, front_end: &Action, mode: Mode) -> Decision<Forking> {
    require_on(SHORTCUT, mode.shortcuts)?;
    let command = &front_end.command;
    let version = tools::version(context.plan);
    if !mode.may_reuse {
        return Err("the settings ask for a fresh compile".into());
    } else if !version.is_some_and(|version| TESTED_VERSIONS.contains(&version)) {
        return Err("it has not been tested with this version of CUDA".into());
    } else if context.tool().names_files {
        return Err("a flag of the front end names a file".into());
    }
    let text = context.plan.file_in(&command.reads, PREPROCESSED);
    let mut forking = Forking {
        text: text.ok_or("the stage reads no preprocessed source")?,
        source_names: Vec::new(),
        tidy: None,
        sign_of_tidying: NAME_WITH_POSITION,
        sign_of_compile_error: END_OF_ERRORS,
    };
    // IR cannot be searched for the signs of a fork that went wrong.
    if !module_id::writes_ir(command) {
        let names = SOURCE_NAME_FLAGS
            .iter()
            .filter_map(|flag| command.value_of(flag));
        forking.source_names = names.cloned().collect();
        forking.tidy = Some(without_idle_markers);
    }
    Ok(forking)
}

/// Leaves out each marker of a project's file under which no code stands, with its blank lines. The text
/// stays as it is up to the first code, and from the source's own code on.
pub fn without_idle_markers(text: &[u8]) -> Vec<u8> {
    let source = markers::source_name(text);
    let mut tidy = Vec::with_capacity(text.len());
    let mut has_seen_code = false;
    // Where the last marker starts in `tidy`, if it has been idle so far.
    let mut idle_from = None;
    let mut offset = 0;
    for line in lexer::lines(text) {
        match line.holds {
            // A marker without a name goes on in the file of the one before it.
            Holds::Marker if markers::at(line.text, 0).is_some() => {
                tidy.truncate(idle_from.unwrap_or(tidy.len()));
                idle_from = (has_seen_code && !line.position.is_system).then_some(tidy.len());
            }
            Holds::Nothing | Holds::Marker => {}
            Holds::Code | Holds::RawString if line.position.file == source => break,
            Holds::Code | Holds::RawString => (has_seen_code, idle_from) = (true, None),
        }
        tidy.push_str(line.text);
        offset += line.text.len();
    }
    tidy.push_str(&text[offset..]);
    tidy
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;
    use proptest::prelude::*;

    use super::*;
    use crate::cpp::positions;

    #[test]
    fn two_ways_to_one_header_give_the_same_text_up_to_its_end() {
        let start = "# 0 \"a.cu\"\n# 0 \"<built-in>\"\n# 1 \"s.h\" 1 3\nint s;\n";
        let common = "# 1 \"common.h\" 1\nint c;\n";
        let own = "# 4 \"a.cu\" 2\nint a;\n# 1 \"idle.h\" 1\n# 6 \"a.cu\" 2\n";
        for (before, after) in [
            ("# 1 \"a.cu\"\n\n\n", ""),
            ("# 9 \"a.cu\"\n# 1 \"a.h\" 1\n   \n", "# 3 \"a.h\" 2\n\n"),
        ] {
            let tidy =
                without_idle_markers(format!("{start}{before}{common}{after}{own}").as_bytes());
            assert_eq!(tidy.as_bstr(), format!("{start}{common}{own}"));
        }
    }

    proptest! {
        #[test]
        fn all_code_keeps_its_file_and_its_line(
            lines in prop::collection::vec("|x;|#pragma a|R\"\\(|\\)\"|# 5 \"a.cu\"|# 1 \"[bc].h\"( 1)?|# 9 \"s.h\" 1 3|# 4", 0..14),
        ) {
            let text = format!("# 1 \"a.cu\"\n{}\n", lines.join("\n"));
            let placed = |text: &[u8]| positions::chosen_code(text, |_, _| true);
            prop_assert_eq!(placed(&without_idle_markers(text.as_bytes())), placed(text.as_bytes()));
        }
    }
}
