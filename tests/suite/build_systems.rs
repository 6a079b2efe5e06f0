//! These tests run real build systems on the projects in `integration/projects`.

use std::fs;

use bstr::ByteSlice;

use crate::support::*;

/// Inside a copy of one of the projects, with the toolkit on `PATH`.
pub fn project(name: &str) -> Project {
    let mut project = Project::new("");
    succeed(
        project
            .command("cp", "-r")
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/integration/projects/."
            ))
            .arg("."),
    );
    project.dir.push(name);
    let toolkit = nvcc().parent().unwrap().parent().unwrap().to_owned();
    project.put_first_on_path(&toolkit.join("bin"));
    // conda's toolkits keep their libraries where older CMake does not look.
    project
        .set("CUDAToolkit_ROOT", toolkit.join("targets/x86_64-linux"))
        .set("LIBRARY_PATH", toolkit.join("lib"));
    project
}

/// Returns the summary of the build.
pub fn run(project: &Project, script: &str) -> String {
    let output = succeed(project.command(nvcache(), "run -- sh -ec").arg(script));
    text(&output.stderr).lines().last().unwrap().into()
}

fn assert_rebuilds_from_the_cache(project: &Project, script: &str, program: &str) {
    assert!(run(project, script).contains(" 0 hit"));
    project.cli("-z");
    let summary = run(project, script);
    assert!(
        summary.contains(" 0 partly reused, 0 missed, 0 bypassed")
            && !summary.contains(" 0 hit")
            && project.stats()["stages"]["cicc"]["runs"]
                .as_u64()
                .unwrap_or(0)
                == 0,
        "{summary}\n{}",
        project.cli("explain")
    );
    assert_eq!(
        text(&succeed(&mut project.command(project.path(program), "")).stdout),
        "gain 3\n"
    );
    assert!(
        !project.read(program).contains_str("nvcache/toolkits"),
        "the program names the mirror"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn cmake_with_only_the_launcher_variable() {
    for generator in ["Ninja", "'Unix Makefiles'"] {
        let mut project = project("cmake");
        project.set("CMAKE_CUDA_COMPILER_LAUNCHER", nvcache());
        let cmake = |args: &str| succeed(&mut project.command("cmake", args));
        cmake(&format!("-B build -G {generator}"));
        cmake("--build build -j2");
        project.cli("-z");
        cmake("--build build --clean-first");
        assert_eq!(project.stats()["calls"]["direct"], 2);
        assert_eq!(&project.stats()["stages"], &serde_json::json!({}));
        project.write(
            "../common/gain.h",
            text(&project.read("../common/gain.h")).replace("GAIN 3", "GAIN 4"),
        );
        cmake("--build build -j2");
        assert_eq!(
            text(&succeed(&mut project.command(project.path("build/app"), "")).stdout),
            "gain 4\n"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn cmake() {
    let project = project("cmake");
    run(&project, "cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Debug");
    assert_rebuilds_from_the_cache(&project, "cmake --build build --clean-first", "build/app");
    // The build directory goes on working by itself.
    project.cli("clear");
    project.cli("-z");
    succeed(&mut project.command("cmake", "--build build --clean-first"));
    assert_eq!(project.stats()["calls_by_language"]["CUDA"]["miss"], 2);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn meson_with_a_machine_file() {
    let project = project("meson");
    project.write(
        "cuda.ini",
        format!("[binaries]\ncuda = ['{}', 'nvcc']\n", nvcache().display()),
    );
    run(&project, "meson setup --native-file cuda.ini build");
    assert_rebuilds_from_the_cache(
        &project,
        "ninja -C build clean; ninja -C build",
        "build/app",
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn make() {
    assert_rebuilds_from_the_cache(&project("make"), "make -B -j2", "app");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn cargo_with_cc_under_rustc_wrapper() {
    let mut project = project("cargo-cc");
    project.set("RUSTC_WRAPPER", nvcache());
    assert_rebuilds_from_the_cache(
        &project,
        "cargo clean -p app; cargo build",
        "target/debug/app",
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_build_script_that_calls_nvcc() {
    let project = project("cargo-ptx");
    let build = || {
        (
            run(&project, "cargo clean; cargo run >../ptx"),
            text(&project.read("../ptx")),
        )
    };
    let (_, fast) = build();
    let (summary, again) = build();
    assert!(
        summary.contains(" 1 hit") && again == fast && fast.contains(".ftz"),
        "{summary}"
    );
    project.write(
        "build.rs",
        text(&project.read("build.rs")).replace("\"--use_fast_math\", ", ""),
    );
    let (summary, exact) = build();
    assert!(
        summary.contains(" 1 missed") && !exact.contains(".ftz"),
        "{summary}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn run_keeps_the_status_and_env_is_stable() {
    let mut project = project("make");
    assert_eq!(
        project
            .command(nvcache(), "run -- sh -c 'exit 9'")
            .output()
            .unwrap()
            .status
            .code(),
        Some(9)
    );
    let data = project.path("../../other-data");
    let settings = project.set("XDG_DATA_HOME", data).cli("env --github");
    let inside = succeed(
        project
            .command("sh", "-ec")
            .arg(r#"eval "$("$0" env)"; "$0" env --github"#)
            .arg(nvcache()),
    );
    assert_eq!(
        text(&inside.stdout)
            .lines()
            .collect::<std::collections::BTreeSet<_>>(),
        settings.lines().collect()
    );

    // The mirror outlives the program that made it.
    let copy = project.path("../../moved/nvcache");
    succeed(project.command("install", "-D").arg(nvcache()).arg(&copy));
    succeed(&mut project.command(&copy, "env"));
    fs::remove_file(copy).unwrap();
    let mirrored = settings
        .lines()
        .find_map(|line| line.strip_prefix("NVCC="))
        .unwrap();
    succeed(&mut project.command(mirrored, "--version"));
    project.assert_bypassed("not a compile");
}
