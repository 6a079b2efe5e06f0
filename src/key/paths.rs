//! This file finds paths inside flags and messages, where no syntax marks their start and end.

use std::ops::Range;

use bstr::{BString, ByteSlice, ByteVec};

const ESCAPE: u8 = 0x1b;

/// Replaces `path` wherever it is a whole path, or the leading directories of one. So `/src`
/// matches in `-I/src/a`, but not in `/src2` or `/usr/src`.
pub fn replace_path(text: BString, path: &[u8], replacement: &[u8]) -> BString {
    let mut replaced = BString::default();
    let mut copied_up_to = 0;
    for start in text.find_iter(path) {
        let end = start + path.len();
        let name_goes_on = text.get(end).is_some_and(is_name_byte);
        if can_start_after(&text[..start]) && !name_goes_on {
            replaced.push_str(&text[copied_up_to..start]);
            replaced.push_str(replacement);
            copied_up_to = end;
        }
    }
    if copied_up_to == 0 {
        return text;
    }
    replaced.push_str(&text[copied_up_to..]);
    replaced
}

/// Whether a path can begin after this text. It can after a separator, a flag such as `-I`, or a
/// colour code, but not in the middle of another path.
pub fn can_start_after(before: &[u8]) -> bool {
    // A `>` ends the token of a base, which is the start of a path too.
    let is_path_byte = |byte: &&u8| is_name_byte(byte) || b"/>".contains(byte);
    let attached_length = before.iter().rev().take_while(is_path_byte).count();
    let (earlier, attached) = before.split_at(before.len() - attached_length);
    if attached.is_empty() {
        return true;
    }
    if attached.contains(&b'/') {
        return false;
    }
    let is_flag = attached.starts_with(b"-");
    // In a colour code such as `ESC[01m` or `ESC[01;31m`, the attached text is `01m` or `31m`.
    let may_end_colour_code = matches!(earlier.last(), Some(b'[' | b';'));
    is_flag || (may_end_colour_code && earlier.contains(&ESCAPE))
}

/// Whether `text[found]` is surely no path's beginning. This holds for binary files too, where any
/// byte can come before a path.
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
