//! Some tools look at a compiler's path or file instead of running it. Under `nvcache run` they
//! come to the same result as without it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::build_systems::run;
use crate::support::*;
use crate::whole_build::front_ends::BesideOtherCaches;

/// The directory of a clang that has its own C++ library, newer than the system's, and settings.
fn clang_directory() -> PathBuf {
    which("clang++-21").parent().unwrap().into()
}

fn write_cmake_lists(project: &Project, body: &str) {
    let head = "cmake_minimum_required(VERSION 3.28)";
    project.write("CMakeLists.txt", format!("{head}\n{body}\n"));
}

fn shell(project: &Project, script: &str) -> String {
    text(&succeed(project.command("sh", "-ec").arg(script)).stdout)
}

/// Makes `cc` on `PATH` a link to this compiler, as `update-alternatives` does.
fn choose_cc(project: &Project, compiler: &str) {
    let cc = project.path("../bin/cc");
    fs::create_dir_all(cc.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&cc);
    symlink(which(compiler), cc).unwrap();
}

/// A library that says which compiler made it. `$CACHE` is the full path of another cache.
fn project_with_cache(cache: &str) -> BesideOtherCaches {
    let mut project = Project::without_toolkit();
    let code = "#ifdef __clang__\nchar by[] = \"made by clang\";\n#else\nchar by[] = \"made by gcc\";\n#endif\n";
    project.write("a.c", code);
    // ccache takes no direct hit on a source that may still be changing.
    shell(&project, "touch -d '1 hour ago' a.c");
    write_cmake_lists(&project, "project(p C)\nadd_library(a a.c)");
    project.put_first_on_path(&project.path("../bin"));
    project.set("CACHE", which(cache)).set("NVCACHE", nvcache());
    BesideOtherCaches::around(project)
}

#[track_caller]
fn assert_made_by(project: &Project, file: &str, compiler: &str) {
    let expected = format!("made by {compiler}");
    assert!(project.read(file).contains_str(&expected), "not {expected}");
}

const CONFIGURE: &str = r#"rm -rf build; cmake -B build -DCMAKE_C_COMPILER_LAUNCHER="$CACHE""#;
const REBUILD: &str = "cmake --build build --clean-first";

#[test]
#[ignore = "needs clang 21, CMake and Ninja: run integration/test"]
fn clangs_tools_find_the_headers_of_the_compiler_that_cmake_recorded() {
    let clang = clang_directory();
    for way in ["first on PATH", "by name", "by path", "by a link"] {
        let mut project = Project::without_toolkit();
        project.write("a.cpp", "#include <stdfloat>\nint main() {}\n");
        let body = "project(p CXX)\nset(CMAKE_CXX_STANDARD 20)\nadd_executable(a a.cpp)";
        write_cmake_lists(&project, body);
        match way {
            "first on PATH" => {
                project.put_first_on_path(&clang);
                project.set("CXX", "clang++")
            }
            "by name" => project.set("CXX", "clang++-21"),
            "by path" => project.set("CXX", clang.join("clang++")),
            _ => {
                symlink(&clang, project.path("../clang")).unwrap();
                project.set("CXX", project.path("../clang/clang++"))
            }
        };
        let configure = "cmake -B build -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON";
        run(&project, &format!("{configure}; cmake --build build"));
        let rules = text(&project.read("build/CMakeFiles/rules.ninja"));
        assert!(rules.contains("clang-scan-deps"), "{way}");
        shell(&project, "clang-check-21 -p build a.cpp");
        assert!(run(&project, REBUILD).contains(" 1 hit"), "{way}");
    }
}

#[test]
#[ignore = "needs clang 21 and CMake: run integration/test"]
fn the_tools_beside_a_compiler_are_found_and_hide_no_earlier_ones() {
    let mut project = Project::without_toolkit();
    project.put_first_on_path(&clang_directory());
    project.script("clang-tidy", "echo mine");
    project.put_first_on_path(&project.path("../bin"));
    let script = r#"clang-tidy >seen
        "$(dirname "$(command -v clang++)")/clang-tidy" --version >>seen
        "$(dirname "$(readlink -f "$(command -v clang++)")")/../bin/clang-tidy" --version >>seen"#;
    shell(&project, script);
    let expected = project.read("seen");
    run(&project, script);
    assert_eq!(text(&project.read("seen")), text(&expected));

    project.set("GITHUB_PATH", project.path("path"));
    project.cli("env --github");
    for directory in text(&project.read("path")).lines() {
        project.put_first_on_path(Path::new(directory));
    }
    assert!(shell(&project, "command -v clang++").contains("/nvcache/compilers/"));
    assert_eq!(shell(&project, "clang-tidy"), "mine\n");
}

#[test]
#[ignore = "needs other caches, clang and CMake: run integration/test"]
fn a_cache_that_is_named_by_its_path_notices_another_compiler() {
    for cache in ["ccache", "sccache"] {
        let project = &project_with_cache(cache).0;
        choose_cc(project, "gcc");
        run(project, &format!("{CONFIGURE}; {REBUILD}; {REBUILD}"));
        assert_made_by(project, "build/liba.a", "gcc");
        let hits = shell(project, r#""$CACHE" --show-stats | grep -i hits"#);
        assert!(hits.lines().next().unwrap().contains(" 1"), "{hits}");

        // The build directory has recorded a link that this `PATH` does not lead to.
        choose_cc(project, "clang");
        let rebuild = format!(r#"PATH=${{PATH#*:}} "$NVCACHE" run -- {REBUILD}"#);
        shell(project, &rebuild);
        assert_made_by(project, "build/liba.a", "clang");
    }
}

#[test]
#[ignore = "needs other caches, clang and CMake: run integration/test"]
fn it_notices_too_in_a_shell_that_was_set_up_before_the_change() {
    for (cache, build, output) in [
        ("ccache", r#""$CACHE" cc -c a.c"#, "a.o"),
        ("ccache", &format!("{CONFIGURE}; {REBUILD}"), "build/liba.a"),
        (
            "sccache",
            &format!("{CONFIGURE}; {REBUILD}"),
            "build/liba.a",
        ),
    ] {
        let project = &project_with_cache(cache).0;
        choose_cc(project, "gcc");
        project.write("../env", project.cli("env"));
        for compiler in ["gcc", "clang"] {
            choose_cc(project, compiler);
            shell(project, &format!(". ../env; {build}"));
            assert_made_by(project, output, compiler);
        }
    }
}

#[test]
#[ignore = "needs other caches, clang and CMake: run integration/test"]
fn a_cache_that_the_command_names_gets_the_real_compiler() {
    let project = &project_with_cache("ccache").0;
    choose_cc(project, "gcc");
    shell(
        project,
        r#""$NVCACHE" run -- cmake -B build -DCMAKE_C_COMPILER_LAUNCHER="$CACHE""#,
    );
    for compiler in ["gcc", "clang"] {
        choose_cc(project, compiler);
        shell(project, REBUILD);
        assert_made_by(project, "build/liba.a", compiler);
    }
}

#[test]
fn a_link_changes_with_its_compiler_in_time_size_and_content() {
    for name in ["cc", "nvcc"] {
        let mut project = Project::without_toolkit();
        project.put_first_on_path(&project.path("../bin"));
        let look = |body: &str, time: &str| {
            let compiler = project.script(name, body);
            succeed(project.command("touch", "-d").arg(time).arg(compiler));
            run(&project, &format!("command -v {name} >link"));
            let link = text(project.read("link").trim_ascii());
            assert!(link.contains("/data/nvcache/"), "{link}");
            let file = fs::metadata(&link).unwrap();
            let content = fs::read(&link).unwrap();
            (file.modified().unwrap(), file.len(), content)
        };
        let first = look("true", "@1000");
        let later = look("true", "@2000");
        let longer = look("false", "@2000");
        assert!(first.0 != later.0 && first.2 != later.2);
        assert!(later.1 != longer.1 && later.2 != longer.2);
        assert!(look("true", "@1000") == first);
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_link_can_be_resolved_or_linked_to_under_another_name() {
    let project = Project::without_toolkit();
    project.write("a.c", "#ifdef __cplusplus\nCXX\n#endif\n__VERSION__\n");
    let script = r#"rm -rf own seen; mkdir own
        for name in gcc clang++ compiler; do
            ln -s "$(command -v clang)" own/$name
            own/$name -w -E -P a.c >>seen
        done
        "$(readlink -f "$(command -v cc)")" -E -P a.c >>seen"#;
    shell(&project, script);
    let expected = project.read("seen");
    run(&project, script);
    assert_eq!(project.calls().len(), 4);
    assert_eq!(text(&project.read("seen")), text(&expected));
}

#[test]
#[ignore = "needs a CUDA toolkit and CMake: run integration/test"]
fn a_toolkit_that_is_found_from_nvccs_resolved_path_is_linked_and_installed_against() {
    let mut project = Project::new("");
    project.put_first_on_path(nvcc().parent().unwrap());
    let code = "int cudaDeviceReset(void);\nint main() { return cudaDeviceReset(); }\n";
    project.write("a.c", code);
    let body = "project(p C)\nadd_executable(a a.c)\ninstall(TARGETS a)
        file(GLOB runtime ${TOP}/lib*/libcudart.so.??)\ntarget_link_libraries(a ${runtime})";
    write_cmake_lists(&project, body);
    let script = r#"top=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
        cmake -B build -DTOP="$top"; cmake --build build; cmake --install build --prefix out"#;
    run(&project, script);
    assert!(!project.read("out/bin/a").contains_str("nvcache/toolkits"));
}

#[test]
#[ignore = "needs CMake: run integration/test"]
fn cmake_finds_no_package_of_the_system_through_a_link() {
    let mut project = Project::without_toolkit();
    let usr = project.home.path().to_owned();
    project.script("nvcc", "true");
    choose_cc(&project, "gcc");
    symlink("/usr/include", usr.join("include")).unwrap();
    project.write("../lib/cmake/Sample/SampleConfig.cmake", "");
    project.put_first_on_path(&usr.join("bin"));
    write_cmake_lists(&project, "project(p C)\nfind_package(Sample REQUIRED)");
    run(&project, "cmake -B build");
    let expected = format!("Sample_DIR:PATH={}/lib/cmake/Sample", usr.display());
    assert!(text(&project.read("build/CMakeCache.txt")).contains(&expected));
}
