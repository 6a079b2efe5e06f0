//! This file prepares preprocessed text for the probe: the run of cicc's front end whose output
//! identifies the device code. That output holds positions, which an edit of host code would move.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice, ByteVec};

use super::edit::{DEVICE_ATTRIBUTE, KERNEL_ATTRIBUTE};
use crate::base::os::file_name;
use crate::cpp::lexer::{self, Holds};
use crate::cpp::markers::{self, Marker};
use crate::drivers::nvcc::parsed_headers::without_idle_markers;

/// Some names in the IR hold the physical line of their declaration. So the text is padded to a
/// multiple of this before a library's code, a kernel, and a file's first device function. An edit
/// then shifts nothing behind the next such place.
const BLOCK_LINES: usize = 2048;
/// The padding ends here, or a source of many small kernels would grow a hundredfold.
const MAX_PADDED_LINES: usize = 2048 * BLOCK_LINES;
/// A marker on every line slows the front end down more than in proportion. Past this many lines
/// in the project's files, they keep their positions.
const MAX_FLATTENED_LINES: usize = 40_000;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ShownLines<'a> {
    /// The front end sees the true positions, because they reach the real output.
    True,
    /// In the project's other files, every line is said to be line 1, and has no indentation.
    TrueOnlyIn(&'a BTreeSet<BString>),
}

/// Returns the text for the probe. It has the same code, from the same files.
///
/// Which files count as the project's decides only how often two fingerprints are equal, and never
/// whether that is right. A position that stays can only make them differ.
pub fn prepare(text: &[u8], positions: ShownLines) -> Vec<u8> {
    let project = project_files(text);
    let flattened = files_to_flatten(text, &project, positions);
    let mut output = PaddedText::default();
    let mut current: Option<Marker> = None;
    let mut has_seen_device_code = false;
    // With this, the probes of several sources can share their parsed headers.
    let text = without_idle_markers(text);
    for line in lexer::lines(&text) {
        if line.holds == Holds::RawString {
            output.push(line.text);
            continue;
        }
        let own_file = current.as_ref().filter(|file| project.contains(file.name));

        if let Some(marker) = markers::at(line.text, 0) {
            // Nothing but the source's name stands before the second line.
            if own_file.is_some() && !project.contains(marker.name) && output.lines > 1 {
                output.pad();
            }
            let flags = &line.text[marker.name_at.end..];
            let enters_or_leaves = flags.find_byteset("12").is_some();
            // The first marker tells the front end which file is the source.
            if !flattened.contains(marker.name) || current.is_none() {
                output.push(line.text);
            } else if enters_or_leaves {
                // Any other marker says no more than the next line's will.
                output.push(&[b"# 1 \"", marker.name, flags].concat());
            }
            has_seen_device_code &= !enters_or_leaves;
            current = Some(marker);
            continue;
        }

        let Some(file) = own_file else {
            output.push(line.text);
            continue;
        };
        let is_device_code = line.text.contains_str(DEVICE_ATTRIBUTE);
        let starts_block =
            line.text.contains_str(KERNEL_ATTRIBUTE) || (is_device_code && !has_seen_device_code);
        has_seen_device_code |= is_device_code;
        if starts_block {
            output.pad();
        }
        if !flattened.contains(file.name) {
            if starts_block {
                output.push_marker(line.position.line, file);
            }
            output.push(line.text);
        } else if line.holds == Holds::Code {
            output.push_marker(1, file);
            output.push(line.text.trim_ascii_start());
        }
    }
    output.text
}

fn files_to_flatten<'a>(
    text: &[u8],
    project: &HashSet<&'a [u8]>,
    positions: ShownLines,
) -> HashSet<&'a [u8]> {
    let mut flattened = project.clone();
    match positions {
        ShownLines::True => flattened.clear(),
        ShownLines::TrueOnlyIn(exact) => flattened.retain(|name| !exact.contains(name.as_bstr())),
    }
    if count_lines(text, &flattened) > MAX_FLATTENED_LINES {
        // The rest is most likely a large library that came in through `-I`.
        let source = markers::source_name(text);
        let directory = &source[..source.len() - file_name(source).len()];
        flattened.retain(|name| name.starts_with(directory));
        if count_lines(text, &flattened) > MAX_FLATTENED_LINES {
            flattened.clear();
        }
    }
    flattened
}

#[derive(Default)]
struct PaddedText {
    text: Vec<u8>,
    lines: usize,
}

impl PaddedText {
    fn push(&mut self, line: &[u8]) {
        self.text.push_str(line);
        self.lines += 1;
    }

    /// Says that the next line is line `number` of the file that `file` names.
    fn push_marker(&mut self, number: u64, file: &Marker) {
        let flags: &[u8] = if file.is_system { b"\" 3\n" } else { b"\"\n" };
        self.push(&[format!("# {number} \"").as_bytes(), file.name, flags].concat());
    }

    fn pad(&mut self) {
        if self.lines < MAX_PADDED_LINES {
            let missing = self.lines.next_multiple_of(BLOCK_LINES) - self.lines;
            self.text.push_str("\n".repeat(missing));
            self.lines += missing;
        }
    }
}

/// The names of the files that are neither the system's nor the toolkit's.
fn project_files(text: &[u8]) -> HashSet<&[u8]> {
    // nvcc has every pass include this header, which shows where the toolkit's headers are.
    let toolkit =
        markers::entered(text).find_map(|marker| marker.name.strip_suffix(b"/cuda_runtime.h"));
    let is_library = |marker: &Marker| {
        marker.is_system || toolkit.is_some_and(|toolkit| marker.name.starts_with(toolkit))
    };
    let own = markers::entered(text).filter(|marker| !is_library(marker));
    own.map(|marker| marker.name).collect()
}

fn count_lines(text: &[u8], files: &HashSet<&[u8]>) -> usize {
    let lines = lexer::code_lines(text);
    lines
        .filter(|line| files.contains(line.position.file))
        .count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cpp::positions::{self, LineBreaks, without_line_numbers};

    const FLATTENED: ShownLines = ShownLines::TrueOnlyIn(&BTreeSet::new());

    fn with_library(project_code: &str) -> String {
        format!("# 1 \"a.cu\"\n{project_code}# 1 \"/usr/s.h\" 1 3\n\n  int s;\n")
    }

    #[test]
    fn the_projects_lines_lose_their_positions_and_a_librarys_do_not() {
        let flatten = |code| prepare(with_library(code).as_bytes(), FLATTENED);
        assert_eq!(
            flatten("int x;\n"),
            flatten("\n\n# 30 \"a.cu\"\n    int x;\n")
        );
        let line_of_library = |text: Vec<u8>| text.lines().position(|line| line == b"  int s;");
        assert_eq!(line_of_library(flatten("int x;\n")), Some(BLOCK_LINES + 2));
        assert_eq!(
            line_of_library(flatten("int x;\nint y;\n")),
            Some(BLOCK_LINES + 2)
        );
    }

    #[test]
    fn host_code_shifts_neither_a_later_kernel_nor_the_device_code_of_a_later_file() {
        for later in [
            "((global)) last();\n",
            "# 1 \"b.h\" 1\n((device)) last();\n",
        ] {
            for positions in [FLATTENED, ShownLines::True] {
                let line_of_last = |host_code: &str| {
                    let text = format!("# 1 \"a.cu\"\n((device)) first();\n{host_code}{later}");
                    let prepared = prepare(text.as_bytes(), positions);
                    prepared.lines().position(|line| line.ends_with(b"last();"))
                };
                assert_eq!(line_of_last("").unwrap(), line_of_last("int x;\n").unwrap());
            }
        }
    }

    #[test]
    fn a_raw_string_stays_as_it_is() {
        let raw = "R\"(\n\n  # 7 \"b\"\n  x)\";\n";
        let text = with_library(&format!("s = {raw}"));
        assert!(prepare(text.as_bytes(), FLATTENED).contains_str(raw));
    }

    #[test]
    fn the_padding_of_many_kernels_has_a_limit() {
        let text = with_library(&"((global)) k();\n".repeat(50_000));
        let prepared = prepare(text.as_bytes(), ShownLines::True);
        assert_eq!(prepared.find_iter("k();").count(), 50_000);
        assert!(prepared.len() < MAX_PADDED_LINES + 2 * text.len());
    }

    proptest! {
        #[test]
        fn the_code_and_its_files_stay_the_same(
            lines in prop::collection::vec("|x;|\\(\\((global|device)\\)\\)|#pragma a|# 5 \"a.cu\"( 3)?|# 1 \"b.h\" 1|# 9 \"s.h\" 1 3|# 4", 0..12),
        ) {
            let text = format!("# 1 \"a.cu\"\n{}\n", lines.join("\n"));
            let code = |text: &[u8]| without_line_numbers(text, LineBreaks::Kept);
            for positions in [FLATTENED, ShownLines::True] {
                prop_assert_eq!(code(&prepare(text.as_bytes(), positions)), code(text.as_bytes()));
            }
            let numbered = |text: &[u8]| positions::chosen_code(text, |_, _| true);
            let with_true_positions = prepare(text.as_bytes(), ShownLines::True);
            prop_assert_eq!(numbered(&with_true_positions), numbered(text.as_bytes()));
        }
    }
}
