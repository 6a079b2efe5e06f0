//! Calls of gcc and clang that write or read more than an object and its headers.

use std::fs;

use crate::support::oracle::{notices, notices_without_hit};
use crate::support::*;

const PROGRAM: &str = "int twice(int x) { return x > 1 ? x * 2 : x / 3; }\nint main(int n, char** a) { return twice(n) > 99; }\n";

fn project(compiler: &str) -> Project {
    let project = Project::for_compiler(compiler);
    project.write("a.c", PROGRAM);
    project.write("out.dir/keep", "");
    project
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn side_files_and_other_goals() {
    let of_both = [
        "-g -gsplit-dwarf -c",
        "-g -gsplit-dwarf -MD -c -o out.dir/b.c.o",
        "-gsplit-dwarf -g0 -c -o out.dir/plain",
        "-fstack-usage -c -o out.dir/b.o",
        "-fprofile-generate -frandom-seed=1 -c",
        "-frecord-gcc-switches -DA -c",
        "-frecord-gcc-switches -DB -c",
        "-S -fverbose-asm -MMD",
        "-Wextra -fsyntax-only",
        "-finput-charset=UTF-8 -c",
    ];
    let of_gcc = [
        "-fcallgraph-info=su -c",
        "-fstack-usage -flto -frandom-seed=1 -c",
    ];
    let of_clang = [
        "--coverage -c",
        "-Wextra --serialize-diagnostics a.dia -c",
        "-emit-llvm -o a.bc -c --",
    ];
    for (compiler, own) in [("gcc", &of_gcc[..]), ("clang", &of_clang)] {
        let project = project(compiler);
        for flags in of_both.iter().chain(own) {
            project.caches(format!("{flags} a.c"));
        }
        // A source without functions has an empty list of them.
        project.write("empty.c", "int x;\n");
        project.caches("-fstack-usage -c empty.c");
        project.write("a.c", "broken\n");
        project.fails_the_same("-g -gsplit-dwarf -MD -c a.c");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_side_file_that_the_compiler_leaves_alone_is_not_stored() {
    let project = project("gcc");
    let args = "-fstack-usage -flto -c a.c";
    project.write("a.su", "old");
    project.build(args);
    fs::remove_file(project.path("a.su")).unwrap();
    project.build(args);
    project.assert_direct_hit();
    assert!(!project.path("a.su").exists());
}

/// gcc puts a new stamp into each object and its notes, so those cannot be compared with another run's.
#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn coverage_from_a_hit_counts_the_lines() {
    let project = project("gcc");
    let args = "--coverage -c a.c -o out.dir/b.o";
    project.prime(args);
    project.build(args);
    project.assert_direct_hit();
    succeed(&mut project.command("gcc", "--coverage out.dir/b.o -o app"));
    succeed(&mut project.command(project.path("app"), ""));
    let report = text(&succeed(&mut project.command("gcov", "--stdout out.dir/b.o")).stdout);
    assert!(
        report.contains(":    2:int main") && !report.contains("#####"),
        "{report}"
    );
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_profile_is_followed_as_it_appears_and_changes() {
    for place in ["", "=profiles"] {
        let mut project = project("gcc");
        succeed(&mut project.command("gcc", format!("-O2 -fprofile-generate{place} -c a.c")));
        succeed(&mut project.command("gcc", "-fprofile-generate a.o -o app"));
        fs::remove_file(project.path("a.o")).unwrap();
        let args = format!("-O2 -fprofile-use{place} -c a.c");
        for arguments in ["", "more of them"] {
            notices(&mut project, &args, |project| {
                for _ in 0..=arguments.len() {
                    succeed(&mut project.command(project.path("app"), arguments));
                }
                project.write("settled", "");
            });
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn assembly_and_preprocessed_sources() {
    for compiler in ["gcc", "clang"] {
        let mut project = project(compiler);
        succeed(&mut project.command(compiler, "-E a.c -o b.i"));
        project.write("value.h", "#define VALUE 1\n");
        project.write("b.S", "#include \"value.h\"\n.long VALUE\n");
        project.write("b.s", ".long 1\n");
        for args in [
            "-c b.i",
            "-MD -x c++-cpp-output -c b.i",
            "-g -MD -c b.s",
            "-MD -c b.S",
        ] {
            project.caches(args);
        }
        for (source, file, new) in [
            ("b.i", "b.i", "int y;\n"),
            ("b.s", "b.s", ".long 2\n"),
            ("b.S", "value.h", "#define VALUE 2\n"),
        ] {
            notices(&mut project, &format!("-c {source}"), |project| {
                project.write(file, new)
            });
        }
        project.write("b.s", ".INCBIN \"value.h\"\n");
        notices_without_hit(&mut project, "-c b.s", |project| {
            project.write("value.h", "other")
        });
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn an_output_that_cannot_be_read_back_is_left_to_the_compiler() {
    project("gcc").bypasses("-S a.c -o /dev/null", "special file");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn flags_that_each_compiler_resolves_in_its_own_way() {
    for compiler in ["gcc", "clang"] {
        let project = project(compiler);
        for flags in [
            "-MMD -Wp,-MMD,wp.d",
            "-Wp,-MD,wp.d -MD -MF mf.d -o b.o",
            "-MMD -MT one -Wp,-MMD,wp.d",
            "-MD -MMD",
            "-x assembler -x none",
        ] {
            project.caches(format!("{flags} -c a.c"));
        }
    }
    project("gcc").caches("-Wp,-MMD,wp.d,-MT,target -c a.c");
}
