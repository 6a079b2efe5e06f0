//! This file finds what the code does with a `__FILE__` that a prefix map has made relative.
//!
//! Nearly all code only hands the string to a function that runs later, as `assert` does. The path
//! then cannot decide whether the code compiles. Any other use counts as one that can.

use std::collections::HashSet;
use std::iter;

use bstr::ByteSlice;

use super::named_lines::{Line, lines_of_code};
use crate::words::is_identifier_byte;

/// How a relative `__FILE__` starts, also after a macro has made a string of it.
const RELATIVE_PATH: &str = "\"./";

/// These look like functions, but a compiler looks at their arguments.
const EVALUATED: &[&str] = &[
    "static_assert",
    "_Static_assert",
    "sizeof",
    "decltype",
    "typeof",
    "__typeof__",
    "alignas",
    "noexcept",
    "requires",
    "constexpr",
    "if",
    "while",
    "switch",
    "case",
    "return",
    "asm",
    "__asm__",
    "__asm",
    "volatile",
    "__volatile__",
    "section",
    "strlen",
    "strcmp",
    "strncmp",
    "strchr",
    "strrchr",
    "strstr",
    "memcmp",
    "memchr",
];

/// The lines of a preprocessed text that hold a relative path.
pub fn lines_with_path(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    lines_of_code(text).filter(|line| line.code.contains_str(RELATIVE_PATH))
}

/// Whether the compiler may compute anything from a relative path.
pub fn may_be_evaluated(text: &[u8]) -> bool {
    if lines_with_path(text).next().is_none() {
        return false;
    }
    // A line marker's name is no string of the code.
    let code = bstr::join("\n", lines_of_code(text).map(|line| line.code));
    let tokens: Vec<&[u8]> = tokens(&code).collect();
    let constant = constexpr_functions(&tokens);
    let is_evaluated = |function: &[u8]| {
        constant.contains(function)
            || function.starts_with(b"__builtin_")
            || EVALUATED.iter().any(|word| function == word.as_bytes())
    };

    // For each open bracket, the function that gets what stands in it, if that is known.
    let mut receivers: Vec<Option<&[u8]>> = Vec::new();
    let mut previous: &[u8] = b"";
    for &token in &tokens {
        let receiver = receivers.last().copied().flatten();
        let starts_argument = matches!(previous, b"(" | b"," | b"{");
        let is_path = token.contains_str(RELATIVE_PATH);
        let is_printed = previous == b"<<";
        match token {
            b"(" if is_name(previous) => receivers.push(Some(previous)),
            b"(" | b"{" if starts_argument => receivers.push(receiver),
            b"(" | b"{" | b"[" => receivers.push(None),
            b")" | b"}" | b"]" => drop(receivers.pop()),
            _ if is_path && !is_printed && receiver.is_none_or(is_evaluated) => return true,
            _ => {}
        }
        previous = token;
    }
    false
}

/// Every name that is followed by `(` in the head of a `constexpr` or `consteval` declaration.
fn constexpr_functions<'a>(tokens: &[&'a [u8]]) -> HashSet<&'a [u8]> {
    let mut names = HashSet::new();
    let mut is_in_head = false;
    for pair in tokens.windows(2) {
        let is_before_parenthesis = pair[1] == b"(";
        match pair[0] {
            // `if constexpr (` declares nothing.
            b"constexpr" | b"consteval" => is_in_head = !is_before_parenthesis,
            b";" | b"{" => is_in_head = false,
            name if is_in_head && is_before_parenthesis => drop(names.insert(name)),
            _ => {}
        }
    }
    names
}

fn is_name(token: &[u8]) -> bool {
    !token.is_empty() && token.iter().all(is_identifier_byte)
}

/// Splits code into words, literals, `<<` and single bytes.
fn tokens(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = code;
    iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let (token, after) = rest.split_at(token_length(rest)?);
        rest = after;
        Some(token)
    })
}

fn token_length(code: &[u8]) -> Option<usize> {
    let first = code.first()?;
    if b"\"'".contains(first) {
        return Some(quoted_length(code));
    }
    // A number can have `'` between its digits.
    let goes_on =
        |byte: &&u8| is_identifier_byte(byte) || (first.is_ascii_digit() && **byte == b'\'');
    let word_length = code.iter().take_while(goes_on).count();
    if word_length == 0 {
        return Some(if code.starts_with(b"<<") { 2 } else { 1 });
    }
    let (word, after) = code.split_at(word_length);
    let raw_string = word.ends_with(b"R").then(|| raw_string_length(after));
    Some(word_length + raw_string.flatten().unwrap_or(0))
}

/// A literal that is not closed ends with its line.
fn quoted_length(code: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = code.get(at) {
        if byte == code[0] || byte == b'\n' {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    code.len()
}

fn raw_string_length(code: &[u8]) -> Option<usize> {
    let (delimiter, _) = code.strip_prefix(b"\"")?.split_once_str("(")?;
    let closing = [b")", delimiter, b"\""].concat();
    Some(code.find(&closing)? + closing.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_evaluated(code: &str) -> bool {
        let text = format!("# 1 \"./a.h\"\n{}", code.replace("FILE", "\"./a.h\""));
        may_be_evaluated(text.as_bytes())
    }

    #[test]
    fn a_path_that_is_only_handed_on_is_harmless() {
        for code in [
            "int x;",
            "void f() { (x ? void (0) : __assert_fail (\"(x\", FILE, 3)); }",
            "void f() { check(g(')', 1'0), \"at \" FILE \":\"); }",
            "void f() { warn(R\"x())x\", {__func__, FILE, 3}); }",
            "void f() { if constexpr (a) log(FILE); out << FILE; }",
        ] {
            assert!(!is_evaluated(code), "{code}");
        }
    }

    #[test]
    fn any_other_use_may_be_evaluated() {
        for code in [
            "static_assert(FILE[0] == '/');",
            "constexpr auto path = FILE;",
            "constexpr int length(const char*); void f() { print(length(FILE)); }",
            "void f() { print(sizeof(FILE)); }",
            "void f() { run([] { constexpr auto path = FILE; }); }",
            "void f() { print(of<int>(FILE)); }",
            "asm(\".incbin \\\"./a.h\\\"\");",
        ] {
            assert!(is_evaluated(code), "{code}");
        }
    }

    proptest! {
        #[test]
        fn the_tokens_hold_all_of_the_code(code in r#"([R1a"'\\<() \n]|R"\(|\)"){0,20}"#) {
            let without_space = |text: &[u8]| text.replace(" ", "").replace("\n", "");
            let tokens: Vec<&[u8]> = tokens(code.as_bytes()).collect();
            prop_assert_eq!(without_space(&tokens.concat()), without_space(code.as_bytes()));
        }
    }
}
