//! This file reads and rewrites the line markers in preprocessed text.
//!
//! A marker such as `# 12 "file.h" 1 3` says where the next line came from. Among the flags after
//! the name, 1 means that the file is entered here, and 3 that it is a system header.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::ops::Range;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::memmem;

#[derive(PartialEq, Debug)]
pub struct Marker<'a> {
    /// Where the name stands in the text, without its quotes.
    pub name_at: Range<usize>,
    /// The file's name as it is written, with escapes.
    pub name: &'a [u8],
    /// Whether an `#include` of the file begins here.
    pub enters: bool,
    pub is_system: bool,
}

/// Parses the line that begins at `start`. Returns `None` unless it is a marker with a file name.
pub fn at(text: &[u8], start: usize) -> Option<Marker<'_>> {
    let rest = text.get(start..)?;
    let line_length = rest.find_byte(b'\n').unwrap_or(rest.len());
    let line = &rest[..line_length];
    let numbered = after_hash(line)?;
    let digit_count = numbered.iter().position(|byte| !byte.is_ascii_digit())?;
    if digit_count == 0 {
        return None;
    }
    let after_quote = numbered[digit_count..].strip_prefix(b" \"")?;
    let (name, flags) = after_quote.rsplit_once_str("\"")?;
    if !flags.iter().all(|byte| b" 1234".contains(byte)) {
        return None;
    }
    let name_start = start + line_length - after_quote.len();
    Some(Marker {
        name_at: name_start..name_start + name.len(),
        name,
        enters: flags.contains(&b'1'),
        is_system: flags.contains(&b'3'),
    })
}

fn after_hash(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"# ").or(line.strip_prefix(b"#line "))
}

/// The number that a line gives to the next, if it is a marker with or without a file name.
pub(super) fn line_number(line: &[u8]) -> Option<u64> {
    let digits = after_hash(line)?.split(u8::is_ascii_whitespace).next()?;
    digits.to_str().ok()?.parse().ok()
}

/// Returns every marker in the text, in order. A line of a raw string can pass for one, which is
/// the safe mistake where the markers say which files were read.
pub fn all(text: &[u8]) -> impl Iterator<Item = Marker<'_>> {
    let later_starts = memmem::find_iter(text, "\n#").map(|newline| newline + 1);
    iter::once(0)
        .chain(later_starts)
        .filter_map(|start| at(text, start))
}

/// Returns each name that a marker gives, as it is written.
pub fn names(text: &[u8]) -> HashSet<&[u8]> {
    all(text).map(|marker| marker.name).collect()
}

/// Returns the name of the source as it is written. It is empty if the text has no marker.
pub fn source_name(text: &[u8]) -> &[u8] {
    all(text).next().map_or(b"", |marker| marker.name)
}

/// Returns the marker of the source, and then one for each time that a file was included.
pub fn entered(text: &[u8]) -> impl Iterator<Item = Marker<'_>> {
    let mut markers = all(text);
    let source = markers.next();
    let included = markers.filter(|marker| marker.enters);
    source
        .into_iter()
        .chain(included)
        .filter(|marker| !is_built_in(marker.name))
}

/// Returns the unescaped name of every file that a position in the text can refer to.
pub fn named_files(text: &[u8]) -> HashSet<BString> {
    names(text)
        .into_iter()
        .filter(|name| !is_built_in(name) && !is_working_directory(name))
        .map(unescape)
        .collect()
}

/// Recognises `<built-in>` and `<command-line>` by their shape, since gcc translates the words.
fn is_built_in(name: &[u8]) -> bool {
    name.starts_with(b"<") && name.ends_with(b">") && !name.contains(&b'/')
}

/// With debug information, gcc writes a marker for the working directory, and ends it in `//`.
fn is_working_directory(name: &[u8]) -> bool {
    name.ends_with(b"//")
}

/// Decodes the C escapes in a quoted file name.
pub fn unescape(name: &[u8]) -> BString {
    let mut plain = BString::default();
    let mut rest = name;
    while let Some((byte, after)) = decode_first_byte(rest) {
        plain.push(byte);
        rest = after;
    }
    plain
}

/// Returns the byte that the start of `text` stands for, and the text after it.
fn decode_first_byte(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', rest @ ..] => {
            let octal_digits = text[1..4].iter().map(|digit| digit - b'0');
            Some((octal_digits.fold(0, |value, digit| value * 8 + digit), rest))
        }
        [b'\\', b'n', rest @ ..] => Some((b'\n', rest)),
        [b'\\', b't', rest @ ..] => Some((b'\t', rest)),
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => Some((*byte, rest)),
        [] => None,
    }
}

/// Returns the text with each marker's name replaced. `new_name` is asked once for each name.
pub fn rename(text: &[u8], mut new_name: impl FnMut(&[u8]) -> BString) -> Vec<u8> {
    let mut renamed = Vec::with_capacity(text.len());
    let mut copied_up_to = 0;
    let mut new_names = HashMap::new();
    for marker in all(text) {
        let name = new_names
            .entry(marker.name)
            .or_insert_with(|| new_name(marker.name));
        renamed.push_str(&text[copied_up_to..marker.name_at.start]);
        renamed.push_str(name);
        copied_up_to = marker.name_at.end;
    }
    renamed.push_str(&text[copied_up_to..]);
    renamed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_entered_files_are_listed() {
        let text = br#"# 0 "a.cu"
# 1 "<built-in>" 1
# 1 "s.h" 1 3 4
# 5 "fake.y"
#pragma x
# 2 "a.cu" 2
"#;
        let files: Vec<_> = entered(text)
            .map(|marker| (marker.name.to_str().unwrap(), marker.is_system))
            .collect();
        assert_eq!(files, [("a.cu", false), ("s.h", true)]);
    }

    proptest! {
        #[test]
        fn any_name_survives_escaping(name: Vec<u8>) {
            let escaped: String = name.iter().map(|&byte| match byte {
                b'"' | b'\\' => format!("\\{}", byte as char),
                b' '..=b'~' => (byte as char).into(),
                _ => format!("\\{byte:03o}"),
            }).collect();
            let line = format!("int x;\n# 7 \"{escaped}\" 1\n");
            let names: Vec<_> = all(line.as_bytes()).map(|marker| unescape(marker.name)).collect();
            prop_assert_eq!(names, [name]);
        }

        #[test]
        fn renaming_to_the_same_changes_nothing(text in "([#\" 1\\\\\na]|# 1 \"|\"\n){0,30}") {
            prop_assert_eq!(rename(text.as_bytes(), |name| name.into()), text.as_bytes());
        }
    }
}
