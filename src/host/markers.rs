//! Line markers in preprocessed text: `# 12 "file.h" 1 3`.

use std::collections::HashSet;
use std::ops::Range;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::memmem;

#[derive(PartialEq, Debug)]
pub struct Marker<'a> {
    /// Where the name stands in the text, without its quotes.
    pub name_at: Range<usize>,
    /// As written, with escapes.
    pub name: &'a [u8],
    pub enters: bool,
    pub is_system: bool,
}

/// The marker that the line at `start` is, if it is one with a name.
pub fn at(text: &[u8], start: usize) -> Option<Marker<'_>> {
    let rest = text.get(start..)?;
    let line = &rest[..rest.find_byte(b'\n').unwrap_or(rest.len())];
    let numbered = line
        .strip_prefix(b"# ")
        .or_else(|| line.strip_prefix(b"#line "))?;
    let digits = numbered
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let quoted = numbered[digits..]
        .strip_prefix(b" \"")
        .filter(|_| digits > 0)?;
    let (name, flags) = quoted.rsplit_once_str("\"")?;
    let name_start = start + line.len() - quoted.len();
    let is_flags = flags.iter().all(|byte| b" 1234".contains(byte));
    is_flags.then(|| Marker {
        name_at: name_start..name_start + name.len(),
        name,
        enters: flags.contains(&b'1'),
        is_system: flags.contains(&b'3'),
    })
}

pub fn all(text: &[u8]) -> impl Iterator<Item = Marker<'_>> {
    [0].into_iter()
        .chain(memmem::find_iter(text, "\n#").map(|newline| newline + 1))
        .filter_map(|start| at(text, start))
}

/// The source, then each file as it was entered, with repeats.
pub fn entered(text: &[u8]) -> impl Iterator<Item = Marker<'_>> {
    let real = |(index, marker): &(usize, Marker)| {
        (*index == 0 || marker.enters) && !is_built_in(marker.name)
    };
    all(text).enumerate().filter(real).map(|(_, marker)| marker)
}

/// Every file that a position in the text can name, unescaped.
pub fn named_files(text: &[u8]) -> HashSet<BString> {
    let names: HashSet<&[u8]> = all(text).map(|marker| marker.name).collect();
    names
        .into_iter()
        .filter(|name| !is_built_in(name) && !name.ends_with(b"//"))
        .map(unescape)
        .collect()
}

/// `<built-in>` and `<command-line>`, in any language.
fn is_built_in(name: &[u8]) -> bool {
    name.starts_with(b"<") && name.ends_with(b">") && !name.contains(&b'/')
}

pub fn unescape(name: &[u8]) -> BString {
    let (mut plain, mut rest) = (BString::default(), name);
    loop {
        let (byte, length) = match rest {
            [] => return plain,
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ..,
            ] => ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', escaped, ..] => (*escaped, 2),
            [byte, ..] => (*byte, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
}

/// The text with each marker's name passed through `rename`.
pub fn rename(text: &[u8], mut rename: impl FnMut(&[u8]) -> BString) -> Vec<u8> {
    let (mut renamed, mut copied) = (Vec::with_capacity(text.len()), 0);
    let mut known = std::collections::HashMap::new();
    for marker in all(text) {
        renamed.push_str(&text[copied..marker.name_at.start]);
        renamed.push_str(
            known
                .entry(marker.name)
                .or_insert_with(|| rename(marker.name)),
        );
        copied = marker.name_at.end;
    }
    renamed.push_str(&text[copied..]);
    renamed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_entered_files_are_listed() {
        let text =
            b"# 0 \"a.cu\"\n# 1 \"<built-in>\" 1\n# 1 \"s.h\" 1 3 4\n# 5 \"fake.y\"\n#pragma x\n# 2 \"a.cu\" 2\n";
        let files: Vec<_> = entered(text)
            .map(|marker| (marker.name.to_str().unwrap(), marker.is_system))
            .collect();
        assert_eq!(files, [("a.cu", false), ("s.h", true)]);
    }

    proptest! {
        #[test]
        fn any_name_survives_escaping(name: Vec<u8>) {
            let escaped: String = name.iter().map(|&byte| match byte {
                b'"' | b'\\' => format!("\\{}", byte as char),
                b' '..=b'~' => (byte as char).into(),
                _ => format!("\\{byte:03o}"),
            }).collect();
            let line = format!("int x;\n# 7 \"{escaped}\" 1\n");
            prop_assert_eq!(all(line.as_bytes()).map(|marker| unescape(marker.name)).collect::<Vec<_>>(), [name]);
        }

        #[test]
        fn renaming_to_the_same_changes_nothing(text in "([#\" 1\\\\\na]|# 1 \"|\"\n){0,30}") {
            prop_assert_eq!(rename(text.as_bytes(), |name| name.into()), text.as_bytes());
        }
    }
}
