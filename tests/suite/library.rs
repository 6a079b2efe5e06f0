//! These tests use the public API, alone and with real run-time compilers through the examples.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nvcache::{Artifacts, Cache, Compilation};

use crate::support::*;

fn example(name: &str) -> PathBuf {
    nvcache().with_file_name("examples").join(name)
}

fn nvrtc(project: &Project, libraries: &Path, args: &str) -> std::process::Command {
    let mut command = project.command(example("nvrtc"), args);
    command
        .env("LD_LIBRARY_PATH", libraries)
        .stdout(std::process::Stdio::piped());
    command
}

fn toolkit_libraries() -> PathBuf {
    nvcc().parent().unwrap().with_file_name("lib")
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn nvrtc_restores_the_lowered_name_and_notices_every_change() {
    let project = Project::new("");
    let run =
        |libraries: &Path, args: &str| text(&succeed(&mut nvrtc(&project, libraries, args)).stdout);
    let ours = toolkit_libraries();
    let args = "'#define GAIN 3' -arch=sm_80";
    let first = run(&ours, args);
    assert!(first.starts_with("compiled _Z7amplifyIfEvPT_, "), "{first}");
    assert_eq!(run(&ours, args), first.replace("compiled", "cached"));

    let other = PathBuf::from(
        std::env::var_os("TEST_OTHER_NVRTC").expect("the lib directory of another CUDA 12 toolkit"),
    );
    for (libraries, args, cause) in [
        (&other, args, "tool nvrtc changed from"),
        (
            &other,
            "'#define GAIN 4' -arch=sm_80",
            "file gain.h changed",
        ),
        (
            &other,
            "'#define GAIN 4' -arch=sm_80 --use_fast_math",
            "flag --use_fast_math was added",
        ),
    ] {
        assert!(run(libraries, args).starts_with("compiled"));
        assert!(project.cli("explain amplify").contains(cause), "{cause}");
    }
    for gain in 5..9 {
        run(&ours, &format!("'#define GAIN {gain}' -arch=sm_80"));
    }
    let stats = project.stats();
    assert_eq!(stats["calls_by_compiler"]["library"]["hit"], 1);
    assert_eq!(stats["keeps_missing"][0]["inputs"][0], "file gain.h");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn processes_compile_once_and_the_off_switch_holds() {
    let project = Project::new("");
    let args = "'#define GAIN 3' -arch=sm_80";
    let children: Vec<_> = (0..6)
        .map(|_| nvrtc(&project, &toolkit_libraries(), args).spawn().unwrap())
        .collect();
    let printed: String = children
        .into_iter()
        .map(|child| text(&child.wait_with_output().unwrap().stdout))
        .collect();
    assert_eq!(printed.matches("compiled").count(), 1);
    assert_eq!(printed.matches("cached").count(), 5);
    assert!(
        succeed(nvrtc(&project, &toolkit_libraries(), args).env("NVCACHE_DISABLE", "1"))
            .stdout
            .starts_with(b"compiled")
    );
}

#[test]
#[ignore = "needs an OpenCL driver: run integration/test"]
fn an_opencl_binary_is_reloaded_and_run() {
    let project = Project::without_toolkit();
    let run = |options| {
        text(
            &succeed(
                project
                    .command(example("opencl"), options)
                    .env("POCL_KERNEL_CACHE", "0"),
            )
            .stdout,
        )
    };
    assert_eq!(
        ["-DGAIN=3", "-DGAIN=3", "-DGAIN=5"].map(run),
        [
            "compiled [0, 3, 6]\n",
            "cached [0, 3, 6]\n",
            "compiled [0, 5, 10]\n"
        ]
    );
}

/// Returns whether it had to compile.
fn compiles(cache: &Cache, compilation: &Compilation, bytes: &[u8]) -> bool {
    let made = Artifacts::new().with("cubin", bytes).with("log", "");
    let mut has_run = false;
    let got = cache.get_or_compile(compilation, || {
        has_run = true;
        Ok::<_, Infallible>(made.clone())
    });
    assert_eq!(got, Ok(made));
    has_run
}

#[test]
fn faults_are_misses() {
    let project = Project::without_toolkit();
    let cache = Cache::open_in(&project.cache);
    let compilation = Compilation::new("k", "compiler", "1");
    assert!(
        compiles(&cache, &compilation, b"") && compiles(&cache, &compilation, b""),
        "an empty result is not stored"
    );
    assert_eq!(cache.get_or_compile(&compilation, || Err("no")), Err("no"));
    assert!(compiles(&cache, &compilation, b"code") && !compiles(&cache, &compilation, b"code"));
    for file in project.stored_files() {
        fs::write(file, "").unwrap();
    }
    assert!(compiles(&cache, &compilation, b"code") && !compiles(&cache, &compilation, b"code"));
    cache.discard(&compilation);
    assert!(compiles(&cache, &compilation, b"code"));
    assert!(compiles(
        &Cache::open_in("/dev/null/cache"),
        &compilation,
        b"code"
    ));
}

#[test]
fn parts_do_not_run_together() {
    let project = Project::without_toolkit();
    let cache = Cache::open_in(&project.cache);
    let new = || Compilation::new("k", "compiler", "1");
    for distinct in [
        new().options(["a", "b"]),
        new().options(["ab"]),
        new().options(["b", "a"]),
        new().target("a"),
        new().driver("a"),
        new().source("a"),
        new().header("a", ""),
    ] {
        assert!(compiles(&cache, &distinct, b"code"), "{distinct:?}");
    }
}

#[test]
fn threads_compile_once() {
    let project = Project::without_toolkit();
    let runs = AtomicU32::new(0);
    let cache = Cache::open_in(&project.cache);
    let compile = || {
        runs.fetch_add(1, Relaxed);
        std::thread::sleep(std::time::Duration::from_millis(100));
        Ok::<_, Infallible>(Artifacts::new().with("cubin", "code"))
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| cache.get_or_compile(&Compilation::new("k", "compiler", "1"), compile));
        }
    });
    assert_eq!(runs.into_inner(), 1);
}
