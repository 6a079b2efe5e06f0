//! This file splits preprocessed text into tokens or into lines, and says where each came from. It is
//! the only code that follows line markers, or that knows where a literal ends.

use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memchr_iter;
use memchr::memmem::Finder;

use super::markers;
use crate::base::words::is_identifier_byte;

/// The longer tokens that must not be taken for their first sign, and those that start what this
/// file does not read: comments and digraphs.
const PAIRS: &[&[u8]] = &[
    b"::", b"->", b"<<", b"==", b"!=", b"<=", b">=", b"//", b"/*", b"<%", b"%>",
];
const MAX_DELIMITER_LENGTH: usize = 16;
const RAW_STRING_PREFIXES: &[&[u8]] = &[b"R", b"LR", b"uR", b"UR", b"u8R"];

static RAW_STRING_SIGN: LazyLock<Finder> = LazyLock::new(|| Finder::new("R\""));

/// A place in the user's files, as the line markers give it.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Position<'a> {
    /// The name as the marker spells it. It is empty before the first marker.
    pub file: &'a [u8],
    pub line: u64,
    pub is_system: bool,
}

impl<'a> Position<'a> {
    const START: Self = Self {
        file: b"",
        line: 1,
        is_system: false,
    };

    /// Goes to the place that `line` names, if that is a line marker. Returns whether it is one.
    fn follow_marker(&mut self, line: &'a [u8]) -> bool {
        let Some(number) = markers::line_number(line) else {
            return false;
        };
        self.line = number;
        // cudafe++ leaves the name out if it has not changed.
        if let Some(marker) = markers::at(line, 0) {
            (self.file, self.is_system) = (marker.name, marker.is_system);
        }
        true
    }

    fn pass_lines(&mut self, count: usize) {
        self.line = self.line.wrapping_add(count as u64);
    }
}

/// Yields each word, literal and sign, and skips line markers.
#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a [u8],
    offset: usize,
    /// Where the last token ends.
    pub position: Position<'a>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            offset: 0,
            position: Position::START,
        }
    }

    /// Where the last token ends in the text.
    pub fn offset(&self) -> usize {
        self.offset
    }

    fn skip_spaces_and_markers(&mut self) -> Option<()> {
        loop {
            let byte = *self.text.get(self.offset)?;
            if byte.is_ascii_whitespace() {
                self.position.pass_lines((byte == b'\n').into());
                self.offset += 1;
                continue;
            }
            if byte != b'#' || (self.offset > 0 && self.text[self.offset - 1] != b'\n') {
                return Some(());
            }
            let line = self.text[self.offset..].lines_with_terminator().next()?;
            if !self.position.follow_marker(line) {
                return Some(());
            }
            self.offset += line.len();
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.skip_spaces_and_markers()?;
        let rest = &self.text[self.offset..];
        let token = &rest[..token_length(rest)];
        self.offset += token.len();
        if is_string(token) {
            self.position.pass_lines(memchr_iter(b'\n', token).count());
        }
        Some(token)
    }
}

/// One physical line of the text.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// The line with its terminator.
    pub text: &'a [u8],
    pub holds: Holds,
    /// For a marker, this is the position that it gives to the next line.
    pub position: Position<'a>,
    pub ends_in_raw_string: bool,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Holds {
    Nothing,
    Marker,
    /// Tokens, or a directive such as `#pragma`.
    Code,
    /// The line starts inside a raw string, so it is data whatever it looks like.
    RawString,
}

/// This is many times quicker than [`Tokens`], because it reads the tokens of few lines.
pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut next = Position::START;
    let mut end = 0;
    let mut read_up_to = 0;
    text.lines_with_terminator().map(move |line| {
        let start = end;
        end += line.len();
        let holds = if start < read_up_to {
            Holds::RawString
        } else if next.follow_marker(line) {
            Holds::Marker
        } else if line.iter().all(|byte| b" \t\n".contains(byte)) {
            Holds::Nothing
        } else {
            Holds::Code
        };
        let position = next;
        if holds != Holds::Marker {
            next.pass_lines(1);
            // Only a raw string can go on after the end of its line.
            if may_open_raw_string(line) {
                read_up_to = read_up_to.max(start);
                while read_up_to < end {
                    read_up_to += token_length(&text[read_up_to..]);
                }
            }
        }
        Line {
            text: line,
            holds,
            position,
            ends_in_raw_string: end < read_up_to,
        }
    })
}

/// The lines that are neither blank nor markers.
pub fn code_lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    lines(text).filter(|line| matches!(line.holds, Holds::Code | Holds::RawString))
}

/// If this is false, no raw string starts in the text.
pub fn may_open_raw_string(text: &[u8]) -> bool {
    RAW_STRING_SIGN.find(text).is_some()
}

/// The length of the token that `text` starts with. A space counts as a token of its own.
fn token_length(text: &[u8]) -> usize {
    match text[0] {
        b'"' | b'\'' => literal_length(text),
        b'0'..=b'9' => number_length(text),
        byte if is_in_word(&byte) => word_length(text),
        _ if text.get(..2).is_some_and(|pair| PAIRS.contains(&pair)) => 2,
        _ => 1,
    }
}

/// Whether the token is a string literal, with or without a prefix.
pub fn is_string(token: &[u8]) -> bool {
    !token.starts_with(b"'") && token.iter().take(4).any(|&byte| byte == b'"')
}

pub fn is_word(token: &[u8]) -> bool {
    token.iter().all(is_in_word) && token.first().is_some_and(|first| !first.is_ascii_digit())
}

/// A name may hold `$`, and letters outside ASCII either as they are or as `\u` escapes.
fn is_in_word(byte: &u8) -> bool {
    is_identifier_byte(byte) || b"$\\".contains(byte) || !byte.is_ascii()
}

/// The length of a word, or of the raw string that it begins.
fn word_length(text: &[u8]) -> usize {
    let length = text.iter().take_while(|byte| is_in_word(byte)).count();
    let (word, rest) = text.split_at(length);
    let raw_string_length = || {
        let opened = rest.strip_prefix(b"\"")?;
        let mut start = opened.iter().take(MAX_DELIMITER_LENGTH + 1);
        let delimiter = &opened[..start.position(|&byte| byte == b'(')?];
        let closing = [b")", delimiter, b"\""].concat();
        // A raw string that is not closed takes the rest of the text.
        Some(
            rest.find(&closing)
                .map_or(rest.len(), |at| at + closing.len()),
        )
    };
    if RAW_STRING_PREFIXES.contains(&word) {
        length + raw_string_length().unwrap_or(0)
    } else {
        length
    }
}

/// A quote inside a number separates digits.
fn number_length(text: &[u8]) -> usize {
    let is_in_number = |byte: &&u8| is_identifier_byte(byte) || b".'".contains(byte);
    text.iter().take_while(is_in_number).count()
}

/// A literal that is not closed ends with its line, as it can in a `#pragma`.
fn literal_length(text: &[u8]) -> usize {
    let mut is_escaped = false;
    for (index, &byte) in text.iter().enumerate().skip(1) {
        if byte == b'\n' {
            return index;
        }
        if byte == text[0] && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Pieces of text that are likely to mislead a lexer when they meet.
    const NOISE: &str = r#"([ \na1R"'\\()=<é]|R"\(|\)"|\n# 7 "h" 3\n|\n# 20\n){0,30}"#;

    #[test]
    fn brackets_in_literals_are_no_tokens() {
        let text = b"# 1 \"a(.h\"\nf(1'0, '(', \"\\\"{\", R\"x()\"\n# 2 \"b\"\n)x\") == p->y";
        let mut tokens = Tokens::new(text);
        assert_eq!(
            bstr::join(" ", tokens.by_ref()).as_bstr(),
            "f ( 1'0 , '(' , \"\\\"{\" , R\"x()\"\n# 2 \"b\"\n)x\" ) == p -> y"
        );
        assert_eq!(
            (tokens.position.file, tokens.position.line),
            (&b"a(.h"[..], 3)
        );
    }

    #[test]
    fn a_constraint_of_inline_assembly_opens_no_raw_string() {
        let text = "asm(\"\" : \"+R\"(x));\n# 2 \"a\"\nf(\"f()\");\n".repeat(100_000);
        let markers = lines(text.as_bytes()).filter(|line| line.holds == Holds::Marker);
        assert_eq!(markers.count(), 100_000);
    }

    proptest! {
        #[test]
        fn only_spaces_are_lost(text in "[ \na1R\"'\\\\()=<é]{0,40}") {
            let solid = |text: &[u8]| text.replace(" ", "").replace("\n", "");
            let joined = bstr::concat(Tokens::new(text.as_bytes()));
            prop_assert_eq!(solid(&joined), solid(text.as_bytes()));
        }

        #[test]
        fn a_raw_string_ends_at_the_first_closing_with_its_delimiter(
            prefix in "(|L|u|U|u8)",
            delimiter in "[ab\"]{0,16}",
            inside in NOISE,
            after in NOISE,
        ) {
            let closing = format!("){delimiter}\"");
            let text = format!("{prefix}R\"{delimiter}({inside}{closing}{after}{closing}");
            let literal = &text[..text.find(&closing).unwrap() + closing.len()];
            prop_assert_eq!(Tokens::new(text.as_bytes()).next(), Some(literal.as_bytes()));
            let continued = lines(text.as_bytes()).skip(1).take(literal.matches('\n').count());
            for line in continued {
                prop_assert_eq!(line.holds, Holds::RawString);
            }
        }

        #[test]
        fn tokens_and_lines_agree_on_every_position(text in NOISE) {
            let text = text.as_bytes();
            let line_of_each_byte: Vec<Line> =
                lines(text).flat_map(|line| vec![line; line.text.len()]).collect();
            prop_assert_eq!(line_of_each_byte.len(), text.len());
            let mut tokens = Tokens::new(text);
            while let Some(token) = tokens.next() {
                let line = line_of_each_byte[tokens.offset - 1];
                prop_assert!(matches!(line.holds, Holds::Code | Holds::RawString));
                // Only a raw string that is never closed can end in a line break.
                prop_assert!(token.ends_with(b"\n") || tokens.position == line.position);
            }
        }
    }
}
