//! These tests use remote caches and bundles. This file holds what they share.

mod ageing;
mod amazon;
mod bundles;
mod explanations;
mod grpc;
mod large;
mod protocols;
mod redis;
mod signing;
mod uploads;
mod workflow;

use std::fs;
use std::path::Path;

use bstr::ByteSlice;

use crate::support::oracle::Observation;
use crate::support::services::SECRET;
use crate::support::*;

const ARGS: &str = "-arch=sm_80 -MD -c a.cu";

/// The same sources in another directory, with an empty cache.
fn machine(configure: impl FnOnce(&mut Project)) -> Project {
    let mut project = Project::new(KERNEL);
    let base = project.dir.clone();
    project
        .set("NVCACHE_BASEDIRS", base)
        .set("NVCACHE_LOG", "trace");
    project.put_first_on_path(nvcc().parent().unwrap());
    configure(&mut project);
    project
}

/// The same for a C source, which is enough for a test of the store, and much quicker.
fn c_machine(configure: impl FnOnce(&mut Project)) -> Project {
    let mut project = Project::for_compiler("gcc");
    project.write("a.c", "#include \"a.h\"\nint numbers[20000] = {VALUE};\n");
    project.write("a.h", "#define VALUE 1\n");
    project.set("NVCACHE_BASEDIRS", "auto");
    project.put_first_on_path(nvcc().parent().unwrap());
    configure(&mut project);
    project
}

/// Compiles the C source without a warning, and waits for the uploads.
#[track_caller]
fn build_c(project: &Project) {
    assert_eq!(text(&project.build("-c a.c").stderr), "");
    assert_eq!(warnings_of(project, "run -- true"), "");
}

fn in_directory(directory: &Path) -> impl Fn(&mut Project) + Copy {
    move |project| {
        project.set("NVCACHE_REMOTE", format!("file://{}", directory.display()));
    }
}

/// The result without nvcache's warning, and that warning.
pub fn build(project: &Project, args: &str) -> (Observation, String) {
    let mut facts = project.observe(&mut project.launcher(args));
    let warning = facts
        .insert("stderr".into(), "".into())
        .unwrap()
        .to_string();
    assert!(
        facts["status"] == "Some(0)" && warning.lines().count() <= 1,
        "{warning}"
    );
    (facts, warning)
}

/// Checks that one line of the server's log has all of `words`.
pub fn assert_logged(project: &Project, words: &[&str]) {
    let log = fs::read_to_string(project.cache.join("nvcache.log")).unwrap();
    let has_all_words = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(log.lines().any(has_all_words), "no {words:?} in:\n{log}");
}

pub fn assert_no_secret(project: &Project, secret: &str) {
    let shown = ["-s", "-s --stats-format=json", "config", "explain"]
        .map(|args| project.cli(args))
        .concat();
    assert!(!shown.contains(secret), "{shown}");
    for file in files_under(&project.cache) {
        let content = fs::read(&file).unwrap();
        assert!(!content.contains_str(secret), "{}", file.display());
    }
}

/// Checks that what one machine uploads gives another a direct hit. Returns the result of the call.
pub fn shares(connect: impl Fn(&mut Project)) -> Observation {
    let first = machine(&connect);
    let (expected, warning) = build(&first, ARGS);
    first.cli("--stop-server");
    assert_eq!(
        (warning.as_str(), &first.stats()["remote"]["errors"]),
        ("", &0.into()),
        "{}",
        first.cli("-s")
    );
    let second = machine(&connect);
    assert!(build(&second, ARGS) == (expected.clone(), String::new()));
    second.assert_direct_hit();
    assert_logged(&first, &["upload key=", "put blob", r#"outcome="ok""#]);
    assert_logged(&second, &["get entries", "bytes=", r#"outcome="found""#]);
    assert!(build(&second, &format!("-DUNUSED {ARGS}")).0 == expected && second.ran().is_empty());
    assert_no_secret(&first, SECRET);
    assert_no_secret(&second, SECRET);
    expected
}

/// Checks that a machine with an empty cache gets a direct hit, and no warning.
#[track_caller]
fn assert_a_fresh_machine_hits(connect: impl FnOnce(&mut Project)) {
    let fresh = machine(connect);
    assert_eq!(build(&fresh, ARGS).1, "");
    fresh.assert_direct_hit();
}

/// Runs a subcommand, which must succeed, and returns its warnings.
fn warnings_of(project: &Project, args: &str) -> String {
    let stderr = text(&succeed(&mut project.command(nvcache(), args)).stderr);
    let warnings = stderr.lines().filter(|line| line.contains("warning"));
    warnings.collect::<Vec<_>>().join("\n")
}
