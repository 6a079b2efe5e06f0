//! This file reads the depfiles that gcc and clang write, and moves them to another checkout.
//!
//! Both compilers break the rule's lines by the lengths of its paths. So a rule is stored on one line,
//! and is broken again once it has the caller's paths.

use bstr::{BString, ByteSlice, ByteVec};
use serde::{Deserialize, Serialize};

/// A depfile spells a path that has one of these in another way than it is.
pub const ESCAPED_BYTES: &[u8] = b" \t#$:\\";

const GCC_COLUMNS: usize = 72;
/// clang's limit is 75, and it leaves room for ` \`.
const CLANG_COLUMNS: usize = 73;

/// Whose way of breaking lines a depfile has. This type is stored.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Dialect {
    Gcc,
    Clang,
}

/// A depfile as it is stored.
#[derive(PartialEq, Debug, Serialize, Deserialize)]
pub enum StoredDepfile {
    Verbatim(BString),
    /// The paths are portable, and the first rule is on one line.
    Portable(BString, Dialect),
}

impl StoredDepfile {
    /// The text stays as it is unless this file can break its lines exactly as the compiler did.
    pub fn new(text: &[u8], dialect: Dialect, portable: impl Fn(&[u8]) -> BString) -> Self {
        let joined = text.replace(dialect.line_break(), " ");
        let portable_text = portable(&joined);
        if portable_text != joined && dialect.break_lines(&joined) == text {
            return Self::Portable(portable_text, dialect);
        }
        Self::Verbatim(text.into())
    }

    pub fn render(self, local: impl Fn(&[u8]) -> BString) -> Vec<u8> {
        match self {
            Self::Verbatim(text) => text.into(),
            Self::Portable(text, dialect) => dialect.break_lines(&local(&text)),
        }
    }
}

impl Dialect {
    fn line_break(self) -> &'static str {
        match self {
            Self::Gcc => " \\\n ",
            Self::Clang => " \\\n  ",
        }
    }

    fn break_lines(self, text: &[u8]) -> Vec<u8> {
        let (rule, later_rules) = text.split_at(text.find_byte(b'\n').unwrap_or(text.len()));
        let mut broken = Vec::new();
        let mut column = 0;
        let mut is_target = true;
        for word in escaped_words(rule) {
            let is_last_target = is_target && word.ends_with(b":");
            let width = self.width(word, is_target) - usize::from(is_last_target);
            if broken.is_empty() {
                column = width;
            } else if self.fits(column, width, is_target) {
                broken.push(b' ');
                column += 1 + width;
            } else {
                broken.push_str(self.line_break());
                column = self.indentation(is_target) + width;
            }
            broken.push_str(word);
            column += usize::from(is_last_target);
            is_target &= !is_last_target;
        }
        broken.push_str(later_rules);
        broken
    }

    /// clang measures a prerequisite before it escapes it.
    fn width(self, word: &[u8], is_target: bool) -> usize {
        match self {
            Self::Clang if !is_target => unescape(word).len(),
            _ => word.len(),
        }
    }

    fn fits(self, column: usize, width: usize, is_target: bool) -> bool {
        match self {
            Self::Gcc => column + width <= GCC_COLUMNS,
            Self::Clang => column + width + usize::from(!is_target) <= CLANG_COLUMNS,
        }
    }

    /// The column at which the compiler thinks that a continued line begins.
    fn indentation(self, is_target: bool) -> usize {
        match self {
            Self::Gcc => 1,
            Self::Clang if is_target => 2,
            Self::Clang => 3,
        }
    }
}

/// Returns the prerequisites of the first rule in `text`. Its targets must have no `: ` in them.
pub fn prerequisites(text: &[u8]) -> Option<Vec<BString>> {
    let joined = text.replace("\\\n", " ");
    let (_, names) = joined.lines().next()?.split_once_str(": ")?;
    let words = escaped_words(names).filter(|word| !word.is_empty());
    Some(words.map(unescape).collect())
}

/// Splits a line at each space that has no backslash before it.
fn escaped_words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut previous = 0;
    line.split(move |&byte| std::mem::replace(&mut previous, byte) != b'\\' && byte == b' ')
}

fn unescape(mut word: &[u8]) -> BString {
    let mut name = BString::default();
    while let [b'\\', byte @ (b' ' | b'\t' | b'#' | b':'), rest @ ..]
    | [b'$', byte @ b'$', rest @ ..]
    | [byte, rest @ ..] = word
    {
        name.push(*byte);
        word = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_rule_that_is_broken_in_an_unknown_way_stays_as_it_is() {
        let text = b"a.o: /src/a.c \\\n /src/a.h\n";
        let stored =
            StoredDepfile::new(text, Dialect::Gcc, |text| text.replace("/src", "<>").into());
        assert_eq!(stored, StoredDepfile::Verbatim(text.into()));
    }

    proptest! {
        #[test]
        fn names_survive_escapes_and_line_breaks(
            names in prop::collection::vec("[ab/ #$é]{1,40}", 1..6),
            dialect in prop::sample::select(&[Dialect::Gcc, Dialect::Clang]),
        ) {
            let escape = |name: &String| name.replace(' ', "\\ ").replace('#', "\\#").replace('$', "$$");
            let escaped: Vec<String> = names.iter().map(escape).collect();
            let rules = format!("a.o: {}\nphony.h:\n", escaped.join(" "));
            let broken = dialect.break_lines(rules.as_bytes());
            prop_assert_eq!(prerequisites(&broken).unwrap(), names);

            let stored = StoredDepfile::new(&broken, dialect, |text| text.replace("a", "<>").into());
            prop_assert!(matches!(stored, StoredDepfile::Portable(..)));
            prop_assert_eq!(stored.render(|text| text.replace("<>", "a").into()), broken);
        }
    }
}
