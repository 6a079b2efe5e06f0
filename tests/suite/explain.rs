//! `explain` names each kind of cause, and outputs that can never hit are noticed.

use std::fs;

use crate::support::*;

const PTX: &str = "-arch=sm_80 -ptx a.cu";

#[track_caller]
fn explains(project: &Project, args: &str, expected: &[&str]) {
    project.build(args);
    let explanation = project.cli("explain a.ptx");
    assert!(
        expected.iter().all(|words| explanation.contains(words)),
        "{expected:?} is not in\n{explanation}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn each_kind_of_cause() {
    let mut project = Project::new(&format!("#include \"gain.h\"\n{KERNEL}"));
    project.write("gain.h", "#define GAIN 4\n");
    explains(&project, PTX, &["miss", "first call"]);
    project.write("gain.h", "#define GAIN 5\n");
    explains(
        &project,
        PTX,
        &[
            "file gain.h changed",
            "cicc compute_80",
            "the preprocessed source changed",
        ],
    );
    explains(
        &project,
        &format!("--use_fast_math {PTX}"),
        &["flag --use_fast_math was added"],
    );
    explains(&project, PTX, &["a.ptx: hit"]);

    project
        .set("NVCACHE_EXTRA_ENV", "TOKEN")
        .set("TOKEN", "hidden");
    explains(&project, PTX, &["variable TOKEN is now set"]);
    assert!(!project.cli("explain").contains("hidden"));
    project.cli("clear");
    explains(&project, PTX, &["evicted"]);
    explains(
        &project,
        &format!("--keep {PTX} -o a.ptx"),
        &["bypassed", "side output: --keep"],
    );

    let args = format!("-ccbin {} {PTX}", project.script("g++", "exec g++ \"$@\""));
    project.build(&args);
    project.script("g++", "exec g++ \"$@\" # A new version.");
    explains(&project, &args, &["tool ", "g++ changed"]);

    let moved = project.home.path().join("moved");
    fs::rename(&project.dir, &moved).unwrap();
    project.dir = moved;
    explains(
        &project,
        &args,
        &["the working directory changed", "NVCACHE_BASEDIRS"],
    );
    assert!(
        !project
            .command(nvcache(), "explain unknown.o")
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_generator_that_shuffles_its_declarations() {
    let project = Project::new("#include \"generated.h\"\n");
    project.write("steady.cu", KERNEL);
    project.build("-arch=sm_80 -ptx steady.cu");
    let mut kernels: Vec<_> = (0..5)
        .map(|number| format!("__global__ void k{number}() {{}}\n"))
        .collect();
    for build in 1..=5 {
        kernels.rotate_left(1);
        project.write("generated.h", kernels.concat());
        project.build(PTX);
        assert_eq!(
            project
                .cli("-s")
                .contains("what keeps changing: file generated.h"),
            build >= 4
        );
    }
    let doctor = project
        .command(nvcache(), "doctor")
        .env("NVCACHE_READONLY", "1")
        .output()
        .unwrap();
    assert!(text(&doctor.stdout).contains("file generated.h"));

    // The steady entry is the oldest, and still outlasts the others.
    let limit = project.stats()["cache_size"].as_u64().unwrap() * 6 / 10;
    succeed(
        project
            .launcher("-arch=sm_80 -DNEW -ptx a.cu")
            .env("NVCACHE_MAX_SIZE", limit.to_string()),
    );
    // Stopping waits for the eviction, which the call did not.
    project.cli("--stop-server");
    project.build("-arch=sm_80 -ptx steady.cu");
    project.assert_direct_hit();
    project.build(PTX);
    project.build(PTX);
    assert_eq!(project.stats()["keeps_missing"], serde_json::json!([]));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_build_in_a_new_directory_each_time() {
    let project = Project::new("");
    for number in 0..4 {
        project.write(format!("{number}/k.c"), "int k;\n");
        succeed(
            project
                .launcher("-arch=sm_80 -c k.c")
                .current_dir(project.path(number.to_string()))
                .env("NVCACHE_RECACHE", "1"),
        );
    }
    assert_eq!(
        project.stats()["keeps_missing"][0]["inputs"][0],
        "the working directory"
    );
}
