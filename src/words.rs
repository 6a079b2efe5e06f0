//! Splits text into words, as the shell and as option files do.

use bstr::{BString, ByteSlice};

/// The words that `sh` makes of a line of quotes and plain text. `None` if it would do anything more.
pub fn of_shell_line(line: &[u8]) -> Option<Vec<BString>> {
    let (mut words, mut word) = (Vec::new(), None::<BString>);
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' | b'\t' => words.extend(word.take()),
            b'\\' => word.get_or_insert_default().push(bytes.next()?),
            b'\'' | b'"' => read_quoted(byte, &mut bytes, word.get_or_insert_default())?,
            b'#' | b'~' if word.is_none() => return None,
            _ if b"$`;&|<>()*?[{\n\0".contains(&byte) => return None,
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    Some(words)
}

fn read_quoted(quote: u8, bytes: &mut impl Iterator<Item = u8>, word: &mut BString) -> Option<()> {
    loop {
        match (quote, bytes.next()?) {
            (_, 0) | (b'"', b'$' | b'`') => return None,
            (b'"', b'\\') => match bytes.next()? {
                escaped @ (b'$' | b'`' | b'"' | b'\\') => word.push(escaped),
                0 | b'\n' => return None,
                other => word.extend([b'\\', other]),
            },
            (_, byte) if byte == quote => return Some(()),
            (_, byte) => word.push(byte),
        }
    }
}

/// The words of an option file. nvcc's know only the quote `"`; the host compiler's also know `'`.
pub fn of_option_file(text: &[u8], quotes: &[u8]) -> Vec<BString> {
    let (mut words, mut word, mut open) = (Vec::new(), None::<BString>, None);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.get_or_insert_default().extend(bytes.next()),
            _ if open == Some(byte) => open = None,
            _ if open.is_none() && quotes.contains(&byte) => {
                open = Some(byte);
                word.get_or_insert_default();
            }
            _ if open.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words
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
    fn option_files_take_quotes_escapes_and_crlf() {
        let words = of_option_file(b"-DA=\"x y\"\r\n-DB=a\\ b 'c d'\r\n", b"\"");
        assert_eq!(words, ["-DA=x y", "-DB=a b", "'c", "d'"]);
    }

    proptest! {
        #[test]
        fn an_accepted_line_splits_as_in_sh(line in prop::collection::vec(prop::sample::select(&b"ab  \"\"''\\\\=$#~!}]\xff"[..]), 0..14)) {
            if let Some(words) = of_shell_line(&line) {
                let script = [b"printf '%s\\0' first ", &line[..]].concat();
                let printed = std::process::Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).output().unwrap().stdout;
                let expected: Vec<_> = printed.split_str("\0").skip(1).collect();
                prop_assert_eq!(words, &expected[..expected.len() - 1]);
            }
        }
    }
}
