//! The summary of a build and the statistics say what happened, however large the build is.

use serde_json::Value;

use crate::support::*;

fn project() -> Project {
    let project = Project::for_compiler("gcc");
    project.write("a.c", "int main(void) { return 0; }\n");
    project
}

fn summary_of(project: &Project, script: &str) -> String {
    let output = succeed(project.command(nvcache(), "run -- sh -ec").arg(script));
    text(&output.stderr).lines().last().unwrap().into()
}

fn periods(project: &Project, kind: &str) -> Vec<Value> {
    let json = project.cli(&format!("stats --by {kind} --format json"));
    let all: Value = serde_json::from_str(&json).unwrap();
    all[format!("{kind}s")].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn bypassed_compiles_count_and_links_do_not() {
    let mut project = project();
    let script = "gcc -c a.c; gcc -save-temps -c a.c; gcc a.o -o a";
    summary_of(&project, script);
    let summary = summary_of(&project, script);
    let counts = "2 compiles: 1 hit, 0 partly reused, 0 missed, 1 bypassed; 1 other call";
    assert!(
        summary.starts_with("nvcache: time saved") && summary.ends_with(counts),
        "{summary}"
    );
    assert!(
        !summary.contains("100%") && project.cli("stats").contains(" 25%"),
        "{summary}"
    );
    assert_eq!(project.stats()["bypassed_compiles"], 2);

    // Without a server, nothing measures the time of a bypassed compile.
    let summary = summary_of(project.set("NVCACHE_NO_DAEMON", "1"), script);
    assert!(summary.contains("at most"), "{summary}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn remote_hits_are_told_from_local_ones() {
    let remote = tempfile::tempdir().unwrap();
    let [_, fresh] = [0, 1].map(|_| {
        let mut project = project();
        project.set("NVCACHE_BASEDIRS", "auto");
        project.set(
            "NVCACHE_REMOTE",
            format!("file://{}", remote.path().display()),
        );
        (
            summary_of(&project, "gcc -c a.c; gcc -c a.c"),
            project.stats(),
        )
    });
    assert!(fresh.0.contains("2 hit (1 local, 1 remote)"), "{}", fresh.0);
    assert_eq!(fresh.1["calls"]["remote"], 1);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_totals_of_each_build_and_day_outlast_the_journal_and_zeroing() {
    let project = project();
    summary_of(&project, "gcc -c a.c");
    let forgetful = r#"gcc -c a.c; rm "$NVCACHE_DIR"/v1/journal*; nvcache -z; gcc -c a.c"#;
    let nvcache = format!("'{}' -z", nvcache().display());
    let summary = summary_of(&project, &forgetful.replace("nvcache -z", &nvcache));
    assert!(summary.contains("2 compiles: 2 hit"), "{summary}");
    project.build("-c a.c");

    let builds = periods(&project, "build");
    assert_eq!(
        Vec::from_iter(builds.iter().map(|it| &it["hit"])),
        [0, 2, 1]
    );
    let days = periods(&project, "day");
    let compiles = days.iter().map(|day| day["compiles"].as_u64().unwrap());
    assert_eq!(compiles.sum::<u64>(), 4);
    assert_eq!(project.cli("stats --by build").lines().count(), 1 + 3);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn ccache_s_options_work() {
    let project = project();
    project.build("-c a.c");
    assert_eq!(project.cli("-sv"), project.cli("--show-adv-stats"));
    project.cli("-M 7G");
    assert!(project.cli("-p").contains("7G") && project.cli("-c").contains("7.0 GB"));
    assert!(!project.stored_files().is_empty());
    project.cli("-C");
    assert!(project.stored_files().is_empty());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_hit_is_direct_only_if_no_dry_run_was_needed() {
    let project = Project::new(KERNEL);
    for (flags, is_direct) in [("-arch=sm_80", true), ("-arch=native", false)] {
        project.caches(format!("{flags} -c a.cu"));
        assert_eq!(project.last_call()["direct"], is_direct);
    }
    assert!(
        project
            .cli("explain a.o")
            .contains("hit after asking the compiler")
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn configuring_bypasses_no_compile() {
    let project = crate::build_systems::project("cmake");
    let summary = summary_of(&project, "cmake -B build");
    assert!(
        summary.contains(" 0 bypassed; "),
        "{summary}\n{:#?}",
        project.calls()
    );
}
