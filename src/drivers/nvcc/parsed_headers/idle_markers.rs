//! This file takes the line markers out of a text that only show how the source has come to its headers.
//!
//! A source may include a header directly, or through one of its own. No code stands under the markers
//! of that way, and a front end keeps no stack of files. So leaving them out changes only the numbers of
//! the text's physical lines.

use bstr::ByteVec;

use crate::cpp::lexer::{self, Holds};
use crate::cpp::markers;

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
