//! This file tells whether a compiler's messages can be about a certain line of preprocessed text.
//!
//! Each compiler writes positions in its own way, such as `a.cu:3:7`, `a.cu(3)` or `line 3 of a.cu`.
//! So any number that stands on one line with a file's name is taken for a line of that file. The
//! answer errs only towards yes.

use std::collections::HashMap;

use bstr::ByteSlice;

use super::markers;
use crate::os::file_name;

/// A line of code, and where its line markers say that it stands.
pub struct Line<'a> {
    pub file: &'a [u8],
    pub number: usize,
    pub code: &'a [u8],
}

/// The lines of a preprocessed text, without its markers and its blank lines.
pub fn lines_of_code(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut file: &[u8] = b"";
    let mut next_number = 1;
    text.lines().filter_map(move |code| {
        if let Some(number) = number_of_marker(code) {
            // cudafe++ leaves the name out if it has not changed.
            file = markers::at(code, 0).map_or(file, |marker| marker.name);
            next_number = number;
            return None;
        }
        let number = next_number;
        next_number = next_number.saturating_add(1);
        (!code.trim_ascii().is_empty()).then_some(Line { file, number, code })
    })
}

fn number_of_marker(line: &[u8]) -> Option<usize> {
    let after_hash = line.strip_prefix(b"# ").or(line.strip_prefix(b"#line "))?;
    after_hash
        .split_str(" ")
        .next()?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

/// Whether `messages` may name any of the lines.
pub fn names_any<'a>(messages: &[u8], mut lines: impl Iterator<Item = Line<'a>>) -> bool {
    let mut numbers_by_file = HashMap::new();
    lines.any(|line| {
        let numbers = numbers_by_file
            .entry(line.file)
            .or_insert_with(|| numbers_beside(messages, line.file));
        numbers.contains(&line.number)
    })
}

fn numbers_beside(messages: &[u8], file: &[u8]) -> Vec<usize> {
    // Compilers escape odd bytes in different ways, so only the plain end of the name is sought.
    let is_odd = |byte: &u8| !byte.is_ascii_graphic() || b"\\\"".contains(byte);
    let name = file_name(file);
    let sought = match name.iter().rposition(is_odd) {
        Some(_) => name.rfind_byte(b'.').map_or(&b""[..], |dot| &name[dot..]),
        None => name,
    };
    let naming = messages.lines().filter(|line| line.contains_str(sought));
    let ends_word = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b':';
    let words = naming.flat_map(|line| line.split(ends_word));
    words.filter_map(first_number).collect()
}

/// In `cu:3:7`, the second number is a column.
fn first_number(word: &[u8]) -> Option<usize> {
    let mut parts = word.split_str(":");
    parts.find_map(|part| part.to_str().ok()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_style_of_position_is_found() {
        let text = b"# 7 \"src/a.cu\"\n\nint x;\n# 20\nint y;\n";
        let is_named = |message: &str| names_any(message.as_bytes(), lines_of_code(text));
        for message in ["src/a.cu:8:1: e", "a.cu(20): e", "at line 8 of src/a.cu"] {
            assert!(is_named(message), "{message}");
        }
        for message in ["src/a.cu:7:8: e", "b.cu(20): e", "a.cu(18): e\n8 errors"] {
            assert!(!is_named(message), "{message}");
        }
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
            prop_assert!(names_any(message.as_bytes(), lines_of_code(text.as_bytes())));
        }
    }
}
