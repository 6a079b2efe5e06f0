//! This file leaves out of a key what cannot reach a compile's result: the search path, the definitions of
//! macros that nothing names, and the comments that no compiler reads. What stays is the *essence*.
//!
//! The key also holds the preprocessed text, which shows where each search led and what each macro gave. So
//! the code is right whatever is left out here. The essence adds what warnings and debug information depend
//! on: every line of code as it is written, with its number, and every macro that it may use.

use std::hash::BuildHasher;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bstr::{BString, ByteSlice};
use foldhash::HashSet;
use foldhash::fast::FixedState;

use crate::base::digest::Digest;
use crate::base::words::is_identifier_byte;
use crate::cpp::lexer;
use crate::drivers::common::arguments;
use crate::inputs::memo::Memo;
use crate::inputs::read_regular_file;
use crate::plan::Arg;

const SEARCH_FLAGS: &[&str] = &["-I", "-isystem", "-iquote", "-idirafter"];
/// The summaries hold about this many words. PyTorch's headers have half as many.
const MAX_WORDS: usize = 1 << 20;

/// The summaries of files, by their contents.
static SUMMARIES: LazyLock<Memo<Digest, Arc<Summary>>> = LazyLock::new(|| Memo::new(MAX_WORDS));

/// A hash of an identifier. If two collide, a macro stays in the key for nothing.
type Word = u64;

pub struct Essence<'a> {
    pub args: Vec<&'a Arg>,
    /// Each file with the digest that stands for it.
    pub files: Vec<(BString, Digest)>,
    pub unnamed: Unnamed,
}

/// The macros of the flags that no file and no other flag names, not even to define them.
pub struct Unnamed(HashSet<Word>);

impl Unnamed {
    pub fn has(&self, name: &[u8]) -> bool {
        self.0.contains(&hash(name))
    }
}

#[derive(Default, PartialEq, Debug)]
struct Summary {
    /// A digest of all lines but the definitions and the idle comments.
    code: Digest,
    /// The name of each macro, and a digest of its definition.
    definitions: Vec<(Word, Digest)>,
    /// Every identifier but those that a `#define` gives a meaning.
    words: Vec<Word>,
}

/// `None` if nothing may be left out. With `keeps_comments`, only flags are left out.
pub fn of<'a>(
    cwd: &Path,
    args: &[&'a Arg],
    files: &[(BString, Digest)],
    text: &[u8],
    keeps_comments: bool,
) -> Option<Essence<'a>> {
    let summaries: Option<Vec<_>> = files
        .iter()
        .map(|(path, digest)| summary(cwd, path, *digest))
        .collect();
    let summaries = summaries?;
    let flags = Vec::from_iter(
        args.iter()
            .map(|arg| arg.text().map_or(&b""[..], |text| text)),
    );
    let macros = macros_of_flags(&flags);

    let mut unused = HashSet::from_iter(macros.iter().flatten().map(|(name, _)| hash(name)));
    unused.extend(
        summaries
            .iter()
            .flat_map(|it| &it.definitions)
            .map(|(name, _)| *name),
    );
    let pragmas = Vec::from_iter(pragmas(text));
    let (about_warnings, others): (Vec<&[u8]>, _) = pragmas
        .iter()
        .partition(|it| it.contains_str(" diagnostic "));
    // The text does not show what a macro gives in a pragma, and it may paste any name together.
    if others
        .into_iter()
        .flat_map(words_in)
        .any(|word| unused.contains(&word))
    {
        return None;
    }
    // Some warnings are about comments, or about unused macros.
    let turns_warning_on =
        |pragma: &&[u8]| pragma.contains_str(" warning ") || pragma.contains_str(" error ");
    let keeps_files = keeps_comments || about_warnings.iter().any(turns_warning_on);

    // A flag that is no definition may still be one for the preprocessor, as `-Wp,-DA=B` is.
    let values = flags
        .iter()
        .zip(&macros)
        .map(|(flag, it)| it.map_or(*flag, |(_, value)| value));
    let in_files = summaries
        .iter()
        .flat_map(|summary| summary.words.iter().copied());
    for word in in_files.chain(values.flat_map(words_in)) {
        unused.remove(&word);
    }

    // The compiler itself may look at a macro with a reserved name.
    let is_idle = |(name, _): (&[u8], _)| unused.contains(&hash(name)) && !name.starts_with(b"_");
    let is_for_search = arguments::mask(flags.iter().copied(), SEARCH_FLAGS);
    let positions =
        (0..args.len()).filter(|&at| !is_for_search[at] && !macros[at].is_some_and(is_idle));
    let stand_in = |((path, digest), summary): (&(BString, Digest), &Arc<Summary>)| {
        let used = summary
            .definitions
            .iter()
            .filter(|(name, _)| !unused.contains(name));
        let parts = used
            .map(|(_, definition)| definition)
            .chain([&summary.code]);
        (
            path.clone(),
            if keeps_files {
                *digest
            } else {
                Digest::of_parts(parts)
            },
        )
    };
    let mut unnamed = HashSet::from_iter(macros.iter().flatten().map(|(name, _)| hash(name)));
    unnamed.retain(|name| unused.contains(name));
    for (name, _) in summaries.iter().flat_map(|it| &it.definitions) {
        unnamed.remove(name);
    }
    Some(Essence {
        unnamed: Unnamed(unnamed),
        args: positions.map(|at| args[at]).collect(),
        files: files.iter().zip(&summaries).map(stand_in).collect(),
    })
}

/// For each word of a `-D` or `-U`: the macro's name, and the text after that.
fn macros_of_flags<'a>(flags: &[&'a [u8]]) -> Vec<Option<(&'a [u8], &'a [u8])>> {
    let is_about_macro = arguments::mask(flags.iter().copied(), &["-D", "-U"]);
    let definition = |at: usize| match flags[at] {
        b"-D" | b"-U" => flags.get(at + 1).copied().unwrap_or_default(),
        [b'-', _, joined @ ..] => joined,
        value => value,
    };
    (0..flags.len())
        .map(|at| is_about_macro[at].then(|| split_name(definition(at))))
        .collect()
}

fn pragmas(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = text.find_iter("#pragma ");
    let mut end = 0;
    starts.filter_map(move |start| {
        let pragma = text[start..].lines().next().filter(|_| start >= end)?;
        end = start + pragma.len();
        Some(pragma)
    })
}

fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| is_name_byte(byte)).count())
}

fn is_name_byte(byte: &u8) -> bool {
    is_identifier_byte(byte) || *byte == b'$' || !byte.is_ascii()
}

fn hash(name: &[u8]) -> Word {
    FixedState::default().hash_one(name)
}

fn words_in(text: &[u8]) -> impl Iterator<Item = Word> {
    let words = text.split(|byte| !is_name_byte(byte));
    words.filter(|word| !word.is_empty()).map(hash)
}

/// `None` if the file no longer has this digest.
fn summary(cwd: &Path, path: &[u8], digest: Digest) -> Option<Arc<Summary>> {
    if let Some(known) = SUMMARIES.get(&digest) {
        return Some(known);
    }
    let content = read_regular_file(cwd, path)
        .ok()
        .filter(|it| Digest::of(it) == digest)?;
    let summary = Arc::new(Summary::of(&content));
    let weight = 1
        + summary.words.len()
        + summary.definitions.len() * size_of::<(Word, Digest)>() / size_of::<Word>();
    SUMMARIES.insert(digest, summary.clone(), weight);
    Some(summary)
}

impl Summary {
    fn of(content: &[u8]) -> Self {
        let mut summary = Self::default();
        let mut words = HashSet::default();
        let mut code = Vec::new();
        // The numbers and indentations of the lines since the last code, other than blank ones.
        let mut passed = Vec::new();
        // A line of a raw string can look like anything.
        let has_only_code = lexer::may_open_raw_string(content);
        let mut number = 0_usize;
        for piece in pieces(content, has_only_code) {
            let kept = if has_only_code {
                piece
            } else {
                without_idle_comment(piece)
            };
            let numbered = [&number.to_le_bytes(), &kept.len().to_le_bytes(), kept].concat();
            let definition = definition_in(kept).filter(|_| !has_only_code);
            words.extend(words_in(&unspliced(
                definition.map_or(kept, |(_, body)| body),
            )));
            if let Some((name, _)) = definition {
                summary
                    .definitions
                    .push((hash(name), Digest::of(&numbered)));
            }
            if definition.is_some() || kept.trim_ascii().is_empty() {
                let lines = piece
                    .lines()
                    .zip(number..)
                    .filter(|(line, _)| !line.trim_ascii().is_empty());
                passed.extend(lines.map(|(line, number)| (number, indentation(line))));
            } else {
                // gcc does not call an indentation misleading if a line with less of it comes between.
                for (number, indented_by) in
                    passed.drain(..).filter(|_| !indentation(kept).is_empty())
                {
                    code.extend([&number.to_le_bytes(), indented_by, b"\0"].concat());
                }
                code.extend(numbered);
            }
            number += piece.iter().filter(|&&byte| byte == b'\n').count();
        }
        summary.code = Digest::of(&code);
        summary.words = words.into_iter().collect();
        summary
    }
}

fn indentation(line: &[u8]) -> &[u8] {
    &line[..line.len() - line.trim_ascii_start().len()]
}

/// A backslash at the end of a line can stand in the middle of a name.
fn unspliced(text: &[u8]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(text.len());
    for line in text.lines_with_terminator() {
        joined.extend_from_slice(line.trim_ascii_end().strip_suffix(b"\\").unwrap_or(line));
    }
    joined
}

/// Splits a file into whole lines. Those that a backslash joins stay together, and so do those of a comment
/// that starts its line.
fn pieces(mut rest: &[u8], has_only_code: bool) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let indented_by = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
        let mut length = 0;
        if !has_only_code && rest[indented_by..].starts_with(b"/*") {
            let inside = indented_by + "/*".len();
            length = rest[inside..]
                .find("*/")
                .map_or(rest.len(), |at| inside + at);
        }
        for line in rest[length..].lines_with_terminator() {
            length += line.len();
            if !line.trim_ascii_end().ends_with(b"\\") {
                break;
            }
        }
        rest.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

/// Cuts off a comment that ends the piece, unless a compiler may read it or it may be no comment.
fn without_idle_comment(piece: &[u8]) -> &[u8] {
    let piece = piece.trim_ascii_end();
    let starts = [piece.find("//"), piece.find("/*")];
    let Some(start) = starts.into_iter().flatten().min() else {
        return piece;
    };
    let (code, comment) = piece.split_at(start);
    let inside = &comment["//".len()..];
    let ends_piece = match inside.find("*/") {
        Some(end) => comment.starts_with(b"/*") && end + "*/".len() == inside.len(),
        None => comment.starts_with(b"//") && !comment.contains(&b'\n'),
    };
    let is_in_string =
        code.contains(&b'\\') || code.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
    let has_odd_line_end = comment
        .lines()
        .any(|line| line.contains(&b'\r') || line.trim_ascii_end().ends_with(b"\\"));
    // gcc's `-Wimplicit-fallthrough` looks for this word.
    let may_be_read =
        comment.to_ascii_lowercase().contains_str("fall") || comment.contains_str("??");
    if ends_piece && !is_in_string && !code.contains(&b'\'') && !has_odd_line_end && !may_be_read {
        return code.trim_ascii_end();
    }
    piece
}

/// The name and the rest of a `#define`, if the piece is one and nothing else.
fn definition_in(piece: &[u8]) -> Option<(&[u8], &[u8])> {
    let directive = piece
        .trim_ascii_start()
        .strip_prefix(b"#")?
        .trim_ascii_start();
    let (keyword, rest) = split_name(directive);
    let (name, body) = split_name(rest.trim_ascii_start());
    let may_reach_further =
        body.starts_with(b"\\") || body.contains_str("/*") || body.contains_str("*/");
    let has_lone_return = piece.lines().any(|line| line.contains(&b'\r'));
    (keyword == b"define" && !name.is_empty() && !may_reach_further && !has_lone_return)
        .then_some((name, body))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn code(text: &str) -> Digest {
        Summary::of(text.as_bytes()).code
    }

    #[test]
    fn idle_comments_and_definitions_are_not_code() {
        let plain = code("\nint a;\n\n\nint b;\n");
        for text in [
            "// One.\nint a; // Two.\n/* Three\n */\nint b;  /* Four. */\r\n// Five.",
            "#define A \"x\" // Six.\nint a;\n#  define B(x) \\\n x\nint b;\n",
        ] {
            assert_eq!(code(text), plain, "{text}");
        }
    }

    #[test]
    fn what_a_compiler_may_read_is_code() {
        for text in [
            "// FALLS through@\n",
            "/* a */ int@ b;\n",
            "/* a\n*/ int@ b;\n",
            "x = 1; /* a\n// b */ int@ c;\n",
            "s = \"//\"; int@ a;\n",
            "c = '\"'; s = \"//\"; int@ a;\n",
            "// a\rint@ b;\n",
            "s = R\"(\n/* )\"; int@ a; /* */\n",
        ] {
            assert_ne!(
                code(&text.replace('@', "")),
                code(&text.replace('@', " x")),
                "{text}"
            );
        }
        assert_ne!(code("// a\n  b();\n"), code("  // a\n  b();\n"));
        assert_ne!(code("int a;\n"), code("\nint a;\n"));
    }

    proptest! {
        #[test]
        fn a_name_in_code_is_among_the_words(
            lines in prop::collection::vec("( ?(// c|/\\* c\n? \\*/|#define D d|x;|\"//\";))?\r?\n", 0..6),
            position in 0..6_usize,
        ) {
            let mut lines = lines;
            lines.insert(position.min(lines.len()), "na\\\nme; // c\n".into());
            let summary = Summary::of(lines.concat().as_bytes());
            prop_assert!(summary.words.contains(&hash(b"name")));
            prop_assert!(!summary.words.contains(&hash(b"D")));
            prop_assert_eq!(bstr::concat(pieces(lines.concat().as_bytes(), false)), lines.concat().into_bytes());
        }
    }
}
