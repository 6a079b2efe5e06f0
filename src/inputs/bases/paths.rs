//! This file finds paths inside flags and messages, where no syntax marks their start and end.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use bstr::{BString, ByteSlice, ByteVec};

const ESCAPE: u8 = 0x1b;

/// Replaces `path` wherever it is a whole path, or the leading directories of one. So `/src`
/// matches in `-I/src/a`, but not in `/src2` or `/usr/src`.
pub fn replace_path(text: BString, path: &[u8], replacement: &[u8]) -> BString {
    let places = text
        .find_iter(path)
        .map(|start| (start..start + path.len(), replacement));
    replace_whole_paths(&text, places).unwrap_or(text)
}

/// Like [`replace_path`] for each path and its replacement, in one pass over the text.
pub fn replace_paths(text: BString, replacements: &HashMap<BString, BString>) -> BString {
    let automaton = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(replacements.keys())
        .expect("paths take less than gigabytes");
    let ranges = automaton.find_iter(&text).map(|found| found.range());
    let places = ranges.map(|range| (range.clone(), &replacements[text[range].as_bstr()][..]));
    replace_whole_paths(&text, places).unwrap_or(text)
}

/// `places` are in order, and do not overlap. Returns `None` if none of them is a path.
fn replace_whole_paths<'a>(
    text: &[u8],
    places: impl Iterator<Item = (Range<usize>, &'a [u8])>,
) -> Option<BString> {
    let first_escape = LazyCell::new(|| text.find_byte(ESCAPE));
    let mut replaced = BString::default();
    let mut copied_up_to = 0;
    for (Range { start, end }, replacement) in places {
        let name_goes_on = text.get(end).is_some_and(is_name_byte);
        let may_be_coloured = first_escape.is_some_and(|escape| escape < start);
        if !name_goes_on && can_start_after(&text[..start], may_be_coloured) {
            replaced.push_str(&text[copied_up_to..start]);
            replaced.push_str(replacement);
            copied_up_to = end;
        }
    }
    if copied_up_to == 0 {
        return None;
    }
    replaced.push_str(&text[copied_up_to..]);
    Some(replaced)
}

/// Whether a path can begin after this text. It can after a separator, a flag such as `-I`, or a
/// colour code, but not in the middle of another path.
pub fn can_start_after(before: &[u8], may_be_coloured: bool) -> bool {
    // A `>` ends the token of a base, which is the start of a path too.
    let is_attached = |byte: &&u8| is_name_byte(byte) || **byte == b'>';
    let attached_length = before.iter().rev().take_while(is_attached).count();
    let (earlier, attached) = before.split_at(before.len() - attached_length);
    if earlier.ends_with(b"/") {
        return false;
    }
    if attached.is_empty() {
        return true;
    }
    let is_flag = attached.starts_with(b"-");
    // In a colour code such as `ESC[01m` or `ESC[01;31m`, the attached text is `01m` or `31m`.
    let may_end_colour_code = matches!(earlier.last(), Some(b'[' | b';'));
    is_flag || (may_end_colour_code && may_be_coloured)
}

/// Whether `text[found]` is surely only a part of a longer path or name. The test is safe for binary
/// files too, where any byte can come before a path.
pub fn is_inside_longer_path(text: &[u8], found: Range<usize>) -> bool {
    let before = &text[..found.start];
    let name_length = before
        .iter()
        .rev()
        .take_while(|it| is_name_byte(it))
        .count();
    let (earlier, name) = before.split_at(before.len() - name_length);
    let follows_directory = !name.is_empty() && earlier.ends_with(b"/");
    let follows_base = before.ends_with(b">") || before.ends_with(b".");
    follows_directory || follows_base || text.get(found.end).is_some_and(is_name_byte)
}

fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-+~@".contains(byte) || !byte.is_ascii()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_text_may_hold_the_path_in_many_places_where_none_begins() {
        for part in ["/src", " a;b/src"] {
            let middle = part.repeat(300_000);
            let replaced = replace_path(format!("/usr{middle} /src").into(), b"/src", b"<>");
            assert!(replaced == format!("/usr{middle} <>"), "{part}");
        }
    }

    #[test]
    fn many_paths_are_replaced_in_a_long_text() {
        let paths_in =
            |top| (0..30_000).map(move |number| BString::from(format!("{top}/h{number}")));
        let replacements = paths_in(".").zip(paths_in("<>")).collect();
        let messages = |top| bstr::join(": warning: this is unused\n", paths_in(top));
        assert!(replace_paths(messages(".").into(), &replacements) == messages("<>"));
    }

    proptest! {
        #[test]
        fn paths_are_replaced_together_as_they_are_one_by_one(
            text in "(\\./a|\\./ab|\\./b/c|-I|\x1b\\[1m|[ /;:x]){0,10}",
        ) {
            let pair = |path| (format!("./{path}").into(), format!("X/{path}").into());
            let replacements: HashMap<BString, BString> = ["a", "ab", "b/c"].map(pair).into();
            let mut expected = BString::from(text.as_str());
            for (path, replacement) in &replacements {
                expected = replace_path(expected, path, replacement);
            }
            prop_assert_eq!(replace_paths(text.into(), &replacements), expected);
        }
    }
}
