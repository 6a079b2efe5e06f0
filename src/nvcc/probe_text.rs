//! This file prepares preprocessed text for the probe: the run of cicc's front end whose output
//! identifies the device code. That output holds positions, which an edit of host code would move.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice, ByteVec};

use super::positions;
use crate::host::markers::{self, Marker};
use crate::os::file_name;

/// Some names in the IR hold the physical line of their declaration. After each stretch of the
/// project's own code the text is padded to a multiple of this, so an edit shifts nothing after it.
const BLOCK_LINES: usize = 2048;
/// A marker on every line slows the front end down more than in proportion. Past this many lines
/// in the project's files, they keep their positions.
const MAX_FLATTENED_LINES: usize = 40_000;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Positions<'a> {
    /// The front end sees the true positions, because they reach the real output.
    True,
    /// In the project's other files, every line is said to be line 1, and has no indentation.
    TrueOnlyIn(&'a BTreeSet<BString>),
}

/// Returns the text for the probe. It has the same code, from the same files.
///
/// Which files count as the project's decides only how often two fingerprints are equal, and never
/// whether that is right. A position that stays can only make them differ.
pub fn prepare(text: &[u8], positions: Positions) -> Vec<u8> {
    let project = project_files(text);
    let mut flattened = project.clone();
    match positions {
        Positions::True => flattened.clear(),
        Positions::TrueOnlyIn(exact) => flattened.retain(|name| !exact.contains(name.as_bstr())),
    }
    if count_lines(text, &flattened) > MAX_FLATTENED_LINES {
        // The rest is most likely a large library that came in through `-I`.
        let source = markers::all(text)
            .next()
            .map_or(&b""[..], |first| first.name);
        let directory = &source[..source.len() - file_name(source).len()];
        flattened.retain(|name| name.starts_with(directory));
        if count_lines(text, &flattened) > MAX_FLATTENED_LINES {
            flattened.clear();
        }
    }

    let mut output = Output::default();
    let mut current: Option<Marker> = None;
    for line in positions::lines(text) {
        let is_in = |files: &HashSet<&[u8]>, marker: &Option<Marker>| {
            marker
                .as_ref()
                .is_some_and(|marker| files.contains(marker.name))
        };
        if line.starts_in_raw_string {
            output.push(line.text);
        } else if let Some(marker) = markers::at(line.text, 0) {
            if is_in(&project, &current) && !project.contains(marker.name) {
                output.pad();
            }
            let flags = &line.text[marker.name_at.end..];
            if !flattened.contains(marker.name) {
                output.push(line.text);
            } else if flags.find_byteset("12").is_some() {
                // Only a marker that enters or leaves a file says more than the next line's will.
                output.push(&[b"# 1 \"", marker.name, flags].concat());
            }
            current = Some(marker);
        } else if let Some(marker) = current.as_ref().filter(|_| is_in(&flattened, &current)) {
            if !positions::is_blank_or_line_number(line.text) {
                let flags: &[u8] = if marker.is_system { b"\" 3\n" } else { b"\"\n" };
                output.push(&[b"# 1 \"", marker.name, flags].concat());
                output.push(line.text.trim_ascii_start());
            }
        } else {
            output.push(line.text);
        }
    }
    output.text
}

#[derive(Default)]
struct Output {
    text: Vec<u8>,
    lines: usize,
}

impl Output {
    fn push(&mut self, line: &[u8]) {
        self.text.push_str(line);
        self.lines += 1;
    }

    fn pad(&mut self) {
        while !self.lines.is_multiple_of(BLOCK_LINES) {
            self.push(b"\n");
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
    let lines = positions::code_lines(text);
    lines.filter(|line| files.contains(line.file)).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::nvcc::positions::{LineBreaks, without_line_numbers};

    const FLATTENED: Positions = Positions::TrueOnlyIn(&BTreeSet::new());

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
    fn a_raw_string_stays_as_it_is() {
        let raw = "R\"(\n\n  # 7 \"b\"\n  x)\";\n";
        let text = with_library(&format!("s = {raw}"));
        assert!(prepare(text.as_bytes(), FLATTENED).contains_str(raw));
    }

    proptest! {
        #[test]
        fn the_code_and_its_files_stay_the_same(
            lines in prop::collection::vec("|x;|#pragma a|# 5 \"a.cu\"( 3)?|# 1 \"b.h\" 1|# 9 \"s.h\" 1 3|# 4", 0..12),
        ) {
            let text = format!("# 1 \"a.cu\"\n{}\n", lines.join("\n"));
            let code = |text: &[u8]| without_line_numbers(text, LineBreaks::Kept);
            for positions in [FLATTENED, Positions::True] {
                prop_assert_eq!(code(&prepare(text.as_bytes(), positions)), code(text.as_bytes()));
            }
        }
    }
}
