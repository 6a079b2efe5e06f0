//! A C or C++ compile hits after a change that cannot reach its result, and after no other.

use crate::support::oracle::{assert_same, notices};
use crate::support::*;

const COMPILERS: [&str; 2] = ["g++", "clang++"];

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn unused_flags_macros_and_comments_and_other_names_hit() {
    for compiler in COMPILERS {
        let mut project = Project::for_compiler(compiler);
        project.write("a.h", "// One.\n#define N 1\nint g(); // Two.\n");
        project.write(
            "a.cpp",
            "#include <cstdio>\n#include \"a.h\"\nint f() { return N; }\n",
        );
        project.write("more/keep", "");
        let source = project.path("a.cpp").display().to_string();
        let hits = |project: &Project, flags: &str| {
            project.same(format!("-O2 -Wall -MD {flags} -c {source}"));
            project.assert_outcome("hit");
        };
        project.prime(&format!("-O2 -Wall -MD -DCOMMIT=1 -c {source}"));
        for flags in [
            "-DCOMMIT=2",
            "-U OTHER -Imore",
            "-o other.o",
            "-MT target -MF deps",
        ] {
            hits(&project, flags);
        }
        project.write(
            "a.h",
            "/* Uno. */\n#define N 1 // Dos.\nint g();\n#define VERSION 2\n// Tres.\n",
        );
        hits(&project, "");
        project.dir = project.path("more");
        hits(&project, "");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn debug_information_holds_the_directory_and_the_columns() {
    for compiler in COMPILERS {
        let mut project = Project::for_compiler(compiler);
        project.write("a.cpp", "int f(int x) { return x; }\n");
        let args = format!("-g -c {}", project.path("a.cpp").display());
        notices(&mut project, &args, |project| {
            project.write("a.cpp", "int /* far */ f(int x) { /* off */ return x; }\n");
        });
        notices(&mut project, &args, |project| {
            project.write("other/keep", "");
            project.dir = project.path("other");
        });
    }
}

/// Each pair has one preprocessed text.
#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_warning_appears_although_the_text_stays() {
    let switch = |comment: &str| {
        format!(
            "int f(int x) {{ switch (x) {{ case 1: x++; {comment}\ncase 2: x++; }} return x; }}\n"
        )
    };
    let indented = |comment: &str| {
        format!("void g();\nvoid f(int x) {{\n  if (x)\n    g();\n{comment}\n    g();\n}}\n")
    };
    let documented = |name: &str| format!("/// \\param {name} A number.\nvoid f(int x);\n");
    let compared = |definition: &str| format!("{definition}\nint f(int x) {{ return x == x; }}\n");
    let by_pragma =
        |text: String| format!("#pragma clang diagnostic warning \"-Wdocumentation\"\n{text}");
    for (compiler, flags, before, after) in [
        (
            "g++",
            "-Wextra",
            switch("// Falls through."),
            switch("// Goes on."),
        ),
        (
            "g++",
            "-Wimplicit-fallthrough=1",
            switch("// Goes on."),
            switch(""),
        ),
        (
            "g++",
            "-Wall",
            indented("// A comment."),
            indented("    // A comment."),
        ),
        (
            "clang++",
            "-Wdocumentation",
            documented("x"),
            documented("y"),
        ),
        (
            "clang++",
            "",
            by_pragma(documented("x")),
            by_pragma(documented("y")),
        ),
        (
            "clang++",
            "-Wall",
            compared("#define x x"),
            compared("#define y y"),
        ),
    ] {
        let mut project = Project::for_compiler(compiler);
        project.write("a.cpp", before);
        notices(&mut project, &format!("{flags} -c a.cpp"), |project| {
            project.write("a.cpp", after)
        });
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_macro_counts_although_the_text_does_not_show_it() {
    let pasted = "#define JOIN(a, b) a##b\n#pragma message JOIN(GREET, ING)\n";
    for (source, first, second) in [
        (pasted, "-DGREETING='\"a\"'", "-DGREETING='\"b\"'"),
        ("int x;\n", "-g3 -DUNUSED=1", "-g3 -DUNUSED=2"),
        (
            "int f() { return greet(); }\n",
            "-std=c99 -Wno-error=implicit-function-declaration",
            "-std=c99 -Wno-error=implicit-function-declaration -Dgreat=1",
        ),
    ] {
        let project = Project::for_compiler("gcc");
        project.write("a.c", source);
        let [first, second] = [first, second].map(|flags| format!("{flags} -c a.c"));
        project.caches(&first);
        assert_same(
            &project.plain(&second),
            &project.observe_cached(&second),
            &second,
        );
        project.assert_outcome("miss");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_target_pragma_is_cached_under_mmd() {
    let project = Project::for_compiler("gcc");
    let intrinsics = if cfg!(target_arch = "x86_64") {
        "x86intrin.h"
    } else {
        "arm_neon.h"
    };
    project.write("a.c", format!("#include <{intrinsics}>\n"));
    project.caches("-MMD -c a.c");
    project.write(
        "a.c",
        "#pragma GCC optimize(\"O3\")\n#include <stddef.h>\nint x;\n",
    );
    project.caches("-MMD -c a.c");
    project.write(
        "a.c",
        "#pragma GCC optimize(\"O3\")\n#include <stddef.h>\nbroken\n",
    );
    project.fails_the_same("-MMD -c a.c");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_record_outlasts_the_value_of_a_macro_only_if_gcc_has_not_used_it() {
    let project = Project::for_compiler("g++");
    let join = "#define JOIN(a, b) a##b\n";
    project.write("a.cpp", join);
    project.prime("-MD -DCOMMIT=1 -c a.cpp");
    project.same(r#"-MD '-DCOMMIT="1f-dirty"' -c a.cpp"#);
    project.assert_direct_hit();
    for code in [
        "int x = JOIN(COM, MIT);",
        "#if JOIN(COM, MIT) == 2\nint x;\n#endif",
        "#if 0\n#elif JOIN(COM, MIT) == 2\n#warning two\n#endif",
        "#define COMMIT 1",
    ] {
        project.write("a.cpp", format!("{join}{code}\n"));
        project.prime("-DCOMMIT=1 -c a.cpp");
        project.same("-DCOMMIT=2 -c a.cpp");
        project.assert_outcome("miss");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn an_unused_macro_of_a_header_counts_if_debug_information_holds_it() {
    let mut project = Project::for_compiler("gcc");
    project.write("a.c", "#include \"a.h\"\nint x;\n");
    project.write("a.h", "#define UNUSED 1\n");
    notices(&mut project, "-g3 -c a.c", |project| {
        project.write("a.h", "#define UNUSED 2\n")
    });
}
