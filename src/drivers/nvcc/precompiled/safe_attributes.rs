//! This file tells whether a line has only attributes that gcc keeps in a precompiled header.
//!
//! gcc stores most attributes in the declaration that they belong to. It keeps `init_priority`, and the
//! priority of a `constructor`, in a table that does not survive, and `optimize` changes later code too.

use bstr::ByteSlice;

use crate::cpp::lexer::{Tokens, is_word};

/// The names are spelled without their underscores. The last few are namespaces, and two of CUDA's that gcc ignores.
const SAFE: &str = "abi_tag access aligned alloc_align alloc_size always_inline artificial assume assume_aligned \
    cold const deprecated error externally_visible fallthrough flag_enum flatten format format_arg gnu_inline hot \
    leaf likely malloc may_alias maybe_unused mode no_sanitize no_sanitize_address no_unique_address noclone \
    nodiscard noinline nonnull nonstring noreturn nothrow packed pure returns_nonnull returns_twice sentinel \
    target transparent_union unavailable unlikely unused used vector_size visibility warn_unused \
    warn_unused_result warning weak weakref clang gnu host device";

pub fn has_only_safe(line: &[u8]) -> bool {
    if !line.contains_str("__attribute") && !line.contains_str("[[") {
        return true;
    }
    let mut previous: &[u8] = b"";
    let mut tokens = Tokens::new(line);
    while let Some(token) = tokens.next() {
        let is_safe = match (previous, token) {
            (_, b"__attribute" | b"__attribute__") => is_safe_list(&mut tokens, 0),
            (b"[", b"[") => is_safe_list(&mut tokens, 2),
            _ => true,
        };
        if !is_safe {
            return false;
        }
        // The brackets of a list that has been read must not start another.
        previous = if previous == b"[" { b"" } else { token };
    }
    true
}

/// Reads to the end of a list, of which `depth` brackets are open already. Its names stand inside two
/// brackets, and their arguments deeper. A list that goes on in the next line is not safe.
fn is_safe_list(tokens: &mut Tokens, mut depth: usize) -> bool {
    for token in tokens {
        match token {
            b"(" | b"[" => depth += 1,
            b")" | b"]" if depth <= 1 => return true,
            b")" | b"]" => depth -= 1,
            name if depth == 2 && is_word(name) => {
                let name = name.trim_with(|letter| letter == '_');
                if !SAFE.split_whitespace().any(|safe| safe.as_bytes() == name) {
                    return false;
                }
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_attribute_that_is_not_known_is_enough() {
        for line in [
            "int a[2][2]; const char* s = \"__attribute((x))\";",
            "__attribute((__noreturn__, aligned(sizeof(Any)))) void optimize();",
            "[[__nodiscard__]] [[__gnu__::__always_inline__]] constexpr T",
            "[[__gnu__::const, nodiscard(\"why\")]] int f();",
        ] {
            assert!(has_only_safe(line.as_bytes()), "{line}");
        }
        for line in [
            "S s __attribute((init_priority(200)));",
            "__attribute__((unused, __constructor__(101))) void f();",
            "[[nodiscard]] [[gnu::optimize(\"O3\")]] int f();",
            "[[using gnu: cold]] int f();",
            "int f() __attribute((",
        ] {
            assert!(!has_only_safe(line.as_bytes()), "{line}");
        }
    }
}
