//! This file searches preprocessed text for signs that a compile depends on more than that text: on
//! macros that the compiler expands later, and on files that the assembler reads.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use crate::base::words::is_identifier_byte;
use crate::cpp::lexer::{self, Holds, Tokens, is_string};

pub const READING_DIRECTIVES: [&str; 4] = [".incbin", ".include ", ".include\t", ".include\""];

/// Whether one of the macros is named in a `#pragma`. The preprocessed text can leave a macro
/// unexpanded there, and the compiler expands it later.
pub fn pragma_names_any(text: &[u8], macros: &[BString]) -> bool {
    let macros: HashSet<&[u8]> = macros.iter().map(|name| &name[..]).collect();
    let mut rest = text;
    while let Some(start) = rest.find("#pragma") {
        let pragma = rest[start..].lines().next().unwrap_or_default();
        let mut words = pragma.split(|byte| !is_identifier_byte(byte));
        if words.any(|word| macros.contains(word)) {
            return true;
        }
        rest = &rest[start + pragma.len()..];
    }
    false
}

/// Whether a pragma changes the macros that describe the target or the optimisation, which `gcc -E`
/// does not follow. gcc's own headers for intrinsics do so, but include nothing because of it.
pub fn changes_target_macros(text: &[u8]) -> bool {
    lexer::code_lines(text).any(|line| {
        let (file, is_system) = (line.position.file, line.position.is_system);
        let pragma = line.text.trim_ascii_start().strip_prefix(b"#pragma GCC ");
        let changes = |rest: &[u8]| rest.starts_with(b"target") || rest.starts_with(b"optimize");
        let is_for_intrinsics = || {
            file.ends_with(b"intrin.h")
                || file.ends_with(b"/mm3dnow.h")
                || file.contains_str("/include/arm_")
        };
        pragma.is_some_and(changes) && !(is_system && is_for_intrinsics())
    })
}

/// Whether gcc's compile may expand a macro that its `-E` has not, such as `__TIME__`. Only a pragma can
/// lead to that, and these are known not to.
pub fn may_expand_macros_later(text: &[u8]) -> bool {
    const HARMLESS: &[&str] = &[
        "GCC diagnostic ",
        "GCC visibility ",
        "GCC push_options",
        "GCC pop_options",
        "pack(",
        // These count only where they change the target's macros.
        "GCC target",
        "GCC optimize",
        // gcc passes over these, which are for other compilers.
        "clang ",
        "hd_warning_disable",
        "nv_",
        "unroll",
    ];
    let mut pragmas = lexer::code_lines(text)
        .filter_map(|line| line.text.trim_ascii_start().strip_prefix(b"#pragma "));
    pragmas.any(|pragma| !HARMLESS.iter().any(|known| pragma.starts_with_str(known)))
        || changes_target_macros(text)
}

/// Whether the assembler may be told to read a file, with `.incbin` or `.include`.
pub fn has_assembler_input(text: &[u8]) -> bool {
    let literals = joined_literals(text);
    READING_DIRECTIVES
        .iter()
        .any(|it| literals.contains_str(it))
}

/// The same for a text that is assembly itself. A macro there can put the dot before a directive's name.
pub fn assembly_has_input(text: &[u8]) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains_str("incbin") || READING_DIRECTIVES.iter().any(|it| text.contains_str(it))
}

/// Joins the contents of all string literals, because macros build directives from adjacent ones.
/// The result is in lower case, and has a space for each escape.
fn joined_literals(text: &[u8]) -> Vec<u8> {
    let mut joined = Vec::new();
    for line in lexer::code_lines(text) {
        let contents = if line.holds == Holds::RawString || line.ends_in_raw_string {
            vec![line.text]
        } else if line.text.contains(&b'"') {
            Tokens::new(line.text)
                .filter_map(content_of_string)
                .collect()
        } else {
            continue;
        };
        for content in contents {
            let mut bytes = content.iter();
            while let Some(byte) = bytes.next() {
                let is_escape = *byte == b'\\' && bytes.next().is_some();
                joined.push(if is_escape {
                    b' '
                } else {
                    byte.to_ascii_lowercase()
                });
            }
        }
    }
    joined
}

fn content_of_string(token: &[u8]) -> Option<&[u8]> {
    let (_prefix, quoted) = token.split_once_str("\"").filter(|_| is_string(token))?;
    quoted.strip_suffix(b"\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assembler_inputs_are_found_across_literals() {
        assert!(has_assembler_input(br#"asm(".inc" "BIN \"x\"");"#));
        assert!(has_assembler_input(b"asm(R\"(\n.include \"x.s\"\n)\");"));
        assert!(has_assembler_input(br#"c = '"'; asm(".in" "cbin x");"#));
        assert!(!has_assembler_input(
            b"set.include(x); puts(\"a.includes\");"
        ));
    }

    #[test]
    fn many_pragmas_are_searched_for_many_macros() {
        let macros: Vec<BString> = (0..50_000).map(|n| format!("M{n}").into()).collect();
        for separator in ["\n", " "] {
            let pragmas = format!("#pragma unroll N{separator}").repeat(50_000);
            let names_any = |end| pragma_names_any(format!("{pragmas}{end}").as_bytes(), &macros);
            assert!(!names_any("\nM7"));
            assert!(names_any("#pragma unroll M7"));
        }
    }

    #[test]
    fn each_of_many_target_pragmas_is_judged_by_its_own_file() {
        let pragma = "#pragma GCC target(\"avx\")\n";
        let header = format!("\n# 1 \"/gcc/avxintrin.h\" 1 3\n{}", pragma.repeat(100_000));
        assert!(!changes_target_macros(header.as_bytes()));
        let followed = format!("{header}# 2 \"a.c\" 2\n{pragma}");
        assert!(changes_target_macros(followed.as_bytes()));
        assert!(changes_target_macros(
            format!("{pragma}{header}").as_bytes()
        ));
    }
}
