//! This file tells whether code may depend on a `__FILE__` that nvcache has made relative.
//!
//! Code can do anything with that string: skip a prefix of known length, open a file beside the
//! source, or hash it. So only two uses are taken for harmless:
//!
//! - a *report*, which hands the string and its line number to code that is known to print them;
//! - a global variable that holds the string, and that the source neither declares nor uses.

use std::collections::{HashSet, VecDeque};

use bstr::{BString, ByteSlice};

use crate::cpp::lexer::{Tokens, is_string, is_word};

/// The functions and namespaces that only print a path: the C library's, CUB's, PyTorch's and
/// ggml's. A name that ends in `_` stands for all that start so.
const PRINTING: &[&str] = &[
    "__assert_fail",
    "__assert_perror_fail",
    "fprintf",
    "printf",
    "cub",
    "c10",
    "TORCH_LIBRARY_",
    "ggml_abort",
    "ggml_cuda_error",
    "no_device_code",
];
const STREAMS: &[&str] = &["cerr", "clog", "cout"];

/// Before `::`, these words are no part of the name that counts.
const NO_QUALIFIERS: &[&str] = &["std", "return", "throw", "else"];

/// A report's line number stands within this many tokens after the path, or just before it.
const TOKENS_AFTER: usize = 16;
const TOKENS_BEFORE: usize = 3;

/// What the code does with relative paths.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Use<'a> {
    /// Nothing, or it only reports them.
    Harmless,
    /// A variable holds one, which another source could use.
    Held,
    /// With the file and the line of the first such use.
    Unknown(&'a [u8], u64),
}

/// The strings that `__FILE__` can have given in a text, in place of the true ones.
pub struct RelativePaths(HashSet<BString>);

impl RelativePaths {
    pub fn new(names: impl IntoIterator<Item = BString>) -> Self {
        Self(
            names
                .into_iter()
                .map(|name| up_to_escape(&name).into())
                .collect(),
        )
    }

    /// Whether a string literal in `code` is one of the paths, or quotes one.
    pub fn occur_in(&self, code: &[u8]) -> bool {
        let mut starts = code.find_iter("\"").map(|quote| &code[quote + 1..]);
        starts.any(|start| self.0.contains(up_to_escape(start).as_bstr()))
    }

    /// `is_installed` says whether a file belongs to an installed library. Such a library cannot
    /// know where it is, so its own reports may go to any function.
    pub fn use_in<'a>(&self, text: &'a [u8], is_installed: impl Fn(&[u8]) -> bool) -> Use<'a> {
        if !self.occur_in(text) {
            return Use::Harmless;
        }
        let mut walk = Walk::new(text);
        let mut holders = HashSet::new();
        while let Some(token) = walk.next() {
            if holders.contains(token) {
                return Use::Unknown(walk.tokens.position.file, walk.tokens.position.line);
            }
            if !is_string(token) || !self.occur_in(token) {
                continue;
            }
            if let Some(variable) = walk.initialised_global() {
                holders.insert(variable);
                continue;
            }
            // A macro has made a string of code with the path in it, which is only good for a message.
            let is_quoted = token.contains_str("\\\"");
            let is_report = is_quoted || walk.has_line_beside();
            if !is_report || !(walk.is_printed() || is_installed(walk.tokens.position.file)) {
                return Use::Unknown(walk.tokens.position.file, walk.tokens.position.line);
            }
        }
        if holders.is_empty() {
            Use::Harmless
        } else {
            Use::Held
        }
    }
}

/// Markers and literals escape odd bytes in different ways, so names are compared without them.
fn up_to_escape(name: &[u8]) -> &[u8] {
    let is_plain = |byte: &&u8| byte.is_ascii() && !b"\"\\\n".contains(byte);
    &name[..name.iter().take_while(is_plain).count()]
}

fn is_among(word: &[u8], names: &[&str]) -> bool {
    let fits = |name: &&str| {
        word == name.as_bytes() || (name.ends_with('_') && word.starts_with_str(name))
    };
    names.iter().any(fits)
}

/// Reads tokens, and remembers what stands around the last one.
struct Walk<'a> {
    tokens: Tokens<'a>,
    last: &'a [u8],
    /// The tokens before the last, nearest first. Adjacent string literals count as one.
    before: VecDeque<&'a [u8]>,
    /// The first word of the latest name with its qualifiers, leaving `std` aside.
    name: &'a [u8],
    /// For each open bracket, the name of the function that gets what stands in it.
    receivers: Vec<&'a [u8]>,
    /// How many brackets were open where this statement named a standard stream, if it has.
    stream_depth: Option<usize>,
    /// The same for the word `extern`.
    extern_depth: Option<usize>,
    /// The variables that have been declared `extern`.
    declared: HashSet<&'a [u8]>,
    /// A line, and the next that has code. A macro's call can take all the lines between them.
    span: (u64, u64),
}

impl<'a> Walk<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self {
            tokens: Tokens::new(text),
            last: b"",
            before: VecDeque::from([&b""[..]; TOKENS_BEFORE]),
            name: b"",
            receivers: Vec::new(),
            stream_depth: None,
            extern_depth: None,
            declared: HashSet::new(),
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
            // Braces that make an argument belong to the same function.
            b"{" if matches!(previous, b"(" | b",") => {
                self.receivers
                    .push(self.receivers.last().copied().unwrap_or_default());
            }
            b"(" | b"{" | b"[" => {
                self.receivers
                    .push(if is_word(previous) { self.name } else { b"" })
            }
            b")" | b"}" | b"]" => drop(self.receivers.pop()),
            b"extern" => self.extern_depth = Some(self.receivers.len()),
            b";" | b"," if self.extern_depth == Some(self.receivers.len()) => {
                self.declared.insert(previous);
            }
            _ if is_among(token, STREAMS) => self.stream_depth = Some(self.receivers.len()),
            _ => {}
        }
        if matches!(token, b";" | b"{") {
            (self.stream_depth, self.extern_depth) = (None, None);
        }
        let is_qualifier = |word: &[u8]| is_word(word) && !is_among(word, NO_QUALIFIERS);
        let is_qualified = previous == b"::" && is_qualifier(self.before[1]);
        if is_word(token) && !is_qualified {
            self.name = token;
        }
        Some(token)
    }

    /// The variable, if the last token is all that follows `* NAME =` outside any bracket.
    fn initialised_global(&self) -> Option<&'a [u8]> {
        let variable = self.before[1];
        let is_definition = self.before[0] == b"=" && matches!(self.before[2], b"*" | b"const");
        let is_whole = self.tokens.clone().next() == Some(b";");
        let is_unshared = self.receivers.is_empty() && !self.declared.contains(variable);
        (is_definition && is_whole && is_unshared).then_some(variable)
    }

    /// Whether the last token goes to a standard stream, or to a function that prints it.
    fn is_printed(&self) -> bool {
        match self.before[0] {
            b"<<" => self.stream_depth == Some(self.receivers.len()),
            _ => self
                .receivers
                .last()
                .is_some_and(|name| is_among(name, PRINTING)),
        }
    }

    /// Whether the last token is in a whole argument, or a whole operand of `<<`, and its line
    /// number is in the same list.
    fn has_line_beside(&mut self) -> bool {
        let (first, last) = self.lines_of_call();
        let is_line = |token: &[u8]| {
            let digits = token.trim_with(|sign| sign == '"').to_str().ok();
            let number = digits.and_then(|digits| digits.parse().ok());
            number.is_some_and(|number| (first..=last).contains(&number))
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
        let line = self.tokens.position.line;
        if self.span.0 != line {
            let mut ahead = self.tokens.clone();
            while ahead.position.line == line && ahead.next().is_some() {}
            let is_later =
                ahead.position.file == self.tokens.position.file && ahead.position.line > line;
            self.span = (line, if is_later { ahead.position.line } else { line });
        }
        self.span
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `FILE` stands for the relative path, and the code starts on line 7 of a user's source.
    fn use_in(code: &str) -> &'static str {
        let text = format!("# 7 \"/src/a.c\"\n{}\n", code.replace("FILE", "\"./a.c\""));
        let paths = RelativePaths::new(["./a.c".into()]);
        match paths.use_in(text.as_bytes(), |file| file == b"library.h") {
            Use::Harmless => "harmless",
            Use::Held => "held",
            Use::Unknown(..) => "unknown",
        }
    }

    #[test]
    fn a_report_that_is_printed_is_harmless() {
        for code in [
            "void f() { __assert_fail(\"x\", FILE, 7, __PRETTY_FUNCTION__); }",
            "void f() { throw ::c10::Error({__func__, FILE, static_cast<uint32_t>(7)}); }",
            "void f() { return ::c10::detail::fail(\"at \" \"\\\"./a.c\\\"\" \":\" \"7\"); }",
            "void f() { std::fprintf(stderr, format, 7, FILE); }",
            "void f() { std::cerr << FILE << ':' << 7; }",
            "void f() { ggml_abort(FILE, 9)\n\n; }",
            "\n# 3 \"library.h\"\nvoid f() { own_check(FILE, 3); }",
            "\n# 3 \"library.h\"\nvoid f() { fail(\"check(\\\"./a.c\\\") failed\"); }",
            "void f() { open(\"./data\" + 1); }",
        ] {
            assert_eq!(use_in(code), "harmless", "{code}");
        }
        assert_eq!(
            use_in("extern int f(int file); const char* file = FILE;"),
            "held"
        );
    }

    #[test]
    fn any_other_use_is_unknown() {
        for code in [
            "void f() { own_log(FILE, 7); }",
            "void f() { mine::printf(FILE, 7); }",
            "void f() { path << FILE << 7; }",
            "void f() { printf(format, &FILE[9], 7); }",
            "void f() { printf(format, FILE + 9, 7); }",
            "void f() { printf(format, (FILE) + 9, 7); }",
            "void f() { printf(format, skip(FILE, 7), 7); }",
            "void f() { printf(format, id<int>(FILE, 7)); }",
            "void f() { printf(format, FILE); g(7); }",
            "\n# 3 \"library.h\"\nchar copy[sizeof(FILE)];",
            "const char* file = FILE; void f() { open(file); }",
            "extern const char* file; void f() { open(file); } const char* file = FILE;",
            "struct S { int f() { return file[9]; } const char* file = FILE; };",
        ] {
            assert_eq!(use_in(code), "unknown", "{code}");
        }
    }

    #[test]
    fn a_long_line_of_reports_is_read_in_one_pass() {
        assert_eq!(use_in(&"printf(FILE, 7);".repeat(30_000)), "harmless");
    }

    proptest! {
        #[test]
        fn a_path_without_its_line_is_no_report(
            before in "[ ;{}()<,+a-c]{0,20}",
            after in "[ ;{}()<,+a-c]{0,20}",
        ) {
            prop_assert_eq!(use_in(&format!("{before} printf(FILE {after}")), "unknown");
        }
    }
}
