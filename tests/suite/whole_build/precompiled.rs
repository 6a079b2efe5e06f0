//! A project's own precompiled headers are cached, and so are the compiles that use them.

use std::fs;

use crate::support::oracle::notices;
use crate::support::*;

fn precompile(project: &Project, value: u32, output: &str) {
    project.write("draft/p.h", format!("static const int value = {value};\n"));
    succeed(&mut project.command(
        &project.nvcc,
        format!("-x c++-header -c draft/p.h -o {output}"),
    ));
    project.write("settled", "");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn gcc_follows_a_precompiled_header_wherever_it_finds_one() {
    for (include, flags) in [
        ("#include <p.h>", ""),
        ("#include \"p.h\"", "-MD"),
        ("", "-include p.h"),
    ] {
        let mut project = Project::for_compiler("g++");
        project.write("a.cpp", format!("{include}\nint copy = value;\n"));
        project.write("late/p.h", "static const int value = 0;\n");
        project.write("early/p.h.gch/keep", "");
        let args = format!("-Ifirst -Iearly -Ilate {flags} -c a.cpp");
        for (value, output) in [
            (1, "late/p.h.gch"),
            (2, "late/p.h.gch"),
            (3, "early/p.h.gch/x"),
            (4, "early/p.h.gch/x"),
        ] {
            notices(&mut project, &args, |project| {
                precompile(project, value, output)
            });
        }
        notices(&mut project, &args, |project| {
            project.write("first/p.h", "static const int value = 5;\n")
        });
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn clang_follows_a_precompiled_header_and_the_times_of_its_files() {
    for flags in ["-include p.h", "-include-pch p.h.pch"] {
        let mut project = Project::for_compiler("clang++");
        project.write("a.cpp", "int copy = value;\n");
        precompile(&project, 1, "p.h.pch");
        let args = format!("{flags} -MD -c a.cpp");
        notices(&mut project, &args, |project| {
            precompile(project, 2, "p.h.pch")
        });
        project.caches("-x c++-header -c draft/p.h -o made.pch");

        succeed(&mut project.command("touch", "-d 2001-01-01 draft/p.h"));
        project.write("settled", "");
        project.fails_the_same(&args);
        project.same("-x c++-header -c draft/p.h -o made.pch");
    }
}

#[test]
#[ignore = "needs gcc, clang and CMake: run integration/test"]
fn cmake_makes_and_uses_a_precompiled_header() {
    for compiler in ["g++", "clang++"] {
        let mut project = Project::for_compiler(compiler);
        project.set("CXX", which(compiler));
        project.set("CMAKE_CXX_COMPILER_LAUNCHER", nvcache());
        project.set("NVCACHE_BASEDIRS", "auto");
        let lists =
            "cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\nadd_executable(app a.cpp)\n";
        project.write(
            "CMakeLists.txt",
            format!("{lists}target_precompile_headers(app PRIVATE <cstdio> p.h)\n"),
        );
        project.write("a.cpp", "int main() { std::printf(\"%d\", VALUE); }\n");
        project.write("p.h", "");
        succeed(&mut project.command("cmake", "-B build -G Ninja"));
        let rebuild = || {
            project.cli("-z");
            succeed(&mut project.command("cmake", "--build build --clean-first"));
            let printed = succeed(&mut project.command(project.path("build/app"), "")).stdout;
            (
                text(&printed),
                project.stats()["calls"]["hit"].as_u64().unwrap(),
            )
        };
        for value in ["1", "2"] {
            fs::remove_file(project.path("p.h")).unwrap();
            project.write("p.h", format!("#define VALUE {value}\n"));
            assert_eq!(rebuild(), (value.into(), 0));
            assert_eq!(rebuild(), (value.into(), 2), "{}", project.cli("explain"));
        }
    }
}
