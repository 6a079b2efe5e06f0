//! This file tells whether code may ask for its own position, with `__builtin_LINE()` or a relative.
//!
//! In a default argument such a built-in gives the position of a caller, and only a compiler can tell
//! which places are callers. So a built-in counts for the whole text, with one exception. The
//! standard library, CCCL and PyTorch define a few *askers*, such as `source_location`, and most
//! sources include those without using them. They are harmless while they stand only in known places.
//! The built-ins in an `assert` are harmless too.

mod defaults;

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use memchr::memmem;

use super::lexer::{Tokens, is_string, is_word};
use defaults::Defaults;

const PREFIX: &[u8] = b"__builtin_";

/// A class or a function that has a position built-in among its default arguments.
struct Asker {
    name: &'static str,
    /// How the path of the header ends that defines it.
    header: &'static str,
    /// Whether a mention outside the askers' definitions can get no position but its own.
    is_harmless: fn(&Mention) -> bool,
}

const CUDA_ERROR_HEADER: &str = "/cuda/std/__exception/cuda_error.h";

const KNOWN_ASKERS: &[Asker] = &[
    Asker {
        name: "source_location",
        header: "/source_location",
        is_harmless: is_name_in_pytorch,
    },
    Asker {
        name: "__format_cuda_error",
        header: CUDA_ERROR_HEADER,
        is_harmless: |_| false,
    },
    Asker {
        name: "cuda_error",
        header: CUDA_ERROR_HEADER,
        is_harmless: is_in_cccl,
    },
    Asker {
        name: "__throw_cuda_error",
        header: CUDA_ERROR_HEADER,
        is_harmless: is_in_cccl,
    },
    Asker {
        name: "current",
        header: "/c10/util/StringUtil.h",
        is_harmless: is_log_or_namesake,
    },
];

/// In C++, `assert` of glibc 2.39 and later has these tokens after `__assert_fail("CONDITION"`.
const ASSERTION: &str = ", __builtin_FILE(), __builtin_LINE()";

/// A known asker's name in the text.
struct Mention<'a> {
    file: &'a [u8],
    /// Whether it stands under the include directory that has the asker's header.
    is_in_own_library: bool,
    may_be_in_default: bool,
    /// The two tokens before the name and its qualifiers.
    lead: [&'a [u8]; 2],
    /// The last of those qualifiers, if there is one.
    qualifier: Option<&'a [u8]>,
    next: &'a [u8],
}

/// PyTorch has parameters and members that are called `source_location`.
fn is_name_in_pytorch(mention: &Mention) -> bool {
    let is_plain_name = mention.qualifier.is_none() && matches!(mention.next, b"," | b"(" | b")");
    is_plain_name && mention.file.contains_str("/c10/")
}

/// CCCL only throws and catches its error.
fn is_in_cccl(mention: &Mention) -> bool {
    mention.is_in_own_library
}

/// PyTorch's `LOG` calls `SourceLocation::current()`. Other classes have a member of that name too,
/// and even the asker would get only its own position in a call outside a default.
fn is_log_or_namesake(mention: &Mention) -> bool {
    let is_called = mention.next == b"(";
    match mention.qualifier {
        Some(b"SourceLocation") => is_called && mention.lead == [&b"MessageLogger"[..], b"("],
        Some(_) => is_called && !mention.may_be_in_default,
        None => !is_called || !mention.may_be_in_default,
    }
}

/// The files whose code can ask for its position, named as in the line markers. `None` if any
/// position in the text can be asked for.
pub fn asking_files(text: &[u8]) -> Option<BTreeSet<BString>> {
    let mut builtins = memmem::find_iter(text, PREFIX);
    if !builtins.any(|at| starts_with_position_builtin(&text[at..])) {
        return Some(BTreeSet::new());
    }
    files_of_known_askers(text)
}

/// Compilers name these built-ins in capitals, after the macros that they stand for.
fn starts_with_position_builtin(text: &[u8]) -> bool {
    text.strip_prefix(PREFIX).is_some_and(|name| {
        let is_in_capitals = name.first().is_some_and(u8::is_ascii_uppercase);
        (is_in_capitals && !name.starts_with(b"FUNCTION")) || name.starts_with(b"source_")
    })
}

/// `None` if a built-in or an asker stands outside the known places.
fn files_of_known_askers(text: &[u8]) -> Option<BTreeSet<BString>> {
    let mut files = BTreeSet::new();
    // For each asker that has been defined, the include directory that has its header.
    let mut libraries: [Option<&[u8]>; KNOWN_ASKERS.len()] = Default::default();
    let mut tokens = Tokens::new(text);
    let (mut before_previous, mut previous): (&[u8], &[u8]) = (b"", b"");
    let mut lead = [before_previous, previous];
    let mut defaults = Defaults::default();
    while let Some(token) = tokens.next() {
        defaults.read(previous, token);
        if token == b"__assert_fail" && !defaults.may_be_inside() && skip_assertion(&mut tokens) {
            // What was skipped has opened the call's parenthesis.
            defaults.read(token, b"(");
            files.insert(tokens.position.file);
        }
        if is_unreadable(token) || starts_with_position_builtin(token) {
            return None;
        }
        if previous != b"::" && !(token == b"::" && is_word(previous)) {
            lead = [before_previous, previous];
        }
        let is_named = |asker: &Asker| token == asker.name.as_bytes();
        if let Some(index) = KNOWN_ASKERS.iter().position(is_named) {
            let (asker, file) = (&KNOWN_ASKERS[index], tokens.position.file);
            let next = tokens.clone().next()?;
            let is_class = matches!((previous, next), (b"class" | b"struct", b"{" | b":"));
            let is_function =
                matches!((previous, next), (b"void" | b"*" | b"SourceLocation", b"("));
            let own_library = file.strip_suffix(asker.header.as_bytes());
            if (is_class || is_function) && own_library.is_some() {
                skip_definition(&mut tokens, is_class)?;
                defaults.read(token, b";");
                libraries[index] = own_library;
                files.insert(file);
            } else if let Some(library) = libraries[index] {
                let mention = Mention {
                    file,
                    is_in_own_library: file
                        .strip_prefix(library)
                        .is_some_and(|it| it.starts_with(b"/")),
                    may_be_in_default: defaults.may_be_inside(),
                    lead,
                    qualifier: (previous == b"::").then_some(before_previous),
                    next,
                };
                (asker.is_harmless)(&mention).then_some(())?;
                files.insert(file);
            } else if matches!((previous, next), (b"class" | b"struct", b";")) {
                // After a declaration, code could give the class another name before its definition.
                return None;
            }
        }
        (before_previous, previous) = (previous, token);
    }
    Some(files.into_iter().map(BString::from).collect())
}

/// Reads past the built-ins of an assertion, if they come next.
fn skip_assertion(tokens: &mut Tokens) -> bool {
    let mut ahead = tokens.clone();
    let has_condition = ahead.next() == Some(b"(") && ahead.next().is_some_and(is_string);
    let mut expected = Tokens::new(ASSERTION.as_bytes());
    let is_assertion = has_condition && expected.all(|token| ahead.next() == Some(token));
    if is_assertion {
        *tokens = ahead;
    }
    is_assertion
}

/// Whether the text has an assertion whose path the compiler proper fills in.
pub fn has_assertion(text: &[u8]) -> bool {
    let mut calls = memmem::find_iter(text, "__assert_fail");
    calls.any(|at| skip_assertion(&mut Tokens::new(&text[at + "__assert_fail".len()..])))
}

/// Comments and digraphs could hide a bracket.
fn is_unreadable(token: &[u8]) -> bool {
    matches!(token, b"//" | b"/*" | b"<%" | b"%>")
}

/// Reads up to the brace that ends a definition. `None` if that is in another file, or if the
/// definition declares something that can be used without its name: a friend, or a variable.
fn skip_definition(tokens: &mut Tokens, is_class: bool) -> Option<()> {
    let file = tokens.position.file;
    let mut depth = 0_usize;
    loop {
        let token = tokens.next().filter(|token| !is_unreadable(token))?;
        match token {
            _ if tokens.position.file != file => return None,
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
# 1 \"/c10/util/StringUtil.h\"
struct SourceLocation { static SourceLocation current(int line = __builtin_LINE()) { return {line}; } };
# 1 \"a.cu\"
";

    fn files_in(code: &str) -> Option<BTreeSet<BString>> {
        asking_files(format!("{LIBRARY}{code}").as_bytes())
    }

    fn files(names: &[&str]) -> Option<BTreeSet<BString>> {
        Some(names.iter().map(|&name| name.into()).collect())
    }

    #[test]
    fn a_known_asker_counts_only_for_the_files_that_define_or_call_it() {
        let library = [
            "/std/source_location",
            "/cccl/cuda/std/__exception/cuda_error.h",
            "/c10/util/StringUtil.h",
        ];
        assert_eq!(
            asking_files(b"int source_location = __builtin_FUNCTION();"),
            files(&[])
        );
        assert_eq!(files_in("const char* s = \"cuda_error\";"), files(&library));
        for (file, code) in [
            ("/cccl/a.h", "void f() { throw ::cuda::cuda_error(1); }"),
            (
                "log.h",
                "void f() { ::c10::MessageLogger(::c10::SourceLocation::current(), 1); }",
            ),
            (
                "check.h",
                "void f() { __assert_fail (\"x\", __builtin_FILE (), __builtin_LINE (), 0); }",
            ),
            (
                "/c10/util/Exception.h",
                "void fail(SourceLocation source_location, int);",
            ),
            (
                "map.h",
                "struct It { It(int current) : current(current) {} };",
            ),
        ] {
            let all = [&library[..], &[file]].concat();
            assert_eq!(files_in(&format!("# 1 \"{file}\"\n{code}")), files(&all));
        }
    }

    #[test]
    fn any_other_mention_counts_for_the_whole_text() {
        for code in [
            "int f() { return __builtin_LINE(); }",
            "int f() { return __builtin_OF_A_LATER_COMPILER(); }",
            "void log(source_location at = source_location::current());",
            "void f() { throw make<cuda_error>(); }",
            "struct source_location { source_location(int = __builtin_LINE()) {} };",
            "void log(SourceLocation at = c10::SourceLocation::current());",
            "struct Heir : SourceLocation { Heir(int line = current().line); };",
            "void f(int = (__assert_fail(\"x\", __builtin_FILE(), __builtin_LINE(), 0), 1));",
            "auto& other = SourceLocation::current;",
            "auto& other = __throw_cuda_error;",
            "void f(int = (__throw_cuda_error(1), 0));",
            "struct S { friend void __throw_cuda_error(int); };",
            "# 1 \"/b/source_location\"\nstruct source_location { friend int f(int = 0); };",
            "# 1 \"/b/source_location\"\nstruct source_location { } here;",
            "# 1 \"/b/source_location\"\nstruct source_location {\n# 1 \"c.h\"\n};",
        ] {
            assert_eq!(files_in(code), None, "{code}");
        }
    }

    #[test]
    fn a_deep_or_long_text_is_read_in_one_pass() {
        let deep = format!("{}{}", "{(".repeat(200_000), "R\"x( ".repeat(200_000));
        assert!(files_in(&deep).is_some());
    }

    proptest! {
        #[test]
        fn a_builtin_outside_the_library_is_never_overlooked(
            before in "[ ;{}()<>:,=a-c]{0,30}",
            after in "[ ;{}()<>:,=a-c]{0,30}",
        ) {
            prop_assert_eq!(files_in(&format!("{before} __builtin_LINE {after}")), None);
        }
    }
}
