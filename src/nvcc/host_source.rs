//! This file takes the device code out of the source that cudafe++ writes for the host compiler.
//!
//! cudafe++ keeps the body of each kernel and device function there, between `#if 0` and `#endif`.

use bstr::{ByteSlice, ByteVec};

const OPENING: &str = "\n#if 0\n";
const CLOSING: &str = "#endif\n";

/// Returns the source without the lines that stand in `#if 0`, for use in a key. The other lines
/// keep their columns, but not their numbers.
pub fn without_device_code(source: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(source.len());
    let mut rest = source;
    while let Some((before, after)) = rest.split_once_str(OPENING) {
        kept.push_str(before);
        kept.push_str(OPENING);
        rest = after_skipped_lines(after).unwrap_or(after);
    }
    kept.push_str(rest);
    kept
}

/// Returns the text from the next `#endif` on, if the compiler is sure to skip all lines before it.
fn after_skipped_lines(text: &[u8]) -> Option<&[u8]> {
    let lines = text.lines_with_terminator();
    let skipped = lines.take_while(|line| !may_end_skipping(line));
    let rest = &text[skipped.map(<[u8]>::len).sum()..];
    rest.starts_with_str(CLOSING).then_some(rest)
}

/// Two raw strings could hold `#if 0` and `#endif` as data, with real code between them.
fn may_end_skipping(line: &[u8]) -> bool {
    let is_other_directive = |directive: &[u8]| {
        let name = directive.trim_ascii_start();
        let is_line_marker = name.first().is_some_and(u8::is_ascii_digit);
        !is_line_marker && !name.starts_with(b"line ") && !name.starts_with(b"pragma ")
    };
    let directive = line.trim_ascii_start().strip_prefix(b"#");
    directive.is_some_and(is_other_directive) || line.contains_str("R\"")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_that_may_be_compiled_stay() {
        for source in [
            "\n#if 0\na\n#else\nb\n#endif\n",
            "\n#if 0\na\n  # elif 1\nb\n#endif\n",
            "R\"(\n#if 0\n)\"; a; R\"(\n#endif\n)\"\n",
            "\n#if 0\na\n",
            "\n#if 01\na\n#endif\n",
        ] {
            assert_eq!(without_device_code(source.as_bytes()).as_bstr(), source);
        }
    }

    proptest! {
        #[test]
        fn only_the_bodies_go(
            parts in prop::collection::vec(
                ("([a-z {};]*\n){1,3}", "(([a-z {};]*|# 7|# 7 \"a.cu\"|#pragma unroll)\n){0,4}"),
                0..4,
            ),
        ) {
            let mut source = String::new();
            let mut expected = String::new();
            for (host, body) in parts {
                source += &format!("{host}#if 0\n{body}#endif\n");
                expected += &format!("{host}#if 0\n#endif\n");
            }
            prop_assert_eq!(without_device_code(source.as_bytes()), expected.into_bytes());
        }
    }
}
