//! Finds every name that a file might ask the preprocessor to look for.
//!
//! Conditions are not evaluated and comments are not removed: too many names cost a few checks, one too few could
//! give a stale result.

use bstr::{BString, ByteSlice};

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Lookup {
    pub name: BString,
    pub is_quoted: bool,
    /// `#include_next` goes on past the first match.
    pub is_next: bool,
    /// From `__has_include`: the file need not be read to matter.
    pub is_test: bool,
    /// In a macro, which any file may expand.
    pub is_in_macro: bool,
}

#[derive(Default, PartialEq, Debug)]
pub struct Directives {
    pub lookups: Vec<Lookup>,
    /// `#include MACRO`.
    pub has_computed_include: bool,
    /// `#pragma once`.
    pub is_read_once: bool,
    /// Something that looks for files in a way that cannot be followed.
    pub untraceable: Option<&'static str>,
}

impl Directives {
    pub fn scan(text: &[u8]) -> Self {
        let mut found = Self::default();
        let text = splice_lines(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
        found.is_read_once = text.contains_str("_Pragma") && text.contains_str("\"once\"");
        let mut start = 0;
        for line in text.split(|&byte| byte == b'\n' || byte == b'\r') {
            // A directive may follow the end of a comment.
            let comment_ends = line.find_iter("*/").map(|at| at + 2);
            for offset in [0].into_iter().chain(comment_ends) {
                let opening = line[offset..].trim_ascii_start();
                if let Some(rest) = opening
                    .strip_prefix(b"#")
                    .or_else(|| opening.strip_prefix(b"%:"))
                {
                    found.take_directive(logical_line(&text[start + line.len() - rest.len()..]));
                }
            }
            start += line.len() + 1;
        }
        found
    }

    fn take_directive(&mut self, line: &[u8]) {
        let (directive, rest) = identifier(skip_space(line));
        let rest = skip_space(rest);
        match directive {
            b"include" | b"include_next" | b"import" => match header_name(rest) {
                Some(lookup) => self.lookups.push(Lookup {
                    is_next: directive == b"include_next",
                    ..lookup
                }),
                None => self.has_computed_include = true,
            },
            b"embed" => self.untraceable = Some("#embed"),
            b"pragma" if rest.starts_with(b"GCC") && rest.contains_str("dependency") => {
                self.untraceable = Some("#pragma GCC dependency")
            }
            b"pragma" if rest.starts_with(b"once") => self.is_read_once = true,
            b"if" | b"elif" => self.take_tests(rest, None),
            b"define" => {
                let (name, after) = identifier(rest);
                let (parameters, body) = after
                    .strip_prefix(b"(")
                    .and_then(|list| list.split_once_str(")"))
                    .unwrap_or((b"", after));
                self.take_tests(body, Some((name, parameters)));
            }
            _ => {}
        }
    }

    /// Projects wrap `__has_include` in macros with names like it. Those count as the real thing; any other
    /// indirection is untraceable.
    fn take_tests(&mut self, mut rest: &[u8], defining: Option<(&[u8], &[u8])>) {
        let is_test =
            |name: &[u8]| name.contains_str("has_include") || name.contains_str("HAS_INCLUDE");
        if !is_test(rest) && !rest.contains_str("__has_embed") {
            return;
        }
        let defines_test = defining.is_some_and(|(name, _)| is_test(name));
        let is_parameter = |word: &[u8]| {
            word == b"__VA_ARGS__"
                || defining.is_some_and(|(_, list)| {
                    list.split_str(",").any(|name| name.trim_ascii() == word)
                })
        };
        let mut previous: &[u8] = b"";
        while let Some(start) = rest.iter().position(is_identifier_byte) {
            let (name, after) = identifier(&rest[start..]);
            let operand = skip_space(after).strip_prefix(b"(").map(skip_space);
            if name == b"__has_embed" && operand.is_some() {
                self.untraceable = Some("__has_embed");
            } else if is_test(name) {
                let is_traceable = match operand
                    .map(|operand| (header_name(operand), identifier(operand)))
                {
                    Some((Some(lookup), _)) => {
                        let is_literal = lookup.is_quoted
                            || !lookup
                                .name
                                .split(|byte| !is_identifier_byte(byte))
                                .any(|word| !word.is_empty() && is_parameter(word));
                        // A wrapper may hide which of the two kinds it is.
                        self.lookups.push(Lookup {
                            is_next: name != b"__has_include",
                            is_test: true,
                            is_in_macro: defining.is_some(),
                            ..lookup
                        });
                        is_literal
                    }
                    Some((None, (word, after))) => {
                        defines_test && is_parameter(word) && skip_space(after).starts_with(b")")
                    }
                    None => defining.is_none() || defines_test || previous == b"defined",
                };
                if !is_traceable {
                    self.untraceable = Some("__has_include of a macro");
                }
            }
            (previous, rest) = (name, after);
        }
    }
}

fn splice_lines(text: &[u8]) -> Vec<u8> {
    let mut pieces = text.split_str("\\");
    let mut spliced = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let after_blanks = piece.trim_start_with(|c| c == ' ' || c == '\t');
        match [&b"\r\n"[..], b"\n", b"\r"]
            .into_iter()
            .find_map(|end| after_blanks.strip_prefix(end))
        {
            Some(next_line) => spliced.extend_from_slice(next_line),
            None => spliced.extend([b"\\", piece].concat()),
        }
    }
    spliced
}

/// Up to the end of the line, or of the line on which a comment that it opens ends.
fn logical_line(text: &[u8]) -> &[u8] {
    let mut from = 0;
    loop {
        let end = text[from..]
            .find_byteset("\r\n")
            .map_or(text.len(), |at| from + at);
        let comment_end = text[from..end]
            .find("/*")
            .and_then(|open| Some(from + open + 4 + text[from + open + 2..].find("*/")?));
        match comment_end {
            Some(after) => from = after,
            None => return &text[..end],
        }
    }
}

fn skip_space(mut text: &[u8]) -> &[u8] {
    while let Some((_, after)) = text
        .trim_ascii_start()
        .strip_prefix(b"/*")
        .and_then(|comment| comment.split_once_str("*/"))
    {
        text = after;
    }
    text.trim_ascii_start()
}

fn is_identifier_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn identifier(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(
        text.iter()
            .take_while(|byte| is_identifier_byte(byte))
            .count(),
    )
}

fn header_name(text: &[u8]) -> Option<Lookup> {
    let (is_quoted, close) = match text.first()? {
        b'"' => (true, "\""),
        b'<' => (false, ">"),
        _ => return None,
    };
    let name = text[1..].split_once_str(close)?.0.into();
    Some(Lookup {
        name,
        is_quoted,
        is_next: false,
        is_test: false,
        is_in_macro: false,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(text: &str) -> Vec<BString> {
        Directives::scan(text.as_bytes())
            .lookups
            .into_iter()
            .map(|lookup| lookup.name)
            .collect()
    }

    #[test]
    fn includes_are_found_however_they_are_written() {
        let text = "\u{feff}#include<a>\r\n  # /* x */ inc\\\nlude \"b\"\r/* y\n*/ %:include_next <c>\n#if 1 /*\n*/ && __has_include ( <d> )\n";
        assert_eq!(names(text), ["a", "b", "c", "d"]);
    }

    #[test]
    fn wrappers_are_followed_and_other_indirection_is_not() {
        let wrapped = "#if defined(__has_include)\n#define MY_HAS_INCLUDE(x) __has_include(x)\n#if MY_HAS_INCLUDE(<a>)\n";
        assert_eq!(Directives::scan(wrapped.as_bytes()).untraceable, None);
        assert_eq!(names(wrapped), ["a"]);
        for text in [
            "#if __has_include(NAME)",
            "#define HAVE(x) __has_include(x)",
            "#define H __has_include",
            "#define A_HAS_INCLUDE(x) __has_include(<sys/x>)",
            "#embed \"x\"",
        ] {
            assert!(
                Directives::scan(text.as_bytes()).untraceable.is_some(),
                "{text}"
            );
        }
    }

    proptest! {
        #[test]
        fn nothing_before_a_directive_hides_it(noise in "(#|if|define|include|__has_include|[()<>\" \n*/]|\\\\\n){0,20}") {
            let text = format!("{noise}\n\n#include <needle>\n");
            prop_assert!(names(&text).contains(&"needle".into()));
        }
    }
}
