//! This file separates the code of a preprocessed text from its positions, for keys that are to
//! depend on only one of the two.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice, ByteVec};

use super::lexer::{self, Holds, Line, Position};

/// Whether it matters where lines of code break.
#[derive(Clone, Copy, PartialEq)]
pub enum LineBreaks {
    Kept,
    /// Lines of code are joined. This suits a compiler that never warns about the layout of code
    /// that has line markers.
    Dropped,
}

/// Returns the text without its line numbers and blank lines. It still says which file each line
/// came from, since warnings depend on that. Every byte of a raw string stays.
pub fn without_line_numbers(text: &[u8], breaks: LineBreaks) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut written_origin = (&b""[..], false);
    for line in lexer::code_lines(text) {
        let origin = (line.position.file, line.position.is_system);
        if origin != written_origin {
            write_marker(&mut kept, line.position);
            written_origin = origin;
        }
        write_line(&mut kept, &line, breaks);
    }
    kept
}

fn write_marker(kept: &mut Vec<u8>, position: Position) {
    kept.push_str("\n# 0 \"");
    kept.push_str(position.file);
    kept.push_str(if position.is_system { "\" 3\n" } else { "\"\n" });
}

fn write_line(kept: &mut Vec<u8>, line: &Line, breaks: LineBreaks) {
    if line.holds == Holds::RawString {
        kept.push_str(line.text);
        return;
    }
    let code = line.text.trim_ascii();
    // A line break ends a directive such as `#pragma`, and is data in a raw string.
    let break_has_meaning = code.starts_with(b"#") || line.ends_in_raw_string;
    if breaks == LineBreaks::Kept || break_has_meaning {
        kept.push(b'\n');
        kept.push_str(line.text);
    } else {
        kept.push_str(code);
        kept.push(b' ');
    }
}

/// Returns where the code of the chosen files stands: their markers, and which of their lines are
/// blank. Two texts with the same code and the same result give the same positions in those files.
pub fn layout_of(text: &[u8], is_chosen: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut layout = Vec::new();
    let mut is_in_chosen_file = false;
    for line in lexer::lines(text) {
        if line.holds == Holds::Marker {
            is_in_chosen_file = is_chosen(line.position.file);
        }
        match line.holds {
            _ if !is_in_chosen_file => {}
            Holds::Marker | Holds::Nothing => layout.push_str(line.text),
            Holds::Code | Holds::RawString => layout.push(b'.'),
        }
    }
    layout
}

/// Returns the chosen lines of code, each with its file and its number.
pub fn chosen_code(text: &[u8], is_chosen: impl Fn(&[u8], u64) -> bool) -> Vec<u8> {
    let mut code = Vec::new();
    for Line { text, position, .. } in lexer::code_lines(text) {
        if is_chosen(position.file, position.line) {
            code.push_str(position.file);
            code.push_str(position.line.to_le_bytes());
            code.push_str(text);
        }
    }
    code
}

/// Returns all code of these files, with its positions.
pub fn code_of_files(text: &[u8], files: &BTreeSet<BString>) -> Vec<u8> {
    if files.is_empty() {
        return Vec::new();
    }
    chosen_code(text, |file, _| files.contains(file.as_bstr()))
}

/// Returns the highest line that the markers name in each file.
pub fn last_marked_lines(text: &[u8]) -> BTreeMap<BString, u64> {
    let mut last_lines = BTreeMap::new();
    for line in lexer::lines(text) {
        let position = line.position;
        if line.holds == Holds::Marker && !position.file.is_empty() {
            let last = last_lines.entry(position.file.into()).or_default();
            *last = position.line.max(*last);
        }
    }
    last_lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        let keyed = |text: &str| without_line_numbers(text.as_bytes(), LineBreaks::Dropped);
        keyed(a) == keyed(b)
    }

    #[test]
    fn moved_lines_are_the_same() {
        assert!(same(
            "# 1 \"a\"\nint x;\nint y;\n",
            "# 1 \"a\"\n\n\nint x;\n# 40 \"a\"\n# 41\nint y;\n"
        ));
    }

    #[test]
    fn what_only_looks_like_a_raw_string_hides_no_marker() {
        let [before, after] = ["", "\n"].map(|blank| {
            format!("# 1 \"h\"\nasm(\"+R\"(x));\n# 2 \"a\"\nf(\"f()\");\n{blank}int x;\n")
        });
        let code = |text: &str| chosen_code(text.as_bytes(), |file, _| file == b"a");
        assert_ne!(code(&before), code(&after));
        let layout = |text: &str| layout_of(text.as_bytes(), |file| file == b"a");
        assert_ne!(layout(&before), layout(&after));
    }

    #[test]
    fn files_system_headers_and_raw_strings_count() {
        assert!(!same("#pragma a\nb\n", "#pragma a b\n"));
        assert!(!same("s = R\"(\n)\";\n", "s = R\"( \n)\";\n"));
        assert!(!same("# 1 \"a\"\nint x;\n", "# 1 \"b\"\nint x;\n"));
        assert!(!same("# 1 \"a\"\nint x;\n", "# 1 \"a\" 3\nint x;\n"));
        assert!(!same("s = R\"(\n\n)\";\n", "s = R\"(\n)\";\n"));
        assert!(!same(
            "s = R\"x()\"\n# 1 \"a\"\n)x\";\n",
            "s = R\"x()\"\n# 2 \"a\"\n)x\";\n"
        ));
        assert!(!same(
            "f(\"R\",(0)), R\"q(\n\n)q\";\n",
            "f(\"R\",(0)), R\"q(\n)q\";\n"
        ));
    }
}
