//! This file finds where the host source may be cut, so that its first part is precompiled.
//!
//! gcc itself refuses a cut inside a declaration, so the count of braces here only spares it such attempts.
//! It does not check for state that a precompiled header loses. So a cut is allowed only where every
//! attribute before it is known to be safe, and every pragma is known and has been undone.

use std::collections::BTreeMap;

use bstr::{ByteSlice, ByteVec};

use super::safe_attributes;
use crate::cpp::lexer::{self, Holds, Tokens};

/// These pragmas act on the next statement alone, or mean nothing to gcc.
const STATELESS: &[&[&str]] = &[
    &["unroll"],
    &["nounroll"],
    &["GCC", "unroll"],
    &["GCC", "ivdep"],
    &["clang"],
    &["omp", "parallel"],
    &["omp", "for"],
    &["omp", "simd"],
    &["omp", "atomic"],
    &["omp", "critical"],
];

/// What the directives of a text have done so far.
#[derive(Default)]
struct Directives {
    /// How many `#if` are open, and how many were when the skipping of `#if 0` began.
    conditions: usize,
    skipped_from: Option<usize>,
    /// For each kind of state, how often it has been pushed and not popped.
    pushed: BTreeMap<&'static str, usize>,
    /// The pragmas that turn a warning off for the rest of the text.
    lasting: Vec<u8>,
}

impl Directives {
    /// Returns `None` after a directive that no cut may follow.
    fn follow(&mut self, line: &[u8], words: &[&str]) -> Option<()> {
        match words {
            ["if" | "ifdef" | "ifndef", ..] => {
                if words == ["if", "0"] {
                    self.skipped_from.get_or_insert(self.conditions);
                }
                self.conditions += 1;
            }
            ["endif"] => {
                self.conditions = self.conditions.checked_sub(1)?;
                self.skipped_from = self.skipped_from.filter(|&from| from < self.conditions);
            }
            ["define" | "undef", ..] => {}
            // cudafe++ adds this one. It undoes its pragmas, and its content is in the header's key.
            ["include", "\"crt/host_runtime.h\""] => {}
            ["pragma", ..] if self.skipped_from.is_some() => {}
            ["pragma", pragma @ ..] if self.conditions == 0 => self.follow_pragma(line, pragma)?,
            _ => return None,
        }
        Some(())
    }

    fn follow_pragma(&mut self, line: &[u8], words: &[&str]) -> Option<()> {
        let (kind, change) = match words {
            ["GCC", "diagnostic", "ignored", _] => {
                if self.depth("warnings") == 0 {
                    self.lasting.push_str(line);
                }
                return Some(());
            }
            ["GCC", "diagnostic", change] => ("warnings", *change),
            ["GCC", "visibility", change, ..] => ("visibility", *change),
            ["pack", "(", change @ ("push" | "pop"), ")"] => ("packing", *change),
            ["pack", "(", "push", ",", number, ")"] if number.parse::<u8>().is_ok() => {
                ("packing", "push")
            }
            ["GCC", "push_options"] => ("options", "push"),
            ["GCC", "pop_options"] => ("options", "pop"),
            ["GCC", "target", ..] => return (self.depth("options") > 0).then_some(()),
            _ => {
                return STATELESS
                    .iter()
                    .any(|known| words.starts_with(known))
                    .then_some(());
            }
        };
        let depth = self.pushed.entry(kind).or_default();
        *depth = match change {
            "push" => *depth + 1,
            "pop" => depth.checked_sub(1)?,
            _ => return None,
        };
        Some(())
    }

    fn depth(&self, kind: &str) -> usize {
        self.pushed.get(kind).copied().unwrap_or(0)
    }

    fn are_at_rest(&self) -> bool {
        self.conditions == 0 && self.pushed.values().all(|&depth| depth == 0)
    }
}

/// Calls `visit` for each line that is neither a directive nor skipped, with its offset. It ends at a
/// line that no cut may follow.
fn walk(text: &[u8], mut visit: impl FnMut(usize, &lexer::Line, &Directives)) -> Directives {
    let mut directives = Directives::default();
    let mut offset = 0;
    for line in lexer::lines(text) {
        let directive = line.text.trim_ascii_start().strip_prefix(b"#");
        if let Some(directive) = directive.filter(|_| line.holds == Holds::Code) {
            let words =
                Vec::from_iter(Tokens::new(directive).map(|word| word.to_str().unwrap_or("?")));
            if directives.follow(line.text, &words).is_none() {
                break;
            }
        } else if directives.skipped_from.is_none() {
            if line.holds != Holds::Marker && !safe_attributes::has_only_safe(line.text) {
                break;
            }
            visit(offset, &line, &directives);
        }
        offset += line.text.len();
    }
    directives
}

/// The offsets of the line markers before which the text may be cut, in rising order.
pub fn allowed(text: &[u8]) -> Vec<usize> {
    let mut cuts = Vec::new();
    let mut open_braces = 0_isize;
    let mut has_ended_declaration = false;
    walk(text, |offset, line, directives| match line.holds {
        Holds::Marker if open_braces == 0 && has_ended_declaration && directives.are_at_rest() => {
            cuts.push(offset);
        }
        Holds::Code => {
            let code = line.text.trim_ascii_end();
            has_ended_declaration = code.ends_with(b";") || code.ends_with(b"}");
            if code.find_byteset("{}").is_some() {
                let count = |sign: &[u8]| Tokens::new(code).filter(|token| *token == sign).count();
                open_braces += count(b"{") as isize - count(b"}") as isize;
            }
        }
        _ => {}
    });
    cuts
}

/// The pragmas of the first part that must be repeated before the second, since gcc before 15 forgets them.
pub fn lasting_pragmas(first_part: &[u8]) -> Vec<u8> {
    walk(first_part, |_, _, _| {}).lasting
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows_cut_after(first_part: &str) -> bool {
        let text = format!("{first_part}\n# 1 \"b.h\"\nint b;\n");
        allowed(text.as_bytes()).contains(&(first_part.len() + 1))
    }

    #[test]
    fn a_cut_needs_every_declaration_and_pragma_to_have_ended() {
        for first_part in [
            "int a;",
            "const char* a = \"{\";\nvoid f() {\n#pragma unroll\n}",
            "#pragma pack ( push , 1 )\nint a;\n#pragma pack(pop)",
            "#pragma GCC push_options\n#pragma GCC target(\"avx\")\nint a;\n#pragma GCC pop_options",
            "int a;\n#if 0\n{\n#pragma anything\n#endif",
        ] {
            assert!(allows_cut_after(first_part), "{first_part}");
        }
        for first_part in [
            "namespace n {\nint a;",
            "template <class T>",
            "#pragma pack(1)\nint a;",
            "#pragma pack(push, 1)\nint a;",
            "#pragma GCC visibility push(hidden)\nint a;",
            "#pragma GCC optimize(\"O0\")\nint a;",
            "#pragma GCC diagnostic push\nint a;",
            "#pragma GCC diagnostic pop\nint a;",
            "#pragma GCC diagnostic error \"-Wshadow\"\nint a;",
            "#pragma GCC push_options\n#pragma GCC optimize(\"O3\")\nint a;\n#pragma GCC pop_options",
            "S a __attribute((init_priority(200)));\nint b;",
            "#pragma weak a\nint a;",
            "#include <a.h>\nint a;",
            "int a;\n#if 0\n#else\n#pragma pack(1)\n#endif",
            "int a;\n#ifdef A",
        ] {
            assert!(!allows_cut_after(first_part), "{first_part}");
        }
    }

    #[test]
    fn only_the_warnings_that_stay_off_are_repeated() {
        let lasting = "#pragma GCC diagnostic ignored \"-Wa\"\n";
        let undone = "#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored \"-Wb\"\n#pragma GCC diagnostic pop\n";
        assert_eq!(
            lasting_pragmas(format!("{undone}{lasting}{undone}").as_bytes()).as_bstr(),
            lasting
        );
    }

    proptest! {
        #[test]
        fn every_cut_is_at_a_marker(
            text in "(# 1 \"a\"\n|#if 0\n|#endif\n|#pragma pack\\((push|pop)\\)\n|R\"\\(|\\)\"|[{};\n#])*",
        ) {
            for cut in allowed(text.as_bytes()) {
                prop_assert!(text[cut..].starts_with("# ") && text[..cut].ends_with('\n'));
            }
        }
    }
}
