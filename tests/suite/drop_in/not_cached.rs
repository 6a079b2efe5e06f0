//! `run`, `doctor` and the statistics show what is not cached, and why.

use std::convert::Infallible;

use nvcache::{Artifacts, Cache, Compilation};

use crate::build_systems::project;
use crate::support::*;

/// Returns whether `doctor` found all well, and what it printed.
fn doctor(project: &Project, args: &str) -> (bool, String) {
    let output = project
        .command(nvcache(), format!("doctor {args}"))
        .output()
        .unwrap();
    (output.status.success(), text(&output.stdout))
}

fn messages_of(project: &Project, args: &str) -> String {
    text(&succeed(&mut project.command(nvcache(), args)).stderr)
}

/// Stores ten entries of 20 kB that do not compress.
fn fill(project: &Project) {
    let cache = Cache::open_in(&project.cache);
    for number in 0..10 {
        let mut random = fastrand::Rng::with_seed(number);
        let code: Vec<u8> = (0..20_000).map(|_| random.u8(..)).collect();
        let compile = || Ok::<_, Infallible>(Artifacts::new().with("cubin", code));
        let Ok(_) = cache.get_or_compile(&Compilation::new(&number.to_string(), "c", "1"), compile);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and CMake: run integration/test"]
fn a_build_directory_that_was_configured_outside_run() {
    for generator in ["Ninja", "'Unix Makefiles'"] {
        let project = project("mixed");
        succeed(&mut project.command("cmake", format!("-B outside -G {generator}")));
        let messages = messages_of(&project, "run -- cmake --build outside -j2");
        assert!(
            messages.contains("outside calls /") && messages.contains("afresh under `nvcache run`"),
            "{messages}"
        );
        let (is_well, findings) = doctor(&project, "outside");
        assert!(
            !is_well && findings.contains("1 CUDA compile by /"),
            "{findings}"
        );

        project.cli(&format!("run -- cmake -B inside -G {generator}"));
        let before = project.stats();
        let (is_well, findings) = doctor(&project, "inside");
        let expected = "through nvcache: 1 CUDA compile, 1 device link, 2 C and C++ compiles";
        assert!(is_well && findings.contains(expected), "{findings}");
        assert_eq!(project.stats(), before);
    }
}

#[test]
fn a_run_without_calls_says_what_that_may_mean() {
    let mut project = Project::without_toolkit();
    assert!(messages_of(&project, "run -- true").contains("nvcache doctor BUILD_DIR"));
    project.set("NVCACHE_DISABLE", "1");
    assert!(messages_of(&project, "run -- true").contains("NVCACHE_DISABLE is set"));
    assert!(
        doctor(&project, ".")
            .1
            .contains("neither a build.ninja nor a CMakeCache.txt")
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_time_of_a_bypassed_call_is_counted() {
    let project = Project::new(KERNEL);
    project.build("--keep -arch=sm_80 -ptx a.cu");
    wait_until("the server counts the time", || {
        project.stats()["bypass_micros"]["side output"].as_u64() > Some(0)
    });
    let table = project.cli("--show-adv-stats");
    let row = table
        .lines()
        .find(|row| row.contains("side output"))
        .unwrap();
    assert!(
        row.contains("took ") && table.contains("Time spent"),
        "{table}"
    );
}

#[test]
fn an_overfull_cache_fails_the_doctor_until_it_is_trimmed() {
    let mut project = Project::without_toolkit();
    fill(&project);
    project.age_stored_files(1);
    assert!(project.cli("trim").starts_with("Evicted 0 B"));
    project.set("NVCACHE_MAX_SIZE", "100k");
    assert!(doctor(&project, "").1.contains("FAIL  cache"));

    project.cli("trim");
    assert!(doctor(&project, "").1.contains("ok    cache"));
    let stats = project.stats();
    assert!(stats["cache_size"].as_u64() <= Some(100_000), "{stats}");
    assert!(
        stats["evictions"]["bytes"].as_u64() >= Some(100_000),
        "{stats}"
    );
    assert_eq!(stats["too_small"], false);
    project.cli("-z");
    assert_eq!(project.stats()["evictions"]["files"], 0);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_cache_that_cannot_hold_one_build_is_called_too_small() {
    let mut project = Project::new(KERNEL);
    project.write("b.cu", KERNEL.replace("7.f", "8.f"));
    project
        .set("NVCACHE_MAX_SIZE", "200k")
        .put_first_on_path(nvcc().parent().unwrap());
    let messages = messages_of(&project, "run -- sh -c 'nvcc -c a.cu; nvcc -c b.cu'");
    assert!(messages.contains("too small for this build"), "{messages}");
    assert!(project.cli("-s").contains("too small for this build"));
}
