//! These tests cover outputs that cannot be written, and outputs too large to hold in memory.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::oracle::{Observation, assert_same, observe_output};
use crate::support::which;
use crate::support::{Project, files_under, nvcache, nvcc, text, the_warning};

/// The compile of this source prints a warning, and gives an object of 200 kB.
const SOURCE: &str = "#warning once\nchar table[200000] = {1};\n";
const WITH_DEPFILE: &str = "-arch=sm_80 -c a.c -MD -MF a.d -o out/a.o";

/// Returns a project that compiles with a server, and one that compiles in the shim's process.
fn projects() -> [Project; 2] {
    ["0", "1"].map(|no_daemon| {
        let mut project = Project::new("");
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        project.write("a.c", SOURCE);
        fs::create_dir(project.path("out")).unwrap();
        project
    })
}

/// Observes a command and all files afterwards. Before it, each of `old_outputs` holds a word.
fn observe_over(project: &Project, old_outputs: &[&str], command: &mut Command) -> Observation {
    for name in old_outputs {
        fs::write(project.path(name), "old").unwrap();
    }
    let mut facts = observe_output(&command.output().unwrap());
    for path in files_under(&project.dir) {
        facts.insert(path.display().to_string(), fs::read(path).unwrap().into());
    }
    facts
}

/// Checks that the only call since the statistics were zeroed is reported as not delivered.
#[track_caller]
fn assert_not_delivered(project: &Project, cause: &str) {
    project.assert_bypassed("not delivered");
    let stats = project.stats();
    for calls in [&stats["calls"], &stats["calls_by_compiler"]["nvcc"]] {
        for (outcome, count) in calls.as_object().unwrap() {
            assert_eq!(*count, u64::from(outcome == "bypassed"), "{stats}");
        }
    }
    assert_eq!(stats["time_saved_millis"], 0);
    assert_eq!(stats["stats"]["cache_read_hit_duration"]["nanos"], 0);
    for stage in stats["stages"].as_object().unwrap().values() {
        assert_eq!(stage["hits"], 0, "{stats}");
    }
    assert!(project.calls().iter().all(|call| call["outcome"] != "hit"));
    let explanation = project.cli("explain");
    assert!(explanation.contains(cause), "{explanation}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_missing_directory_is_no_hit() {
    for project in projects() {
        project.prime(WITH_DEPFILE);
        fs::remove_dir(project.path("out")).unwrap();
        // The second call has no record, and reuses stages.
        for args in [WITH_DEPFILE, "-arch=sm_80 -c a.c -MD -MF a.d -o out/b.o"] {
            project.cli("--zero-stats");
            let expected = observe_over(&project, &["a.d"], &mut project.command(nvcc(), args));
            let got = observe_over(&project, &["a.d"], &mut project.launcher(args));
            assert_same(&expected, &got, args);
            assert_not_delivered(&project, "No such file or directory");
        }
        // `explain` shows each corrected call once.
        let explained: Value = serde_json::from_str(&project.cli("explain --format json")).unwrap();
        let calls = explained["calls"].as_array().unwrap();
        let outcomes: Vec<_> = calls.iter().map(|call| &call["outcome"]).collect();
        assert_eq!(outcomes, ["miss", "bypassed", "bypassed"]);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_file_size_limit_leaves_what_nvcc_leaves() {
    for project in projects() {
        project.prime(WITH_DEPFILE);
        project.cli("--zero-stats");
        let mut plain = project.command("prlimit", "--fsize=100000 --core=0");
        plain.arg(nvcc()).args(WITH_DEPFILE.split(' '));
        let mut cached = project.command("prlimit", "--fsize=100000 --core=0");
        cached.arg(nvcache()).arg(nvcc());
        cached.args(WITH_DEPFILE.split(' '));

        let old_outputs = ["a.d", "out/a.o"];
        let expected = observe_over(&project, &old_outputs, &mut plain);
        assert_ne!(expected["status"], "Some(0)");
        let got = observe_over(&project, &old_outputs, &mut cached);
        assert_same(&expected, &got, "under a limit");
        assert_not_delivered(&project, "File too large");
    }
}

/// The compiler that the shim falls back to must find the old outputs as they were. To show that,
/// this test makes it fail at once.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_full_or_read_only_disk_changes_no_old_output() {
    let [_, project] = projects();
    let args = "-arch=sm_80 -c a.c -MD -MF out/a.d -o out/a.o";
    let script = format!(
        "mount -t tmpfs -o size=1m none out && \"$@\" {args} && \"$1\" --zero-stats >&2 || exit
        echo old > out/a.d; echo old > out/a.o; touch -d 2020-01-01 out/*
        mount -o remount,$OPTIONS out; mount -t tmpfs -o ro none $TMPDIR
        ls -lA out; \"$@\" {args}; echo; ls -lA out; cat out/* >&2"
    );
    for (options, cause) in [("size=64k", "No space left"), ("ro", "Read-only")] {
        let mut command = project.command("unshare", "-rm sh -c");
        command.arg(&script).arg("sh").arg(nvcache()).arg(nvcc());
        // Each round has a record of its own, so that its first call is no hit.
        project.write("a.c", format!("{SOURCE}char name[] = \"{options}\";\n"));
        let output = command.env("OPTIONS", options).output().unwrap();
        let listings = text(&output.stdout);
        let (before, after) = listings.split_once("\n\n").unwrap();
        assert_eq!(before, after.trim());
        assert!(text(&output.stderr).ends_with("old\nold\n"));
        assert_not_delivered(&project, cause);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_output_on_a_pipe_is_printed_once() {
    let [project, _] = projects();
    for output in ["missing/a.o", "out"] {
        let args = format!("-arch=sm_80 -c a.c -MD -MF /dev/stdout -o {output}");
        project.fails_the_same(&args);
        project.assert_bypassed("not delivered");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_large_output_is_whole_and_its_damage_is_a_miss() {
    let args = "-arch=sm_80 -c a.c -o a.o";
    for mut project in projects() {
        project.write("a.c", "char table[6 << 20] = {1, [5 << 20] = 2};\n");
        project.caches(args);
        project.build(args);
        let object = project.read("a.o");
        // An empty file is written in place.
        project.write("a.o", "");
        project.build(args);
        project.assert_direct_hit();
        assert!(project.read("a.o") == object);

        let declared_size = (object.len() as u64).to_le_bytes();
        for file in project.stored_files() {
            let mut packed = fs::read(&file).unwrap();
            if packed[36..44] == declared_size {
                *packed.last_mut().unwrap() ^= 1;
                fs::write(file, packed).unwrap();
            }
        }
        assert!(the_warning(&project.build(args)).contains("damaged"));
        assert_eq!(project.ran(), ["host compile"]);
        assert!(project.read("a.o") == object);

        project.set("NVCACHE_VERIFY", "1");
        assert_eq!(text(&project.build(args).stderr), "");
        assert_eq!(project.last_call()["outcome"], "hit");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn an_output_that_is_an_input_is_left_to_the_compiler() {
    for compiler in ["gcc", "clang"] {
        for flags in ["-o ./a.c", "-o link.o", "-MD -MF a.c", "-MD -MF a.o -o a.o"] {
            let mut project = Project::without_toolkit();
            project.nvcc = which(compiler);
            let args = format!("-c a.c {flags}");
            // The call has a record from a time when `link.o` led nowhere.
            project.write("a.c", "int precious;\n");
            project.prime("-c a.c -o link.o");
            let calls = [
                project.command(&project.nvcc, &args),
                project.launcher(&args),
            ];
            let [expected, got] = calls.map(|mut call| {
                project.write("a.c", "int precious;\n");
                let _ = std::fs::remove_file(project.path("link.o"));
                std::os::unix::fs::symlink("a.c", project.path("link.o")).unwrap();
                (
                    project.observe(&mut call),
                    std::fs::read(project.path("a.c")).ok(),
                )
            });
            assert!(expected == got, "{compiler} {args}");
            project.assert_bypassed("rejected by the compiler");
        }
    }
}
