//! This file takes the device code out of the source that cudafe++ writes for the host compiler.
//!
//! cudafe++ keeps the body of each kernel and device function there, between `#if 0` and `#endif`.

use bstr::ByteVec;

use crate::cpp::lexer::{self, Holds, Line};

/// Returns the source without the lines that stand in `#if 0`, for use in a key. The other lines
/// keep their columns, but not their numbers.
pub fn without_device_code(source: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(source.len());
    // Where the lines begin that the compiler is sure to skip.
    let mut body_start = None;
    for line in lexer::lines(source) {
        let is = |directive: &str| line.holds == Holds::Code && line.text == directive.as_bytes();
        if may_end_skipping(&line)
            && let Some(start) = body_start.take()
            && is("#endif\n")
        {
            kept.truncate(start);
        }
        kept.push_str(line.text);
        if is("#if 0\n") {
            body_start = Some(kept.len());
        }
    }
    kept
}

/// Compilers differ in how they read a raw string among skipped lines.
fn may_end_skipping(line: &Line) -> bool {
    let directive = line.text.trim_ascii_start().strip_prefix(b"#");
    let is_other_directive =
        directive.is_some_and(|name| !name.trim_ascii_start().starts_with(b"pragma "));
    (is_other_directive && line.holds != Holds::Marker) || lexer::may_open_raw_string(line.text)
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;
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
