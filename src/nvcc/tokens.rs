//! This file splits preprocessed C++ into tokens, as far as finding its brackets and names needs.

use bstr::ByteSlice;

use crate::base::words::is_identifier_byte;
use crate::host::markers;

/// The longer tokens that must not be taken for their first sign, and those that start what this
/// file does not read: comments and digraphs.
const PAIRS: &[&[u8]] = &[
    b"::", b"->", b"<<", b"==", b"!=", b"<=", b">=", b"//", b"/*", b"<%", b"%>",
];
const MAX_DELIMITER_LENGTH: usize = 16;
const RAW_STRING_PREFIXES: &[&[u8]] = &[b"R", b"LR", b"uR", b"UR", b"u8R"];

/// Yields each word, literal and sign, and skips line markers.
#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
    /// The file that the last token came from, as its marker names it.
    pub file: &'a [u8],
    /// The line of that file on which the last token ends.
    pub line: u64,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            at: 0,
            file: b"",
            line: 1,
        }
    }

    fn skip_spaces_and_markers(&mut self) -> Option<()> {
        loop {
            let byte = *self.text.get(self.at)?;
            if byte.is_ascii_whitespace() {
                self.line = self.line.saturating_add((byte == b'\n').into());
                self.at += 1;
                continue;
            }
            if byte != b'#' || (self.at > 0 && self.text[self.at - 1] != b'\n') {
                return Some(());
            }
            let line = self.text[self.at..].lines_with_terminator().next()?;
            let Some(number) = markers::line_number(line) else {
                return Some(());
            };
            self.line = number;
            self.file = markers::at(line, 0).map_or(self.file, |marker| marker.name);
            self.at += line.len();
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.skip_spaces_and_markers()?;
        let rest = &self.text[self.at..];
        let length = match rest[0] {
            b'"' | b'\'' => literal_length(rest),
            b'0'..=b'9' => number_length(rest),
            byte if is_in_word(&byte) => word_length(rest),
            _ if rest.get(..2).is_some_and(|pair| PAIRS.contains(&pair)) => 2,
            _ => 1,
        };
        let token = &rest[..length];
        self.at += length;
        if is_string(token) {
            let breaks = token.find_iter("\n").count();
            self.line = self.line.saturating_add(breaks as u64);
        }
        Some(token)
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
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == text[0] || byte == b'\n' {
            break;
        }
    }
    at.min(text.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn brackets_in_literals_are_no_tokens() {
        let text = b"# 1 \"a(.h\"\nf(1'0, '(', \"\\\"{\", R\"x()\"\n# 2 \"b\"\n)x\") == p->y";
        let mut tokens = Tokens::new(text);
        assert_eq!(
            bstr::join(" ", tokens.by_ref()).as_bstr(),
            "f ( 1'0 , '(' , \"\\\"{\" , R\"x()\"\n# 2 \"b\"\n)x\" ) == p -> y"
        );
        assert_eq!((tokens.file, tokens.line), (&b"a(.h"[..], 3));
    }

    proptest! {
        #[test]
        fn only_spaces_are_lost(text in "[ \na1R\"'\\\\()=<é]{0,40}") {
            let solid = |text: &[u8]| text.replace(" ", "").replace("\n", "");
            let joined = bstr::concat(Tokens::new(text.as_bytes()));
            prop_assert_eq!(solid(&joined), solid(text.as_bytes()));
        }
    }
}
