//! This file decides whether positions (line numbers, columns and file names) can reach a stage's
//! outputs. Where they cannot, a key may use the text without its line numbers, so that adding a
//! comment or a blank line is still a hit.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::{memchr_iter, memmem};

use super::plan::{Stage, Tool};
use crate::host::markers;

/// The front end starts some names with this, and goes on with a physical line and a column.
pub const NAME_WITH_POSITION: &str = "__cuda_local_var_";
/// The language sets this limit for the delimiter of a raw string.
const MAX_DELIMITER_LENGTH: usize = 16;

/// Whether the flags of a toolkit stage put positions, or the working directory, into its outputs.
pub fn flags_use_positions(stage: &Stage) -> bool {
    matches!(stage.tool, Tool::Cudafe | Tool::Cicc) && position_flags(stage).next().is_some()
}

/// The flags of a front end that can put positions into its outputs.
pub fn position_flags(stage: &Stage) -> impl Iterator<Item = &BString> {
    // Fragments also catch flags that a later toolkit adds. A false match only costs a miss.
    const FRAGMENTS: &[&str] = &[
        "line", "debug", "lto", "optix", "-src", "sanitiz", "tile", "prof", "remark", "cover",
    ];
    let asks_for_positions =
        |flag: &[u8]| flag == b"-g" || FRAGMENTS.iter().any(|fragment| flag.contains_str(fragment));
    let flags = stage.texts().filter(|text| text.starts_with(b"-"));
    flags.filter(move |flag| asks_for_positions(flag))
}

/// Whether a toolkit stage wrote positions after all: a line table, or the names that older front
/// ends make from a variable's position.
pub fn output_has_positions(output: &[u8]) -> bool {
    ["\t.loc\t", "\t.loc ", NAME_WITH_POSITION]
        .iter()
        .any(|sign| output.contains_str(sign))
}

/// Whether it matters where lines of code break.
#[derive(Clone, Copy, PartialEq)]
pub enum LineBreaks {
    Kept,
    /// Lines of code are joined. This suits a compiler that never warns about the layout of code
    /// that has line markers.
    Dropped,
}

/// The file that a line came from. Warnings depend on both fields.
#[derive(Clone, Copy, PartialEq)]
struct Origin<'a> {
    name: &'a [u8],
    is_system: bool,
}

/// Returns the text without its line numbers and blank lines, for use in a key. It still says which
/// file each line came from. Raw strings stay as they are, since every byte in one is data.
pub fn without_line_numbers(text: &[u8], breaks: LineBreaks) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut origin = None;
    let mut written_origin = None;
    for line in lines(text) {
        if line.may_hide_marker() {
            written_origin = None;
            origin = None;
        }
        if !line.starts_in_raw_string {
            if let Some(marker) = markers::at(line.text, 0) {
                origin = Some(Origin {
                    name: marker.name,
                    is_system: marker.is_system,
                });
                continue;
            }
            if is_blank_or_line_number(line.text) {
                continue;
            }
        }
        if origin != written_origin
            && let Some(origin) = origin
        {
            write_marker(&mut kept, origin);
            written_origin = Some(origin);
        }
        write_line(&mut kept, &line, breaks);
    }
    kept
}

/// Returns where the code of the chosen files stands: their markers, and which of their lines are
/// blank. Two texts with the same code and the same result give the same positions in those files.
pub fn layout_of(text: &[u8], is_chosen: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut layout = Vec::new();
    let mut is_in_chosen_file = false;
    for line in lines(text) {
        let marker = markers::at(line.text, 0).filter(|_| !line.starts_in_raw_string);
        if let Some(marker) = &marker {
            is_in_chosen_file = is_chosen(marker.name);
        }
        is_in_chosen_file |= line.may_hide_marker();
        if is_in_chosen_file && (marker.is_some() || is_blank_or_line_number(line.text)) {
            layout.push_str(line.text);
        } else if is_in_chosen_file {
            layout.push(b'.');
        }
    }
    layout
}

/// A line that is neither blank nor a marker, and the position that the markers give it.
pub struct Code<'a> {
    pub file: &'a [u8],
    pub number: u64,
    /// The line with its terminator.
    pub text: &'a [u8],
    /// The file and the number may be wrong, because a marker may have been taken for data.
    is_in_doubt: bool,
}

pub fn code_lines(text: &[u8]) -> impl Iterator<Item = Code<'_>> {
    let mut file: &[u8] = b"";
    let mut next_number = 1;
    let mut is_in_doubt = false;
    lines(text).filter_map(move |line| {
        is_in_doubt |= line.may_hide_marker();
        if !line.starts_in_raw_string
            && let Some(number) = markers::line_number(line.text)
        {
            if let Some(marker) = markers::at(line.text, 0) {
                file = marker.name;
                is_in_doubt = false;
            }
            next_number = number;
            return None;
        }
        let number = next_number;
        next_number = number.wrapping_add(1);
        let is_code = line.starts_in_raw_string || !is_blank_or_line_number(line.text);
        is_code.then_some(Code {
            file,
            number,
            text: line.text,
            is_in_doubt,
        })
    })
}

/// Returns the lines of code that may be among the chosen, each with its file and its number.
pub fn chosen_code(text: &[u8], is_chosen: impl Fn(&[u8], u64) -> bool) -> Vec<u8> {
    let mut code = Vec::new();
    let may_be_chosen = |line: &Code| line.is_in_doubt || is_chosen(line.file, line.number);
    for line in code_lines(text).filter(may_be_chosen) {
        code.push_str(line.file);
        code.push_str(line.number.to_le_bytes());
        code.push_str(line.text);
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

fn write_marker(kept: &mut Vec<u8>, origin: Origin) {
    kept.push_str("\n# 0 \"");
    kept.push_str(origin.name);
    kept.push_str(if origin.is_system { "\" 3\n" } else { "\"\n" });
}

fn write_line(kept: &mut Vec<u8>, line: &Line, breaks: LineBreaks) {
    if line.starts_in_raw_string {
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

/// Whether the line is blank, or a marker without a file name, such as `# 41`.
pub(super) fn is_blank_or_line_number(line: &[u8]) -> bool {
    match line.strip_prefix(b"# ") {
        Some(number) => number.trim_ascii_end().iter().all(u8::is_ascii_digit),
        None => line.iter().all(|byte| b" \t\n".contains(byte)),
    }
}

pub(super) struct Line<'a> {
    /// The line with its terminator.
    pub text: &'a [u8],
    pub starts_in_raw_string: bool,
    ends_in_raw_string: bool,
}

impl Line<'_> {
    /// Whether the line looks like a marker, in what looks like a raw string. It can be either:
    /// `asm("" : "+R"(x))` opens no raw string. The lines after it may then be from any file.
    pub fn may_hide_marker(&self) -> bool {
        self.starts_in_raw_string && markers::line_number(self.text).is_some()
    }
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut raw_strings = possible_raw_strings(text).peekable();
    let mut raw_until = 0;
    let mut offset = 0;
    text.lines_with_terminator().map(move |line| {
        let starts_in_raw_string = offset < raw_until;
        offset += line.len();
        while let Some(raw_string) = raw_strings.next_if(|range| range.start < offset) {
            raw_until = raw_until.max(raw_string.end);
        }
        Line {
            text: line,
            starts_in_raw_string,
            ends_in_raw_string: offset < raw_until,
        }
    })
}

/// Finds every stretch that might be a raw string, from its `R"` to its closing parenthesis.
/// Finding too many keeps more of the text in a key, but see [`Line::may_hide_marker`].
fn possible_raw_strings(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const OPENING: &str = "R\"";
    // A search from each opening would read the rest of the text for each one that is not closed.
    let closings = LazyCell::new(|| possible_closings(text));
    memmem::find_iter(text, OPENING).filter_map(move |start| {
        let rest = &text[start + OPENING.len()..];
        let delimiter_length = rest
            .iter()
            .take(MAX_DELIMITER_LENGTH + 1)
            .position(|&byte| byte == b'(')?;
        let delimiter = &rest[..delimiter_length];
        let is_forbidden = |byte: &u8| byte.is_ascii_whitespace() || b")\\".contains(byte);
        if delimiter.iter().any(is_forbidden) {
            return None;
        }
        let parentheses = closings.get(delimiter)?;
        let closing = parentheses.get(parentheses.partition_point(|&at| at < start))?;
        Some(start..closing + 1)
    })
}

/// For each delimiter, the places where `)delimiter"` begins, in order.
fn possible_closings(text: &[u8]) -> HashMap<&[u8], Vec<usize>> {
    let mut closings: HashMap<_, Vec<_>> = HashMap::new();
    for quote in memchr_iter(b'"', text) {
        let earliest = quote.saturating_sub(MAX_DELIMITER_LENGTH + 1);
        if let Some(offset) = text[earliest..quote].rfind_byte(b')') {
            let parenthesis = earliest + offset;
            let delimiter = &text[parenthesis + 1..quote];
            closings.entry(delimiter).or_default().push(parenthesis);
        }
    }
    closings
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
    fn code_behind_a_marker_that_may_be_hidden_counts_for_every_file() {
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

    #[test]
    fn many_openings_may_share_one_closing_or_have_none() {
        let count = 100_000;
        let openings = |number| format!("asm(\"\" : \"+R\"(x)); f(\"R\"{number}(y));\n");
        let text = (0..count).map(openings).collect::<String>() + "f(\"()\");";
        let ends: Vec<_> = possible_raw_strings(text.as_bytes())
            .map(|found| found.end)
            .collect();
        assert!(ends == vec![text.len() - "\");".len(); count]);
    }

    proptest! {
        #[test]
        fn a_raw_string_ends_at_the_first_closing_with_its_delimiter(
            delimiter in "[ab\"]{0,16}",
            noise in prop::array::uniform3("[ab()\"\n]{0,12}"),
        ) {
            let [before, inside, after] = noise;
            let closing = format!("){delimiter}\"");
            let rest = format!("R\"{delimiter}({inside}{closing}{after}{closing}");
            let expected = before.len()..before.len() + rest.find(&closing).unwrap() + 1;
            let found: Vec<_> = possible_raw_strings((before + &rest).as_bytes()).collect();
            prop_assert_eq!(found, [expected]);
        }
    }
}
