//! This file tells whether code may ask for its own position, with `__builtin_LINE()` or a relative.
//!
//! In a default argument such a built-in gives the position of a caller, and only a compiler can tell
//! which places are callers. So a built-in counts for the whole text, with one exception. The
//! standard library and CCCL define a few *askers*, such as `source_location`, and most sources
//! include those without using them. They are harmless while nothing else names them.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use memchr::memmem;

use super::tokens::{Tokens, is_word};

const PREFIX: &[u8] = b"__builtin_";
const CUDA_ERROR_HEADER: &str = "/cuda/std/__exception/cuda_error.h";

/// Each known asker's name, and how the path of the header ends that defines it.
const KNOWN_ASKERS: &[(&str, &str)] = &[
    ("source_location", "/source_location"),
    ("cuda_error", CUDA_ERROR_HEADER),
    ("__format_cuda_error", CUDA_ERROR_HEADER),
    (THROWING_FUNCTION, CUDA_ERROR_HEADER),
];

/// CCCL calls this one in statements of its own, which get the position where they stand.
const THROWING_FUNCTION: &str = "__throw_cuda_error";

#[derive(PartialEq, Debug)]
pub enum Reach {
    /// Only positions in these files can be asked for. They are named as in the line markers.
    Files(BTreeSet<BString>),
    Anywhere,
}

pub fn reach(text: &[u8]) -> Reach {
    let mut builtins = memmem::find_iter(text, PREFIX);
    if !builtins.any(|at| starts_with_position_builtin(&text[at..])) {
        return Reach::Files(BTreeSet::new());
    }
    files_of_known_askers(text).map_or(Reach::Anywhere, Reach::Files)
}

/// Compilers name these built-ins in capitals, after the macros that they stand for.
fn starts_with_position_builtin(text: &[u8]) -> bool {
    text.strip_prefix(PREFIX).is_some_and(|name| {
        let is_in_capitals = name.first().is_some_and(u8::is_ascii_uppercase);
        (is_in_capitals && !name.starts_with(b"FUNCTION")) || name.starts_with(b"source_")
    })
}

/// `None` if a built-in or an asker is named outside the known places.
fn files_of_known_askers(text: &[u8]) -> Option<BTreeSet<BString>> {
    let mut files = BTreeSet::new();
    let mut tokens = Tokens::new(text);
    let mut previous: &[u8] = b"";
    // Whether only a name, perhaps with qualifiers, has been read since a statement began.
    let mut is_at_statement = false;
    while let Some(token) = tokens.next() {
        if is_unreadable(token) || starts_with_position_builtin(token) {
            return None;
        }
        if let Some((_, header)) = KNOWN_ASKERS
            .iter()
            .find(|(name, _)| token == name.as_bytes())
        {
            files.insert(BString::from(tokens.file));
            let next = tokens.clone().next()?;
            let is_class = matches!((previous, next), (b"class" | b"struct", b"{" | b":"));
            let is_function = matches!((previous, next), (b"void" | b"*", b"("));
            let is_call = token == THROWING_FUNCTION.as_bytes() && next == b"(";
            if (is_class || is_function) && tokens.file.ends_with_str(header) {
                skip_definition(&mut tokens, is_class)?;
            } else if !(is_call && is_at_statement && !is_word(previous)) {
                return None;
            }
        }
        let continues_name = token == b"::" || (is_word(token) && !is_word(previous));
        is_at_statement =
            matches!(token, b"{" | b";" | b"}") || (is_at_statement && continues_name);
        previous = token;
    }
    Some(files)
}

/// Comments and digraphs could hide a bracket.
fn is_unreadable(token: &[u8]) -> bool {
    matches!(token, b"//" | b"/*" | b"<%" | b"%>")
}

/// Reads up to the brace that ends a definition. `None` if that is in another file, or if the
/// definition declares something that can be used without its name: a friend, or a variable.
fn skip_definition(tokens: &mut Tokens, is_class: bool) -> Option<()> {
    let file = tokens.file;
    let mut depth = 0_usize;
    loop {
        let token = tokens.next().filter(|token| !is_unreadable(token))?;
        match token {
            _ if tokens.file != file => return None,
            b"friend" => return None,
            b";" if depth == 0 => return None,
            b"(" | b"{" => depth += 1,
            b")" | b"}" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if token == b"}" && depth == 0 {
            return (!is_class || tokens.clone().next()? == b";").then_some(());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIBRARY: &str = "# 1 \"/std/source_location\"
struct source_location { static source_location current(int line = __builtin_LINE()) { return {}; } };
# 1 \"/cccl/cuda/std/__exception/cuda_error.h\"
class cuda_error : public error { cuda_error(source_location at = source_location::current(), S s = {}) {} };
inline void __throw_cuda_error(int, source_location at = source_location::current()) { throw cuda_error(at); }
# 1 \"a.cu\"
";

    fn reach_of(code: &str) -> Reach {
        reach(format!("{LIBRARY}{code}").as_bytes())
    }

    fn files(names: &[&str]) -> Reach {
        Reach::Files(names.iter().map(|&name| name.into()).collect())
    }

    #[test]
    fn a_known_asker_counts_only_for_the_files_that_define_or_call_it() {
        let library = [
            "/std/source_location",
            "/cccl/cuda/std/__exception/cuda_error.h",
        ];
        assert_eq!(
            reach(b"int source_location = __builtin_FUNCTION();"),
            files(&[])
        );
        assert_eq!(reach_of("const char* s = \"cuda_error\";"), files(&library));
        assert_eq!(
            reach_of("void f() { ::cuda::__throw_cuda_error(1); }"),
            files(&[library[0], library[1], "a.cu"])
        );
    }

    #[test]
    fn any_other_mention_counts_for_the_whole_text() {
        for code in [
            "int f() { return __builtin_LINE(); }",
            "int f() { return __builtin_OF_A_LATER_COMPILER(); }",
            "void log(source_location at = source_location::current());",
            "void f() { throw make<cuda_error>(); }",
            "struct source_location { source_location(int = __builtin_LINE()) {} };",
            "auto& other = __throw_cuda_error;",
            "void f(int = (__throw_cuda_error(1), 0));",
            "struct S { friend void __throw_cuda_error(int); };",
            "# 1 \"/b/source_location\"\nstruct source_location { friend int f(int = 0); };",
            "# 1 \"/b/source_location\"\nstruct source_location { } here;",
            "# 1 \"/b/source_location\"\nstruct source_location {\n# 1 \"c.h\"\n};",
        ] {
            assert_eq!(reach_of(code), Reach::Anywhere, "{code}");
        }
    }

    #[test]
    fn a_deep_or_long_text_is_read_in_one_pass() {
        let deep = format!("{}{}", "{(".repeat(200_000), "R\"x( ".repeat(200_000));
        assert!(matches!(reach_of(&deep), Reach::Files(_)));
    }

    proptest! {
        #[test]
        fn a_builtin_outside_the_library_is_never_overlooked(
            before in "[ ;{}()<>:,=a-c]{0,30}",
            after in "[ ;{}()<>:,=a-c]{0,30}",
        ) {
            prop_assert_eq!(reach_of(&format!("{before} __builtin_LINE {after}")), Reach::Anywhere);
        }
    }
}
