//! `explain` names each kind of cause, and outputs that can never hit are noticed.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const PTX: &str = "-arch=sm_80 -ptx a.cu";

/// Makes the call. The first line of `explain` must then hold `cause`, with or without an argument.
#[track_caller]
fn explains(project: &Project, args: &str, cause: &str) -> String {
    project.build(args);
    let explanation = project.cli("explain a.ptx");
    let mut texts = vec![explanation.clone()];
    if project.last_call()["outcome"] != "hit" {
        texts.push(project.cli("explain"));
    }
    for text in texts {
        assert!(text.lines().next().unwrap().contains(cause), "{text}");
        for inner_name in ["<nvcache", "tmpxft", "/..", "../"] {
            assert!(!text.contains(inner_name), "{text}");
        }
    }
    let json: Value = serde_json::from_str(&project.cli("explain a.ptx --format json")).unwrap();
    let call = &json["calls"][0];
    assert!(
        call["causes"][0].as_str().unwrap().contains(cause),
        "{call}"
    );
    for stage in call["stages"].as_array().unwrap() {
        assert!(
            stage["outcome"] != "miss" || stage["causes"][0].is_string(),
            "{call}"
        );
    }
    explanation
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_first_line_names_each_kind_of_cause() {
    let source = format!("#include <gain.h>\n{KERNEL}");
    let mut project = Project::new(&source);
    project.set("CPATH", "first:.");
    project.write("first/other.h", "");
    project.write("gain.h", "#define GAIN 4\n");
    explains(&project, PTX, "the first call");
    project.write("gain.h", "#define GAIN 5\n");
    let explanation = explains(&project, PTX, "file gain.h changed");
    assert!(explanation.contains("the preprocessed source changed"));
    project.write("a.cu", source.replace("7.f", "8.f"));
    explains(&project, PTX, "file a.cu changed");
    project.write("first/gain.h", "#define GAIN 6\n");
    explains(&project, PTX, "file first/gain.h is now used");
    let fast = format!("--use_fast_math {PTX}");
    explains(&project, &fast, "flag --use_fast_math was added");
    let other_gpu = fast.replace("80", "90");
    explains(
        &project,
        &other_gpu,
        "flag -arch=sm_80 changed to -arch=sm_90",
    );
    project.build(PTX);
    assert!(project.cli("explain a.ptx").contains("a.ptx: hit"));

    project.set("NVCC_APPEND_FLAGS", "--fmad=false");
    explains(&project, PTX, "variable NVCC_APPEND_FLAGS is now set");
    project
        .set("NVCACHE_EXTRA_ENV", "TOKEN")
        .set("TOKEN", "hidden");
    assert!(!explains(&project, PTX, "variable TOKEN is now set").contains("hidden"));
    project.set("NVCACHE_RECACHE", "1");
    explains(&project, PTX, "NVCACHE_RECACHE is set");
    project.unset("NVCACHE_RECACHE");
    project
        .stored_files()
        .iter()
        .try_for_each(fs::remove_file)
        .unwrap();
    explains(&project, PTX, "the entry was evicted");
    explains(
        &project,
        &format!("--keep {PTX} -o a.ptx"),
        "side output: --keep",
    );

    let args = format!("-ccbin {} {PTX}", project.script("g++", "exec g++ \"$@\""));
    project.build(&args);
    project.script("g++", "# A new version.\nexec g++ \"$@\"");
    explains(&project, &args, "bin/g++ changed");

    let moved = project.home.path().join("moved");
    fs::rename(&project.dir, &moved).unwrap();
    project.dir = moved;
    let explanation = explains(&project, &args, "the working directory changed");
    assert!(explanation.contains("set NVCACHE_BASEDIRS=auto"));
    project.set("NVCACHE_BASEDIRS", "auto");
    explains(&project, &args, "NVCACHE_BASEDIRS is now used");

    project.write("a.cu", "__device__ char now[] = __TIME__;\n");
    project.build(&args);
    std::thread::sleep(Duration::from_secs(1));
    explains(&project, &args, "__TIME__");

    let unknown = project.command(nvcache(), "explain unknown.o").output();
    assert!(!unknown.unwrap().status.success());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_bypass_without_a_named_output_is_the_last_call_for_that_output() {
    let project = Project::new(KERNEL);
    project.build(&format!("{PTX} -o other.ptx"));
    project.build(PTX);
    explains(&project, &format!("--keep {PTX}"), "--keep");
    assert!(!project.cli("explain other.ptx").contains("--keep"));
    project.build(PTX);
    assert!(!project.cli("explain a.ptx").contains("--keep"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn under_auto_it_shows_the_bases_and_names_a_header_once() {
    let mut project = Project::new("");
    project.set("NVCACHE_BASEDIRS", "auto");
    project.write(".git/HEAD", "");
    project.write(
        "src/a.cu",
        format!("#include <gain.h>\n#include \"../inc/gain.h\"\n{KERNEL}"),
    );
    project.write("inc/gain.h", "#define GAIN 4\n");
    let root = project.dir.display().to_string();
    let args = format!("-arch=sm_80 -I{root}/inc -ptx {root}/src/../src/a.cu");
    project.build(&args);
    project.write("inc/gain.h", "#define GAIN 5\n");
    let explanation = explains(&project, &args, &format!("file {root}/inc/gain.h changed"));
    assert_eq!(explanation.matches("gain.h").count(), 1, "{explanation}");
    let shows_base = |line: &str| line.split_whitespace().eq(["sources", &root]);
    assert!(explanation.lines().any(shows_base), "{explanation}");

    project.dir.push("inc");
    let explanation = explains(&project, &args, "the working directory changed");
    assert!(!explanation.contains("BASEDIRS=auto"), "{explanation}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_flag_that_keeps_changing_has_its_entries_evicted_first_but_an_edited_file_does_not() {
    for (changes_flag, input) in [(true, "flag -DGAIN"), (false, "file a.cu")] {
        let mut project = Project::new(KERNEL);
        project.write("steady.cu", KERNEL.replace("amplify", "steady"));
        project.build("-arch=sm_80 -ptx steady.cu");
        project.age_stored_files(1);
        for gain in 11..=15 {
            if changes_flag {
                project.build(&format!("-DGAIN={gain} {PTX}"));
            } else {
                project.write("a.cu", KERNEL.replace('7', &gain.to_string()));
                project.build(PTX);
            }
        }
        let stats = project.stats();
        assert_eq!(stats["keeps_missing"][0]["inputs"][0], input);

        let limit = stats["cache_size"].as_u64().unwrap() * 6 / 10;
        project
            .set("NVCACHE_MAX_SIZE", format!("{limit}B"))
            .cli("trim");
        // The steady entry is the oldest, so it outlasts only entries that were demoted.
        project.build("-arch=sm_80 -ptx steady.cu");
        assert_eq!(project.last_call()["direct"], changes_flag, "{input}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_generator_that_shuffles_its_declarations() {
    let project = Project::new("#include \"kernels.h\"\n");
    let mut kernels: Vec<_> = (0..5)
        .map(|number| format!("__global__ void k{number}() {{}}\n"))
        .collect();
    for build in 1..=5 {
        kernels.rotate_left(1);
        project.write("kernels.h", kernels.concat());
        project.build(PTX);
        assert_eq!(
            project
                .cli("-s")
                .contains("what keeps changing: file kernels.h"),
            build >= 4
        );
    }
    let doctor = project
        .command(nvcache(), "doctor")
        .env("NVCACHE_READONLY", "1")
        .output()
        .unwrap();
    assert!(text(&doctor.stdout).contains("file kernels.h"));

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
