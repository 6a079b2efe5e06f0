//! This file tells whether code may depend on a `__FILE__` that nvcache has made relative.
//!
//! Code can do anything with that string: skip a prefix of known length, open a file beside the
//! source, or hash it. So only two uses are taken for harmless:
//!
//! - a *report*, which hands the string on together with its line number, as `assert` does;
//! - a global variable that holds the string, and that the source does not use.

use std::collections::{HashSet, VecDeque};

use bstr::{BString, ByteSlice};

use super::tokens::{Tokens, is_string, is_word};

/// How a relative path starts, also after a macro has made a string of the string.
const RELATIVE_PATH: &str = "\"./";

/// A report's line number stands within this many tokens after the path, or just before it.
const TOKENS_AFTER: usize = 16;
const TOKENS_BEFORE: usize = 4;

/// What the code does with relative paths.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Use {
    None,
    Harmless,
    Unknown,
}

/// `names` are the relative paths that `__FILE__` can have given in this text.
pub fn use_of(text: &[u8], names: &HashSet<BString>) -> Use {
    let names: HashSet<&[u8]> = names.iter().map(|name| up_to_escape(name)).collect();
    let holds_path = |literal: &[u8]| {
        let mut starts = literal.find_iter(RELATIVE_PATH);
        starts.any(|quote| names.contains(up_to_escape(&literal[quote + 1..])))
    };
    if !holds_path(text) {
        return Use::None;
    }

    let mut found = Use::None;
    let mut walk = Walk::new(text);
    let mut receivers = HashSet::new();
    let mut holders = HashSet::new();
    while let Some(token) = walk.next() {
        if holders.contains(token) {
            return Use::Unknown;
        }
        if !is_string(token) || !holds_path(token) {
            continue;
        }
        found = Use::Harmless;
        if let Some(variable) = walk.initialised_global() {
            holders.insert(variable);
        } else if walk.is_in_report() {
            receivers.extend(walk.receivers.last().copied());
        } else {
            return Use::Unknown;
        }
    }
    // A compiler may evaluate such a function, and the result can become a part of a type.
    if receivers.is_disjoint(&walk.constant_functions) {
        found
    } else {
        Use::Unknown
    }
}

/// Markers and literals escape odd bytes in different ways, so names are compared without them.
fn up_to_escape(name: &[u8]) -> &[u8] {
    let is_plain = |byte: &&u8| byte.is_ascii() && !b"\"\\".contains(byte);
    &name[..name.iter().take_while(is_plain).count()]
}

/// Reads tokens, and remembers what stands around the last one.
struct Walk<'a> {
    tokens: Tokens<'a>,
    last: &'a [u8],
    /// The tokens before the last, nearest first. Adjacent string literals count as one.
    before: VecDeque<&'a [u8]>,
    /// For each open bracket, the token before it. That is the name of a function that is called.
    receivers: Vec<&'a [u8]>,
    /// The names before a `(` in the head of a `constexpr` or `consteval` declaration.
    constant_functions: HashSet<&'a [u8]>,
    is_in_constant_head: bool,
    /// A line, and the next that has code. A macro's call can take all the lines between them.
    span: (u64, u64),
}

impl<'a> Walk<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self {
            tokens: Tokens::new(text),
            last: b"",
            before: VecDeque::from([&b""[..]; TOKENS_BEFORE]),
            receivers: Vec::new(),
            constant_functions: HashSet::new(),
            is_in_constant_head: false,
            span: (0, 0),
        }
    }

    fn next(&mut self) -> Option<&'a [u8]> {
        let token = self.tokens.next()?;
        let previous = std::mem::replace(&mut self.last, token);
        if !(is_string(previous) && is_string(token)) {
            self.before.pop_back();
            self.before.push_front(previous);
        }
        match token {
            b"constexpr" | b"consteval" => self.is_in_constant_head = previous != b"if",
            b";" | b"{" => self.is_in_constant_head = false,
            b"(" if self.is_in_constant_head && is_word(previous) => {
                self.constant_functions.insert(previous);
            }
            _ => {}
        }
        match token {
            b"(" | b"{" | b"[" => self.receivers.push(previous),
            b")" | b"}" | b"]" => drop(self.receivers.pop()),
            _ => {}
        }
        Some(token)
    }

    /// The variable, if the last token is all that follows `* NAME =` outside any bracket.
    fn initialised_global(&self) -> Option<&'a [u8]> {
        let is_declaration = self.before[0] == b"=" && matches!(self.before[2], b"*" | b"const");
        let is_whole = self.tokens.clone().next() == Some(b";");
        (self.receivers.is_empty() && is_declaration && is_whole).then_some(self.before[1])
    }

    /// Whether the last token is in a whole argument, or a whole operand of `<<`, and its line
    /// number is in the same list.
    fn is_in_report(&mut self) -> bool {
        let (first, last) = self.lines_of_call();
        let is_line = |token: &[u8]| {
            let mut numbers = token.split(|byte| !byte.is_ascii_digit());
            let number = |digits: &[u8]| digits.to_str().ok()?.parse().ok();
            !is_word(token)
                && numbers.any(|it| number(it).is_some_and(|it| (first..=last).contains(&it)))
        };
        let ahead = self.tokens.clone().take(TOKENS_AFTER);
        let following = ahead.clone().find(|token| !is_string(token));
        let is_whole = matches!(self.before[0], b"(" | b"," | b"{" | b"<<")
            && matches!(following, Some(b")" | b"," | b"}" | b"<<" | b";"));

        let mut depth = 0;
        let mut in_same_list = ahead.take_while(|token| {
            match *token {
                b"(" | b"{" => depth += 1,
                b")" | b"}" => depth -= 1,
                _ => {}
            }
            depth >= 0 && *token != b";"
        });
        let follows_line = self.before[0] == b"," && is_line(self.before[1]);
        is_whole && (follows_line || in_same_list.any(is_line))
    }

    /// The lines that `__LINE__` can have given in the macro's call that the last token is from.
    fn lines_of_call(&mut self) -> (u64, u64) {
        let line = self.tokens.line;
        if self.span.0 != line {
            let mut ahead = self.tokens.clone();
            while ahead.line == line && ahead.next().is_some() {}
            let is_later = ahead.file == self.tokens.file && ahead.line > line;
            self.span = (line, if is_later { ahead.line } else { line });
        }
        self.span
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `FILE` stands for the relative path, and the code starts on line 7.
    fn use_in(code: &str) -> Use {
        let text = format!("# 7 \"a.c\"\n{}\n", code.replace("FILE", "\"./a.c\""));
        use_of(text.as_bytes(), &HashSet::from(["./a.c".into()]))
    }

    #[test]
    fn a_report_and_an_unused_variable_are_harmless() {
        for code in [
            "void f() { __assert_fail(\"x\", FILE, 7, __PRETTY_FUNCTION__); }",
            "void f() { fail({__func__, FILE, static_cast<uint32_t>(7)}); }",
            "void f() { fail(7, FILE); }",
            "void f() { out << FILE << ':' << 7; }",
            "void f() { fail(\"at \" \"\\\"./a.c\\\"\" \":\" \"7\"); }",
            "void f() { fail(FILE, 9)\n\n; }",
            "void f() { if constexpr (g(1)) g(FILE, 7); }",
            "int file_count; const char* file = FILE;",
        ] {
            assert_eq!(use_in(code), Use::Harmless, "{code}");
        }
        assert_eq!(use_in("void f() { open(\"./data\" + 1); }"), Use::None);
    }

    #[test]
    fn any_other_use_is_unknown() {
        for code in [
            "void f() { fail(&FILE[9], 7); }",
            "void f() { fail(FILE + 9, 7); }",
            "void f() { fail((FILE) + 9, 7); }",
            "void f() { fail(skip(FILE), 7); }",
            "void f() { skip(FILE, 23); }",
            "void f() { open(FILE); g(7); }",
            "char copy[sizeof(FILE)];",
            "const char* file = FILE; void f() { open(file); }",
            "struct S { int f() { return file[9]; } const char* file = FILE; };",
            "constexpr int hash(const char*, int); Tag<hash(FILE, 7)> tag;",
        ] {
            assert_eq!(use_in(code), Use::Unknown, "{code}");
        }
    }

    #[test]
    fn a_long_line_of_reports_is_read_in_one_pass() {
        assert_eq!(use_in(&"f(FILE, 7);".repeat(30_000)), Use::Harmless);
    }

    proptest! {
        #[test]
        fn a_path_without_its_line_is_no_report(
            before in "[ ;{}()<,+a-c]{0,20}",
            after in "[ ;{}()<,+a-c]{0,20}",
        ) {
            prop_assert_eq!(use_in(&format!("{before} FILE {after}")), Use::Unknown);
        }
    }
}
