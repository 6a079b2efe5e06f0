//! This file reads the one kind of script whose whole effect shows in its text: `exec WORDS... "$@"`.

use bstr::{BString, ByteSlice};

use super::words;

/// Returns the words that the script puts before its arguments, or `None` if it does anything more.
pub fn handed_over(script: &[u8]) -> Option<Vec<BString>> {
    let interpreter = script.lines().next()?.strip_prefix(b"#!")?;
    let is_shell = |word: &[u8]| {
        ["sh", "bash", "dash"]
            .iter()
            .any(|shell| crate::base::os::file_name(word) == shell)
    };
    if !interpreter.fields_with(char::is_whitespace).any(is_shell) {
        return None;
    }
    let lines = script.lines().map(<[u8]>::trim_ascii);
    let mut commands = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    let only_command = commands.next().filter(|_| commands.next().is_none())?;
    let literal = only_command
        .strip_prefix(b"exec ")?
        .strip_suffix(b" \"$@\"")?;
    words::of_shell_line(literal).filter(|words| !words.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
