//! Code that can ask for its position gets the true one, and a library that only offers that
//! costs nothing.

use crate::support::oracle::notices;
use crate::support::*;

const LIBRARY: &str = "#define BOTH __host__ __device__
struct Place {
  int line;
  BOTH static constexpr Place current(int line = __builtin_LINE()) { return {line}; }
};
BOTH inline int line_of(Place place = Place::current()) { return place.line; }
BOTH inline int own_line() { return line_of(); }
struct Error { int line; Error(int, Place place = Place::current()) : line(place.line) {} };
inline void fail() { throw Error(1); }
";
const ARGS: &str = "-arch=sm_80 -isystem system -c a.cu";

fn source(top: &str, code: &str) -> String {
    format!("{top}#include <library.h>\nvoid first() {{}}\n{code}\n")
}

fn project(library: &str, code: &str) -> Project {
    let mut project = Project::new(&source("", code));
    project.write("system/library.h", format!("{LIBRARY}{library}\n"));
    project.set("NVCACHE_SHORTCUTS", "always");
    project
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_comment_runs_no_compiler_if_only_a_library_asks() {
    let code = "#include <source_location>\n#include <thrust/device_vector.h>
        __global__ void k(int* p) { *p = 1; }\n";
    let args = "-std=c++20 -arch=sm_80 -c a.cu";
    let mut project = Project::new(code);
    project.prime(args);
    project.write("a.cu", format!("// A comment.\n{code}"));
    project.same(args);
    assert!(project.ran().is_empty(), "{}", project.cli("explain"));

    // The toolkit is a base then, and its headers have `__builtin_FILE`.
    project.set("NVCACHE_BASEDIRS", "auto").prime(args);
    project.write("a.cu", code);
    project.prime(args);
    assert!(project.ran().is_empty(), "{}", project.cli("explain"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_exception_that_a_template_makes_has_the_templates_line() {
    let maker = "template <class E> E make() { return E(1); }\n";
    let code = "#include \"make.h\"\nvoid f() { throw make<Error>(); }";
    let mut project = project("", code);
    project.write("make.h", maker);
    notices(&mut project, ARGS, |project| {
        project.write("make.h", format!("// A comment.\n{maker}"));
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clang_names_a_lambda_by_its_true_position() {
    let code = "template <class F> const char* name(F) { return __PRETTY_FUNCTION__; }
        const char* f() { return name([] {}); }\n";
    notices(
        &mut Project::new(code),
        &format!("-ccbin clang++ {OBJECT}"),
        |project| {
            project.write("a.cu", format!("// A comment.\n{code}"));
        },
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_line_that_the_source_gets_is_its_own() {
    for (library, code) in [
        ("", "__global__ void k(int* p) { *p = line_of(); }"),
        ("", "void f() { throw Error(2); }"),
        (
            "struct Text { int line; BOTH Text(const char*, int line = line_of()) : line(line) {} };
            BOTH inline int note(Text text) { return text.line; }",
            "__global__ void k(int* p) { *p = note(\"\"); }\nint f() { return note(\"\"); }",
        ),
        (
            "struct Mark { int line = __builtin_LINE(); };",
            "int f() { return Mark{}.line; }",
        ),
        (
            "BOTH decltype(line_of) other;",
            "__global__ void k(int* p) { *p = other(); }
            BOTH int other(Place place) { return place.line; }",
        ),
        (
            "struct Heir : Place { BOTH static decltype(auto) asker() { return (current); } };",
            "__global__ void k(int* p) { *p = Heir::asker()().line; }",
        ),
    ] {
        notices(&mut project(library, code), ARGS, |project| {
            project.write("a.cu", source("// A comment.\n", code));
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_library_that_moves_gives_its_new_line() {
    let code = "__global__ void k(int* p) { *p = own_line(); }\nint f() { return own_line(); }";
    notices(&mut project("", code), ARGS, |project| {
        project.write("system/library.h", format!("// A comment.\n{LIBRARY}"));
    });
}
