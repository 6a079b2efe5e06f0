//! CMake's flags for modules leave a source cached if it uses none. These tests need gcc 14 or later.

use crate::support::oracle::notices;
use crate::support::*;

const FLAGS: &str = "-std=c++20 -fmodules-ts -fdeps-format=p1689r5 -MD -MT a.o -MF a.d -x c++";

fn project(source: &str) -> Project {
    let mut project = Project::without_toolkit();
    project.nvcc = std::env::var_os("TEST_NEW_GCC")
        .expect("integration/test sets TEST_NEW_GCC")
        .into();
    project.write("a.cpp", source);
    project.write("a.h", "int module;\n");
    project.write("a.modmap", "$root .\n");
    project
}

#[test]
#[ignore = "needs a new gcc: run integration/test"]
fn a_source_without_modules_is_cached() {
    let mut project = project("#include \"a.h\"\nvoid f() {\n  module = 1;\n}\n");
    let args = format!("{FLAGS} -fmodule-mapper=a.modmap -o a.o -c a.cpp");
    project.caches(&args);
    notices(&mut project, &args, |project| {
        project.write("a.h", "long module;\n")
    });

    project.write("a.modmap", "$root .\nm m.gcm\n");
    project.write("a.cpp", "export module m;\n");
    project.build(&args);
    project.assert_bypassed("untracked input");
    assert!(project.path("m.gcm").exists());
}

#[test]
#[ignore = "needs a new gcc: run integration/test"]
fn the_scan_is_cached() {
    let mut project = project("#include \"a.h\"\n");
    let args = format!("{FLAGS} -E a.cpp -fdeps-file=a.ddi.json -fdeps-target=a.o -o a.i");
    project.caches(&args);
    notices(&mut project, &args, |project| {
        project.write("a.h", "import other;\n")
    });
    project.caches(&args);
}

/// conda-forge's gcc has spec files, and its clang a configuration file.
#[test]
#[ignore = "needs a new gcc and clang: run integration/test"]
fn a_hit_does_not_ask_a_compiler_whose_configuration_is_fixed() {
    let mut project = project("int x;\n");
    for compiler in [project.nvcc.clone(), which("clang-21")] {
        project.nvcc = compiler;
        project.prime("-c a.cpp");
        let log = project.home.path().join("hit.log");
        project.set("NVCACHE_LOG", &log).caches("-c a.cpp");
        project.unset("NVCACHE_LOG");
        let log = text(&std::fs::read(log).unwrap());
        assert!(
            log.contains("a record applies") && !log.contains("asking"),
            "{log}"
        );
    }
}
