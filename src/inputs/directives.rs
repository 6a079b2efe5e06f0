//! This file finds every name that a source or header might ask the preprocessor to look for. A
//! record needs them to notice when a new file would be found in place of the one that it read.
//!
//! The scan evaluates no `#if` and removes no comment. A name too many costs a few checks, but a
//! name too few could give a stale result.
//!
//! So what looks like a comment is read both as a comment and as code, and one stretch of text can be
//! part of many directives. A [`Budget`] keeps the time linear.

use std::collections::HashSet;
use std::iter;

use bstr::{BString, ByteSlice, ByteVec};

use crate::base::words::is_identifier_byte;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The directives that can make the preprocessor look for a file, apart from [`TESTING`].
const SEARCHING: &[&[u8]] = &[b"include", b"include_next", b"import", b"embed", b"pragma"];
/// The directives in which `__has_include` can stand.
const TESTING: &[&[u8]] = &[b"if", b"elif", b"define"];

/// One search for a header.
#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct Lookup {
    pub name: BString,
    /// The name is written as `"name"`, and not as `<name>`.
    pub is_quoted: bool,
    /// The search may go on past the first match, as it does for `#include_next`.
    pub is_next: bool,
    /// The search comes from `__has_include`, so the file matters even if it is never read.
    pub is_test: bool,
    /// The search is in a macro's body, so it can start from any file that expands the macro.
    pub is_in_macro: bool,
}

impl Lookup {
    /// The lookup of a plain `#include`.
    pub fn plain(name: &[u8], is_quoted: bool) -> Self {
        Self {
            name: name.into(),
            is_quoted,
            ..Self::default()
        }
    }
}

/// What the scan found in one file.
#[derive(Default, PartialEq, Debug)]
pub struct Directives {
    pub lookups: Vec<Lookup>,
    /// The file has an `#include MACRO`.
    pub has_computed_include: bool,
    /// The file has a `#pragma once`.
    pub is_read_once: bool,
    /// The construct, if any, that looks for files in a way that the scan cannot follow. The other
    /// fields may then be incomplete.
    pub untraceable: Option<&'static str>,
}

/// The macro that a `#define` is defining.
struct Macro<'a> {
    name: &'a [u8],
    /// The text between the parentheses, which is empty if there are none.
    parameters: &'a [u8],
}

/// The number of bytes that the scan may still read. An ordinary file needs less than its length.
struct Budget(usize);

impl Budget {
    fn for_text(text: &[u8]) -> Self {
        Self(4 * text.len() + (4 << 20))
    }

    /// Returns `None` if too little is left.
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.checked_sub(bytes)?;
        Some(())
    }
}

impl Directives {
    pub fn scan(text: &[u8]) -> Self {
        let text = join_continued_lines(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
        let mut found = Self {
            is_read_once: text.contains_str("_Pragma") && text.contains_str("\"once\""),
            ..Self::default()
        };
        if text.contains_str("_Pragma") && names_dependency(&text) {
            found.untraceable = Some("#pragma GCC dependency");
        }
        if found.add_directives(&text).is_none() {
            found.untraceable = Some("directives that take too long to scan");
        }
        found
    }

    /// Returns `None` if the budget runs out.
    fn add_directives(&mut self, text: &[u8]) -> Option<()> {
        let mut budget = Budget::for_text(text);
        let has_tests = mentions_test(text);
        let may_matter = |directive: &[u8]| {
            let (name, rest) = split_identifier(directive.trim_ascii_start());
            let is_behind_comment = name.is_empty() && rest.starts_with(b"/*");
            is_behind_comment || SEARCHING.contains(&name) || (has_tests && TESTING.contains(&name))
        };
        let mut line_start = 0;
        for line in text.split(|&byte| byte == b'\n' || byte == b'\r') {
            let line_end = line_start + line.len();
            // A directive starts a line, but a comment may stand before it.
            let comment_ends = line.find_iter("*/").map(|at| at + "*/".len());
            for offset in iter::once(0).chain(comment_ends) {
                if let Some(rest_of_line) = after_hash(&line[offset..])
                    && may_matter(rest_of_line)
                {
                    let directive_start = line_end - rest_of_line.len();
                    let directive = logical_line(&text[directive_start..], &mut budget)?;
                    self.add_directive(directive, &mut budget)?;
                }
            }
            line_start = line_end + 1;
        }
        Some(())
    }

    /// `line` is a directive without its `#`.
    fn add_directive(&mut self, line: &[u8], budget: &mut Budget) -> Option<()> {
        let (directive, rest) = split_identifier(skip_space(line));
        let rest = skip_space(rest);
        match directive {
            b"include" | b"include_next" | b"import" => match header_name(rest) {
                Some(lookup) => self.lookups.push(Lookup {
                    is_next: directive == b"include_next",
                    ..lookup
                }),
                // A comment such as "#include's protect themselves" names no macro.
                None => self.has_computed_include |= !rest.starts_with(b"'"),
            },
            b"embed" => self.untraceable = Some("#embed"),
            b"pragma" if is_compilers_own(rest) && rest.contains_str("dependency") => {
                self.untraceable = Some("#pragma GCC dependency");
            }
            b"pragma" if rest.starts_with(b"once") => self.is_read_once = true,
            b"if" | b"elif" => self.add_include_tests(rest, None, budget)?,
            b"define" => {
                let (defined, body) = Macro::parse(rest);
                self.add_include_tests(body, Some(&defined), budget)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Finds the uses of `__has_include` in a condition, or in the body of the macro `inside`.
    fn add_include_tests(
        &mut self,
        text: &[u8],
        inside: Option<&Macro>,
        budget: &mut Budget,
    ) -> Option<()> {
        if !mentions_test(text) {
            return Some(());
        }
        let mut rest = text;
        let mut previous_name: &[u8] = b"";
        while let Some(start) = rest.iter().position(is_identifier_byte) {
            let (name, after) = split_identifier(&rest[start..]);
            if mentions_test(name) {
                // The operand can reach to the end of the text, and is compared with each parameter.
                budget.spend(after.len() + inside.map_or(0, |defined| defined.parameters.len()))?;
                let operand = skip_space(after).strip_prefix(b"(").map(skip_space);
                self.add_test(previous_name, name, operand, inside);
            }
            previous_name = name;
            rest = after;
        }
        Some(())
    }

    fn add_test(
        &mut self,
        previous_name: &[u8],
        name: &[u8],
        operand: Option<&[u8]>,
        inside: Option<&Macro>,
    ) {
        if name == b"__has_embed" && operand.is_some() {
            self.untraceable = Some("__has_embed");
        } else if mentions_has_include(name) {
            if let Some(lookup) = operand.and_then(header_name) {
                self.lookups.push(Lookup {
                    // A wrapper may stand for `__has_include_next`.
                    is_next: name != b"__has_include",
                    is_test: true,
                    is_in_macro: inside.is_some(),
                    ..lookup
                });
            }
            if !is_traceable_test(previous_name, operand, inside) {
                self.untraceable = Some("__has_include of a macro");
            }
        }
    }
}

impl<'a> Macro<'a> {
    /// Splits what follows `#define` into the macro and its body.
    fn parse(definition: &'a [u8]) -> (Self, &'a [u8]) {
        let (name, after_name) = split_identifier(definition);
        let (parameters, body) = after_name
            .strip_prefix(b"(")
            .and_then(|list| list.split_once_str(")"))
            .unwrap_or((b"", after_name));
        (Self { name, parameters }, body)
    }
}

fn mentions_test(text: &[u8]) -> bool {
    mentions_has_include(text) || text.contains_str("__has_embed")
}

/// Projects wrap `__has_include` in macros with similar names. The scan treats each use of such a
/// wrapper as a use of the real thing.
fn mentions_has_include(text: &[u8]) -> bool {
    text.contains_str("has_include") || text.contains_str("HAS_INCLUDE")
}

/// Whether the scan sees every name that one mention of `__has_include` can look for. `operand` is
/// the text after its opening parenthesis, if it has one.
fn is_traceable_test(previous_name: &[u8], operand: Option<&[u8]>, inside: Option<&Macro>) -> bool {
    let is_in_wrapper = inside.is_some_and(|defined| mentions_has_include(defined.name));
    let declared = inside
        .iter()
        .flat_map(|defined| defined.parameters.split_str(","));
    let parameters: HashSet<&[u8]> = declared.map(<[u8]>::trim_ascii).collect();
    let is_parameter = |word: &[u8]| word == b"__VA_ARGS__" || parameters.contains(word);

    let Some(operand) = operand else {
        // A bare mention is harmless, unless a macro gives it a name that the scan would overlook.
        return inside.is_none() || is_in_wrapper || previous_name == b"defined";
    };
    if let Some(lookup) = header_name(operand) {
        // A macro's parameters are substituted inside `<...>`, but not inside quotes.
        let mut words = lookup.name.split(|byte| !is_identifier_byte(byte));
        return lookup.is_quoted || !words.any(|word| !word.is_empty() && is_parameter(word));
    }
    // A wrapper may pass its parameter on unchanged, because the scan sees the wrapper's uses.
    let (word, after) = split_identifier(operand);
    is_in_wrapper && is_parameter(word) && skip_space(after).starts_with(b")")
}

/// Returns what follows a leading `#`, or its digraph `%:`.
fn after_hash(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    line.strip_prefix(b"#").or_else(|| line.strip_prefix(b"%:"))
}

/// Joins each line that ends in a backslash to the next. Compilers allow blanks after the
/// backslash.
fn join_continued_lines(text: &[u8]) -> Vec<u8> {
    let mut pieces = text.split_str("\\");
    let mut joined = pieces.next().unwrap_or_default().to_vec();
    for after_backslash in pieces {
        let after_blanks = after_backslash.trim_start_with(|blank| blank == ' ' || blank == '\t');
        let next_line = ["\r\n", "\n", "\r"]
            .iter()
            .find_map(|line_break| after_blanks.strip_prefix(line_break.as_bytes()));
        match next_line {
            Some(next_line) => joined.push_str(next_line),
            None => {
                joined.push(b'\\');
                joined.push_str(after_backslash);
            }
        }
    }
    joined
}

/// Returns the text up to the first line break that is not inside a `/* */` comment. `None` if the
/// budget runs out.
fn logical_line<'a>(text: &'a [u8], budget: &mut Budget) -> Option<&'a [u8]> {
    let line_end = |from: usize| {
        text[from..]
            .find_byteset("\r\n")
            .map_or(text.len(), |at| from + at)
    };
    let mut from = 0;
    let mut end = line_end(from);
    while let Some(opening) = text[from..end].find("/*") {
        let comment_start = from + opening + "/*".len();
        let Some(comment_length) = text[comment_start..].find("*/") else {
            budget.spend(text.len())?;
            return Some(&text[..end]);
        };
        from = comment_start + comment_length + "*/".len();
        if from > end {
            end = line_end(from);
        }
    }
    budget.spend(end)?;
    Some(&text[..end])
}

/// Skips leading white space and `/* */` comments.
fn skip_space(text: &[u8]) -> &[u8] {
    let mut rest = text.trim_ascii_start();
    while let Some(comment) = rest.strip_prefix(b"/*")
        && let Some((_, after)) = comment.split_once_str("*/")
    {
        rest = after.trim_ascii_start();
    }
    rest
}

/// Splits off the identifier that the text starts with, which may be empty.
fn split_identifier(text: &[u8]) -> (&[u8], &[u8]) {
    let length = text
        .iter()
        .take_while(|byte| is_identifier_byte(byte))
        .count();
    text.split_at(length)
}

/// Reads a leading `"name"` or `<name>` as the lookup of a plain `#include`.
fn header_name(text: &[u8]) -> Option<Lookup> {
    let (opening, rest) = text.split_first()?;
    let closing = match opening {
        b'"' => "\"",
        b'<' => ">",
        _ => return None,
    };
    let (name, _) = rest.split_once_str(closing)?;
    Some(Lookup::plain(name, *opening == b'"'))
}

fn is_compilers_own(pragma: &[u8]) -> bool {
    pragma.starts_with(b"GCC") || pragma.starts_with(b"clang")
}

/// Whether the text holds the words of the pragma that compares the times of two files.
fn names_dependency(text: &[u8]) -> bool {
    text.find_iter("dependency").any(|at| {
        let before = text[..at].trim_ascii_end();
        let next = text[at + "dependency".len()..].trim_ascii_start().first();
        (before.ends_with(b"GCC") || before.ends_with(b"clang"))
            && next.is_some_and(|byte| b"\"<\\".contains(byte))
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
        let text = concat!(
            "\u{feff}#include<a>\r\n",
            "  # /* x */ inc\\\nlude \"b\"\r",
            "/* y\n*/ %:include_next <c>\n",
            "#if 1 /*\n*/ && __has_include ( <d> )\n",
        );
        assert_eq!(names(text), ["a", "b", "c", "d"]);
    }

    #[test]
    fn wrappers_are_followed_and_other_indirection_is_not() {
        let wrapped = concat!(
            "#if defined(__has_include)\n",
            "#define MY_HAS_INCLUDE(x) __has_include(x)\n",
            "#if MY_HAS_INCLUDE(<a>)\n",
        );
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

    #[test]
    fn long_macros_and_lines_are_scanned_to_their_end() {
        let repeated = |part: &str| part.repeat(50_000);
        for long in [
            format!(
                "#define A(x) \\\n{}",
                repeated("/* row */ #x /* a */ ## x, \\\n")
            ),
            format!(
                "#if {} __has_include(<first>)",
                repeated("/* term */ 1 && ")
            ),
            format!("#if __has_include(<first>) {}", repeated("a/*")),
            format!(
                "#define A({}z) __has_include(<{}>)",
                repeated("p,"),
                repeated("w/")
            ),
            repeated("#define GLOB \"directory/*\"\n"),
        ] {
            let found = Directives::scan(format!("{long}\n#include <last>\n").as_bytes());
            assert_eq!(found.untraceable, None);
            assert_eq!(found.lookups.last().unwrap().name, "last");
        }
    }

    #[test]
    fn the_scan_gives_up_on_directives_that_overlap_too_much() {
        for (start, part) in [
            ("", "/**/#include <"),
            ("", "#include <a> // b/*\n"),
            ("", "*/ # /*\n"),
            ("#if ", "__has_include(<"),
            ("#if ", "__has_include/*"),
        ] {
            let text = format!("{start}{}>", part.repeat(100_000));
            let why = Directives::scan(text.as_bytes()).untraceable;
            assert_eq!(why, Some("directives that take too long to scan"), "{part}");
        }
    }

    proptest! {
        #[test]
        fn nothing_before_a_directive_hides_it(
            noise in "(#|if|define|include|__has_include|[()<>\" \n*/]|\\\\\n){0,20}",
        ) {
            let text = format!("{noise}\n\n#include <needle>\n");
            prop_assert!(names(&text).contains(&"needle".into()));
        }

        #[test]
        fn comments_between_the_words_of_a_directive_change_nothing(
            gaps in prop::array::uniform6("( |/\\*[ a#\n]{0,3}\\*/){0,3}"),
        ) {
            let [a, b, c, d, e, f] = gaps;
            let text = format!("{a}#{b}include{c}<x>\n#{d}if {e}__has_include{f}(<y>)\n");
            prop_assert_eq!(names(&text), ["x", "y"]);
        }
    }
}
