//! Real build systems have all their compiles cached, with ccache and sccache on `PATH`.

use crate::build_systems::{project, run};
use crate::support::*;

/// A project whose other caches have directories and a server of their own.
pub struct BesideOtherCaches(pub Project);

impl BesideOtherCaches {
    fn new(name: &str) -> Self {
        Self::around(project(name))
    }

    pub fn around(mut project: Project) -> Self {
        let home = project.home.path().to_owned();
        project.set("CCACHE_DIR", home.join("ccache"));
        project.set("SCCACHE_DIR", home.join("sccache"));
        project.set("SCCACHE_SERVER_UDS", home.join("sccache.socket"));
        Self(project)
    }
}

impl Drop for BesideOtherCaches {
    fn drop(&mut self) {
        let _ = self.0.command(which("sccache"), "--stop-server").output();
    }
}

/// The direct hits of a second build for C, C++ and CUDA. Nothing may miss in it.
fn hits_of_rebuild(project: &Project, build: impl Fn()) -> [u64; 3] {
    build();
    project.cli("-z");
    build();
    let stats = project.stats();
    assert_eq!(
        stats["stages"],
        serde_json::json!({}),
        "{}",
        project.cli("explain")
    );
    let hits = |language| stats["calls_by_language"][language]["direct"].as_u64();
    ["C", "C++", "CUDA"].map(|language| hits(language).unwrap())
}

fn hits_under_run(project: &Project, script: &str) -> [u64; 3] {
    hits_of_rebuild(project, || drop(run(project, script)))
}

const REBUILD: &str = "cmake --build build --clean-first; build/app";

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn cmake_with_launchers_alone_and_another_cache_in_front() {
    for (cache, generator) in [("sccache", "Ninja"), ("ccache", "'Unix Makefiles'")] {
        let project = &mut BesideOtherCaches::new("mixed").0;
        for language in ["C", "CXX", "CUDA"] {
            project.set(&format!("CMAKE_{language}_COMPILER_LAUNCHER"), nvcache());
        }
        let of_project = format!("set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE {cache})");
        let of_user = format!(
            "set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK {:?})",
            nvcache()
        );
        project.write("rule.cmake", format!("{of_project}\n{of_user}\n"));
        let configure = format!("-B build -G {generator} -DCMAKE_PROJECT_INCLUDE=rule.cmake");
        succeed(&mut project.command("cmake", configure));
        let build = || drop(succeed(project.command("sh", "-ec").arg(REBUILD)));
        assert_eq!(hits_of_rebuild(project, build), [1, 1, 2], "{cache}");
    }
}

/// vLLM's `setup.py` names the cache that it finds on CMake's command line.
#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn cmake_with_the_cache_that_a_script_found() {
    let project = &BesideOtherCaches::new("mixed").0;
    let launchers =
        ["C", "CXX", "CUDA"].map(|name| format!("-DCMAKE_{name}_COMPILER_LAUNCHER=sccache"));
    run(
        project,
        &format!("cmake -B build -G Ninja {}", launchers.join(" ")),
    );
    assert_eq!(hits_under_run(project, REBUILD), [1, 1, 2]);
}

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn a_launcher_that_the_user_chose_keeps_its_calls() {
    let project = &mut BesideOtherCaches::new("mixed").0;
    project.set("CMAKE_CXX_COMPILER_LAUNCHER", "ccache");
    let configured = succeed(&mut project.command(nvcache(), "run -- cmake -B build -G Ninja"));
    assert!(text(&configured.stderr).contains("CMAKE_CXX_COMPILER_LAUNCHER names ccache"));
    assert_eq!(hits_under_run(project, REBUILD), [1, 0, 2]);
    let counters = text(&succeed(&mut project.command("ccache", "--print-stats")).stdout);
    assert!(counters.contains("\ndirect_cache_hit\t1\n"), "{counters}");
}

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn meson() {
    let project = &BesideOtherCaches::new("mixed").0;
    run(project, "meson setup build");
    let rebuild = "ninja -C build clean; ninja -C build; build/app";
    assert_eq!(hits_under_run(project, rebuild), [1, 1, 1]);
}

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn make_with_a_compiler_that_a_path_names() {
    let project = &mut BesideOtherCaches::new("mixed").0;
    project.set("CC", format!("{} -O1", which("clang").display()));
    assert_eq!(hits_under_run(project, "make -B; ./app"), [1, 1, 2]);
}

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn setuptools() {
    let project = &BesideOtherCaches::new("mixed").0;
    // The Python beside CMake has setuptools.
    let python = which("cmake").with_file_name("python3");
    let python = if python.exists() {
        python
    } else {
        which("python3")
    };
    let build = format!("'{}' setup.py build_ext --force", python.display());
    assert_eq!(hits_under_run(project, &build), [1, 0, 0]);
}

#[test]
#[ignore = "needs a CUDA toolkit and other caches: run integration/test"]
fn cargo_with_sccache_for_rust() {
    let project = &mut BesideOtherCaches::new("cargo-cc").0;
    project.set("RUSTC_WRAPPER", which("sccache"));
    // `cc` has nvcc preprocess a test file, compile, and link the device code.
    let rebuild = "cargo clean -p app; cargo run";
    assert_eq!(hits_under_run(project, rebuild), [1, 0, 3]);
    let requests = text(&succeed(&mut project.command("sccache", "--show-stats")).stdout);
    assert!(requests.contains("(Rust)"), "{requests}");
}
