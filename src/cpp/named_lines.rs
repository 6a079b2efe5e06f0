//! This file tells whether a compiler's messages can be about a certain line of preprocessed text.
//!
//! Each compiler writes positions in its own way, such as `a.cu:3:7`, `a.cu(3)` or `line 3 of a.cu`.
//! So any number that stands on one line with a file's name is taken for a line of that file. The
//! answer errs only towards yes.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use super::lexer::Line;
use crate::base::os::file_name;
use crate::base::words::Needles;

/// Whether `messages` may name any of the lines.
pub fn names_any<'a>(messages: &[u8], lines: impl Iterator<Item = Line<'a>>) -> bool {
    let mut numbers_by_name: HashMap<&[u8], HashSet<u64>> = HashMap::new();
    for Line { position, .. } in lines {
        let numbers = numbers_by_name
            .entry(printed_part(position.file))
            .or_default();
        numbers.insert(position.line);
    }
    let names = Needles::new(numbers_by_name.keys().copied());
    messages.lines().any(|message| {
        let ends_word = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b':';
        let numbers: HashSet<u64> = message.split(ends_word).filter_map(first_number).collect();
        let mut named = names.found_in([message]).into_iter();
        named.any(|name| !numbers_by_name[name].is_disjoint(&numbers))
    })
}

/// Compilers escape odd bytes in different ways, so only the plain end of a name is sought.
fn printed_part(file: &[u8]) -> &[u8] {
    let is_odd = |byte: &u8| !byte.is_ascii_graphic() || b"\\\"".contains(byte);
    let name = file_name(file);
    if name.iter().any(is_odd) {
        name.rfind_byte(b'.').map_or(&b""[..], |dot| &name[dot..])
    } else {
        name
    }
}

/// In `cu:3:7`, the second number is a column.
fn first_number(word: &[u8]) -> Option<u64> {
    let mut parts = word.split_str(":");
    parts.find_map(|part| part.to_str().ok()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cpp::lexer;

    #[test]
    fn every_style_of_position_is_found() {
        let text = b"# 7 \"src/a.cu\"\n\nint x;\n# 20\nint y;\n";
        let is_named = |message: &str| names_any(message.as_bytes(), lexer::code_lines(text));
        for message in ["src/a.cu:8:1: e", "a.cu(20): e", "at line 8 of src/a.cu"] {
            assert!(is_named(message), "{message}");
        }
        for message in ["src/a.cu:7:8: e", "b.cu(20): e", "a.cu(18): e\n8 errors"] {
            assert!(!is_named(message), "{message}");
        }
    }

    #[test]
    fn many_messages_are_compared_with_the_lines_of_many_files() {
        let file = |number| format!("# 1 \"h{number}.h\"\nint x;\n");
        let text: String = (0..20_000).map(file).collect();
        let error = |number| format!("h{number}.h:2: e\n");
        let messages: String = (0..20_000).map(error).collect();
        let is_named = |it: &str| names_any(it.as_bytes(), lexer::code_lines(text.as_bytes()));
        assert!(!is_named(&messages));
        assert!(is_named(&(messages + "h19999.h:1: e")));
    }

    proptest! {
        #[test]
        fn a_line_is_found_by_its_position(
            name in "[a-z é]{1,5}\\.h",
            start in 0..1000usize,
            blank_lines in 0..4usize,
        ) {
            let text = format!("# {start} \"{name}\" 1\n{}code\n", "\n".repeat(blank_lines));
            let printed = name.replace('é', "303251");
            let message = format!("{printed}:{}: error", start + blank_lines);
            prop_assert!(names_any(message.as_bytes(), lexer::code_lines(text.as_bytes())));
        }
    }
}
