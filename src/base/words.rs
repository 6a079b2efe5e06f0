//! This file splits text into words, as the shell does and as compilers do for option files. It
//! also looks for many words at once.

use std::collections::{BTreeSet, HashSet};

use aho_corasick::AhoCorasick;
use bstr::{BString, ByteSlice};

use super::os::file_name;

/// Outside quotes, each of these makes the shell expand, redirect or end a command.
const SHELL_SYNTAX: &[u8] = b"$`;&|<>()*?[{\n\0";

/// Returns the words that `sh` makes of a line of plain text and quotes. Returns `None` if the
/// shell would do anything more than split it.
pub fn of_shell_line(line: &[u8]) -> Option<Vec<BString>> {
    let mut words = Vec::new();
    // This is `None` between words. An empty word, written as `""`, is `Some`.
    let mut word: Option<BString> = None;
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' | b'\t' => words.extend(word.take()),
            b'\\' => word.get_or_insert_default().push(bytes.next()?),
            b'\'' => read_single_quoted(&mut bytes, word.get_or_insert_default())?,
            b'"' => read_double_quoted(&mut bytes, word.get_or_insert_default())?,
            // At the start of a word, these begin a comment and a home directory.
            b'#' | b'~' if word.is_none() => return None,
            _ if SHELL_SYNTAX.contains(&byte) => return None,
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    Some(words)
}

/// Adds to `word` up to the closing `'`. Returns `None` if there is none.
fn read_single_quoted(bytes: &mut impl Iterator<Item = u8>, word: &mut BString) -> Option<()> {
    loop {
        match bytes.next()? {
            b'\'' => return Some(()),
            b'\0' => return None,
            byte => word.push(byte),
        }
    }
}

/// Adds to `word` up to the closing `"`. Returns `None` if there is none, or at an expansion.
fn read_double_quoted(bytes: &mut impl Iterator<Item = u8>, word: &mut BString) -> Option<()> {
    loop {
        match bytes.next()? {
            b'"' => return Some(()),
            b'\0' | b'$' | b'`' => return None,
            b'\\' => match bytes.next()? {
                escaped @ (b'$' | b'`' | b'"' | b'\\') => word.push(escaped),
                b'\0' | b'\n' => return None,
                other => word.extend([b'\\', other]),
            },
            byte => word.push(byte),
        }
    }
}

/// Reads the one kind of script whose whole effect shows in its text: `exec WORDS... "$@"`. Returns
/// the words, or `None` if the script does anything more.
pub fn handed_over(script: &[u8]) -> Option<Vec<BString>> {
    let interpreter = script.lines().next()?.strip_prefix(b"#!")?;
    let is_shell = |word| matches!(&**file_name(word), b"sh" | b"bash" | b"dash");
    if !interpreter.fields_with(char::is_whitespace).any(is_shell) {
        return None;
    }
    let lines = script.lines().map(<[u8]>::trim_ascii);
    let mut commands = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    let only_command = commands.next().filter(|_| commands.next().is_none())?;
    let literal = only_command
        .strip_prefix(b"exec ")?
        .strip_suffix(b" \"$@\"")?;
    of_shell_line(literal).filter(|words| !words.is_empty())
}

/// Returns the words of an option file. `quotes` lists the bytes that quote: nvcc knows only `"`,
/// and the host compiler also knows `'`.
pub fn of_option_file(text: &[u8], quotes: &[u8]) -> Vec<BString> {
    let mut words = Vec::new();
    let mut word: Option<BString> = None;
    let mut open_quote = None;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match open_quote {
            _ if byte == b'\\' => word.get_or_insert_default().extend(bytes.next()),
            Some(quote) if byte == quote => open_quote = None,
            None if quotes.contains(&byte) => {
                open_quote = Some(byte);
                // A quote starts a word even if nothing follows it.
                word.get_or_insert_default();
            }
            None if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words
}

/// Whether a program may have made this file name up: it is a temporary one, or holds a hash, an id
/// or a time.
pub fn looks_made_up(name: &[u8]) -> bool {
    const SHORTEST_RANDOM_PART: usize = 6;
    const SHORTEST_NUMBER: usize = 8;
    let visible = name.strip_prefix(b".").unwrap_or(name);
    let after_tmp = visible.strip_prefix(b"tmp").unwrap_or_default();
    let mut numbers = name.split(|byte| !byte.is_ascii_hexdigit());
    after_tmp.len() >= SHORTEST_RANDOM_PART || numbers.any(|it| it.len() >= SHORTEST_NUMBER)
}

/// Whether the byte can be part of a C identifier.
pub fn is_identifier_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Strings to look for. A search for all of them takes one pass over the text.
pub struct Needles<N> {
    needles: Vec<N>,
    automaton: AhoCorasick,
}

impl<N: AsRef<[u8]> + Ord> Needles<N> {
    pub fn new(needles: impl IntoIterator<Item = N>) -> Self {
        // The automaton would report each occurrence once for each copy of a needle.
        let needles = Vec::from_iter(BTreeSet::from_iter(needles));
        let automaton = AhoCorasick::new(&needles).expect("names take less than gigabytes");
        Self { needles, automaton }
    }

    /// The needles that occur in any of the texts.
    pub fn found_in<'t>(&self, texts: impl IntoIterator<Item = &'t [u8]>) -> BTreeSet<&N> {
        // A text can be a large object, and most stages have nothing to look for in theirs.
        let texts = texts.into_iter().filter(|_| !self.needles.is_empty());
        let matches = texts.flat_map(|text| self.automaton.find_overlapping_iter(text));
        let indices: HashSet<usize> = matches.map(|found| found.pattern().as_usize()).collect();
        indices
            .into_iter()
            .map(|index| &self.needles[index])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expansions_are_refused() {
        for line in [
            "a $b", "a \"$b\"", "a `b`", "a; b", "a > b", "a *.c", "a ~", "a #b", "a \"b",
            "a {b,c}",
        ] {
            assert_eq!(of_shell_line(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn only_a_script_that_just_hands_over_is_understood() {
        let of = |body: &str| handed_over(format!("#!/bin/sh\n\n{body}\n").as_bytes());
        assert_eq!(
            of("exec /a/g++ '-DA B' \"$@\"").unwrap(),
            ["/a/g++", "-DA B"]
        );
        for body in [
            "exec g++ $FLAGS \"$@\"",
            "cd /\nexec g++ \"$@\"",
            "g++ \"$@\"; strip a.o",
        ] {
            assert_eq!(of(body), None, "{body}");
        }
        assert_eq!(handed_over(b"#!/usr/bin/perl\nexec g++ \"$@\"\n"), None);
    }

    #[test]
    fn option_files_take_quotes_escapes_and_crlf() {
        let words = of_option_file(b"-DA=\"x y\"\r\n-DB=a\\ b 'c d'\r\n", b"\"");
        assert_eq!(words, ["-DA=x y", "-DB=a b", "'c", "d'"]);
    }

    /// Asks `sh` itself how it splits a line.
    fn words_according_to_sh(line: &[u8]) -> Vec<BString> {
        // Without the word `first`, printf would print one empty word for an empty line.
        let script = [b"printf '%s\\0' first ", line].concat();
        let mut shell = std::process::Command::new("sh");
        shell.arg("-c").arg(OsStr::from_bytes(&script));
        let printed = shell.output().unwrap().stdout;
        let words = printed.strip_suffix(b"\0").unwrap().split_str("\0");
        words.skip(1).map(Into::into).collect()
    }

    const ALPHABET: &[u8] = b"ab  \"\"''\\\\=$#~!}]\xff";

    proptest! {
        #[test]
        fn an_accepted_line_splits_as_in_sh(
            line in prop::collection::vec(prop::sample::select(ALPHABET), 0..14),
        ) {
            if let Some(words) = of_shell_line(&line) {
                prop_assert_eq!(words, words_according_to_sh(&line));
            }
        }

        #[test]
        fn needles_are_found_as_one_search_for_each_finds_them(
            needles in prop::collection::vec("[ab]{0,3}", 0..6),
            texts in prop::collection::vec("[abc]{0,6}", 0..3),
        ) {
            let occurs = |needle: &&String| texts.iter().any(|text| text.contains(*needle));
            let expected: BTreeSet<&String> = needles.iter().filter(occurs).collect();
            let needles = Needles::new(needles.clone());
            prop_assert_eq!(needles.found_in(texts.iter().map(String::as_bytes)), expected);
        }
    }
}
