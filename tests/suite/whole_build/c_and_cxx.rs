//! Calls of gcc and clang give the plain compiler's result, and the second is a direct hit.

use std::fs;

use serde_json::json;

use crate::support::oracle::{assert_same, notices};
use crate::support::*;

const COMPILERS: [&str; 2] = ["g++", "clang++"];
const SOURCE: &str = "#include <cstdio>
#include \"my header.h\"
#include <system.h>
int answer() { return ANSWER; }
";

fn project(compiler: &str) -> Project {
    let project = Project::for_compiler(compiler);
    project.write("src/a.cpp", SOURCE);
    project.write("inc dir/my header.h", "#define ANSWER 42\n");
    project.write("sys/system.h", "");
    project.write("out.dir/keep", "");
    project
}

fn args(flags: &str) -> String {
    format!("'-Iinc dir' -isystem sys {flags} -c src/a.cpp")
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn objects_and_depfiles_in_every_spelling() {
    for compiler in COMPILERS {
        let project = project(compiler);
        project.write("flags.rsp", "-MMD\r\n-o 'x y.o' @inner.rsp");
        project.write("inner.rsp", "-DUNUSED=\"a b\" -O1");
        for flags in [
            "",
            "-O2 -g -fPIC -pipe -march=native -oout.dir/joined",
            "-MD",
            "-MMD -MP -o out.dir/x.y.o",
            "-MD -o './out.dir/a$b#c.o'",
            "-MD -MFdeps -MT 'the target' -MQ '$(second)' -MTthird",
            "--write-dependencies -MF first -MF second",
            "-Wp,-MD,deps -o out.dir/b.o",
            "-Wp,-MMD,deps -MT target -MP",
            "-x c++ -Wall -Werror -Wa,--noexecstack",
            "@flags.rsp",
        ] {
            project.caches(args(flags));
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn warnings_errors_and_what_an_error_leaves_behind() {
    for compiler in COMPILERS {
        let project = project(compiler);
        project.write(
            "src/a.cpp",
            "int idle(int unused) { return 0; } // A comment.\n",
        );
        project.caches(args("-Wextra -fdiagnostics-color=always"));
        for broken in [
            "#include <cstdio>\nbroken\n",
            "#include <missing.h>\n",
            "asm(\"bad\");\n",
        ] {
            project.write("src/a.cpp", broken);
            let call = args("-MD -fdiagnostics-color=always");
            let leaves = |mut command: std::process::Command| {
                project.write("a.o", "old");
                project.write("a.d", "old");
                let status = command.output().unwrap().status.code();
                (
                    status,
                    ["a.o", "a.d"].map(|name| fs::read(project.path(name)).ok()),
                )
            };
            let expected = leaves(project.command(&project.nvcc, &call));
            assert_eq!(
                leaves(project.launcher(&call)),
                expected,
                "{compiler} {broken}"
            );
            assert_eq!(project.last_call()["outcome"], "failed");
            // The assembler's message names a temporary file.
            if !broken.starts_with("asm") {
                project.fails_the_same(&call);
            }
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_header_that_was_only_looked_for_leaves_the_depfile_when_it_goes() {
    let mut project = project("clang++");
    project.write(
        "src/a.cpp",
        "#if __has_include(\"optional.h\")\n#endif\nint x;\n",
    );
    project.write("src/optional.h", "");
    notices(&mut project, &args("-MD"), |project| {
        fs::remove_file(project.path("src/optional.h")).unwrap();
    });
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_header_that_only_the_compile_reads_is_seen() {
    for flags in ["", "-MD", "-MMD"] {
        let mut project = project("gcc");
        let source = "#pragma GCC optimize(\"fast-math\")\n#ifdef __FAST_MATH__\n#include <system.h>\n#endif\n";
        project.write("a.c", source);
        let args = format!("-isystem sys {flags} -c a.c");
        let change = |project: &mut Project| project.write("sys/system.h", "int added = 1;\n");
        // A newer gcc obeys the pragma when it preprocesses too.
        let preprocessed = succeed(&mut project.command("gcc", "-isystem sys -E a.c"));
        if text(&preprocessed.stdout).contains("system.h") {
            notices(&mut project, &args, change);
        } else {
            oracle::notices_without_hit(&mut project, &args, change);
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_remembered_probe_does_not_outlast_a_change_of_the_search() {
    for compiler in COMPILERS {
        let mut project = project(compiler);
        let call = format!("-Ilater {}", args(""));
        notices(&mut project, &call, |project| {
            project.write("later/my header.h", "#define ANSWER 1\n");
        });
        notices(&mut project, &call, |project| {
            fs::remove_file(project.path("later/my header.h")).unwrap();
        });
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn another_checkout_hits_and_gets_its_own_depfile() {
    let roots = [
        "one",
        "a-checkout-whose-name-is-long-enough-to-move-the-line-breaks",
        "with space",
    ];
    for compiler in COMPILERS {
        let project = project(compiler);
        for (number, root) in roots.into_iter().enumerate() {
            let includes: String = (0..6).map(|n| format!("#include <h{n}.h>\n")).collect();
            project.write(
                format!("{root}/a.cpp"),
                format!("{includes}#warning mine\n"),
            );
            for n in 0..6 {
                project.write(format!("{root}/i/h{n}.h"), format!("int v{n};\n"));
            }
            let base = project.path(root).display().to_string();
            let call = format!("-g -MMD -MP '-I{base}/i' -c '{base}/a.cpp' -o '{base}/a.o'");
            let observe = |mut command: std::process::Command| {
                let mut facts =
                    project.observe(command.current_dir(&base).env("NVCACHE_BASEDIRS", &base));
                // Bases change the paths in the object on purpose.
                facts.retain(|name, _| !name.contains("a.o"));
                facts
            };
            let expected = observe(project.command(&project.nvcc, &call));
            assert_same(&expected, &observe(project.launcher(&call)), &call);
            assert_eq!(project.last_call()["direct"], number == 1, "{call}");
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn what_is_not_understood_is_bypassed_with_its_reason() {
    for compiler in COMPILERS {
        let project = project(compiler);
        for name in ["a.cpp", "b.cpp", "conftest.cpp", "a.m"] {
            project.write(name, "int main() {}\n");
        }
        let status = |mut command: std::process::Command| {
            let facts = project.observe(&mut command);
            (facts["status"].clone(), facts.len())
        };
        for (call, reason) in [
            ("a.cpp", "not a compile"),
            ("-E a.cpp", "not a compile"),
            ("--version", "not a compile"),
            ("-c -x c++ -", "special file"),
            ("-c -x c++ /dev/null", "special file"),
            ("-c a.cpp b.cpp", "unsupported option"),
            ("-c a.m", "other language"),
            ("-c conftest.cpp", "configure check"),
            ("-c -fplugin=missing.so a.cpp", "untracked input"),
            ("-c -H a.cpp", "side output"),
            ("-c -fno-such-flag a.cpp", "rejected by the compiler"),
        ] {
            let expected = status(project.command(&project.nvcc, call));
            assert_eq!(status(project.launcher(call)), expected, "{call}");
            assert_eq!(
                project.last_call()["bypass_reason"],
                reason,
                "{compiler} {call}"
            );
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn each_language_is_counted_apart() {
    let project = project("gcc");
    project.write("a.c", "int x;\n");
    project.caches("-c a.c");
    project.prime(&args(""));
    let stats = project.stats();
    assert_eq!(stats["calls_by_language"]["C"]["hit"], 1);
    assert_eq!(stats["calls_by_language"]["C++"]["miss"], 1);
    assert_eq!(
        stats["stats"]["cache_misses"]["counts"],
        json!({"CUDA": 0, "C/C++": 2})
    );
    assert!(project.cli("--show-stats").contains("of them C++ calls"));
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn the_delegate_wins_and_a_setting_turns_caching_off() {
    let mut project = project("g++");
    let delegate = project.script("delegate", "echo \"$1\" >\"$here/delegated\"; exec \"$@\"");
    let expected = project.plain(args(""));
    let compare = |project: &Project| {
        assert_same(
            &expected,
            &project.observe(&mut project.launcher(args(""))),
            "uncached",
        );
    };
    compare(project.set("NVCACHE_DELEGATE", delegate));
    let delegated = text(&project.read("../bin/delegated"));
    assert_eq!(delegated.trim(), project.nvcc.to_str().unwrap());
    project.unset("NVCACHE_DELEGATE");
    compare(project.set("NVCACHE_HOST_COMPILERS", "off"));
    project.assert_bypassed("other program");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_remote_or_a_bundle_carries_the_result_and_explain_names_the_header() {
    let shared = tempfile::tempdir().unwrap();
    let remote = format!("file://{}", shared.path().display());
    let bundle = shared.path().join("bundle");
    let machine = |remote: &str| {
        let mut project = project("g++");
        let base = project.dir.clone();
        project
            .set("NVCACHE_BASEDIRS", base)
            .set("NVCACHE_REMOTE", remote);
        project
    };
    let first = machine(&remote);
    first.prime(&args("-MD"));
    first.cli(&format!("export {}", bundle.display()));
    first.cli("--stop-server");
    let with_bundle = machine("");
    with_bundle.cli(&format!("import {}", bundle.display()));
    for fresh in [with_bundle, machine(&remote)] {
        fresh.same(args("-MD"));
        fresh.assert_direct_hit();
    }
    first.write("inc dir/my header.h", "#define ANSWER 43\n");
    first.same(args("-MD"));
    assert!(first.cli("explain a.o").contains("my header.h"));
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn calls_that_start_together_share_one_probe_of_the_compiler() {
    let mut project = project("gcc");
    project.write("a.c", "int a;\n");
    project.set("NVCACHE_LOG", "../calls.log").server();
    let calls: Vec<_> = (0..16)
        .map(|n| project.spawn(&format!("-c a.c -o {n}.o")))
        .collect();
    for mut call in calls {
        assert!(call.wait().unwrap().success());
    }
    let log = text(&project.read("../calls.log"));
    assert_eq!(log.matches("-print-search-dirs").count(), 1, "{log}");
}
