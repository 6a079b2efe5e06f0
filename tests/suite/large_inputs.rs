//! Sources of an unusual size or shape are cached like any other. No test here looks at the clock:
//! with a scanner that is quadratic they take minutes, and with one that recurses they crash.

use crate::support::*;

const COMPILE: &str = "-c a.c -o a.o -MD";

fn with_gcc(source: &str) -> Project {
    let mut project = Project::without_toolkit();
    project.nvcc = which("gcc");
    project.write("a.c", source);
    project
}

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn a_macro_with_a_comment_in_each_row() {
    let rows = "  /* row */ #x, \\\n".repeat(20_000);
    let source = format!("#define NAMES(x) \\\n{rows} 0\nconst char *names[] = {{ NAMES(a) }};\n");
    with_gcc(&source).caches(COMPILE);
}

#[test]
fn very_deep_names_in_a_branch_that_is_skipped() {
    let deep = "directory/".repeat(50_000);
    let includes = format!("#include <{deep}a.h>\n#include \"{deep}b.h\"\n");
    with_gcc(&format!("#if 0\n{includes}#endif\nint x;\n")).caches(COMPILE);
}

#[test]
fn many_pragmas_beside_many_macro_flags() {
    let project = with_gcc(&"#pragma unknown to every compiler\n".repeat(50_000));
    let flags = numbered(5_000, |number| format!(" -DM{number}"));
    project.caches(format!("{COMPILE}{flags}"));
}

#[test]
fn a_source_that_is_too_costly_to_scan_still_notices_a_new_header() {
    let overlapping = "#include <none.h> // any/*\n".repeat(20_000);
    let mut project = with_gcc(&format!("#if 0\n{overlapping}#endif\n#include <a.h>\n"));
    project.write("second/a.h", "int second;\n");
    let args = format!("{COMPILE} -Ifirst -Isecond");
    project.write("first/other.h", "");
    project.prime(&args);
    project.same(&args);
    assert_eq!(project.last_call()["outcome"], "hit");
    oracle::notices(&mut project, &args, |project| {
        project.write("first/a.h", "int first;\n");
    });
}
