//! Kept front ends stay within their budget, end with the server, and never fail a build.

use std::fs;

use nix::sys::signal::Signal;

use super::*;

fn children(server: u32) -> Vec<u32> {
    let parent = format!("PPid:\t{server}\n");
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_child = |id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status"));
        status.is_ok_and(|status| status.contains(&parent))
    };
    ids.filter(is_child).collect()
}

fn front_ends_only() -> Project {
    let mut project = project();
    project.set("NVCACHE_SHORTCUTS", "-precompiled-headers");
    project
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn reports_show_what_is_kept_and_a_lower_budget_ends_it() {
    let mut project = front_ends_only();
    project.prime(&first("-c"));
    assert_explained(&project, "of parsed headers");
    project.prime(&second("-c"));
    assert_explained(&project, "by parsed headers");
    assert!(project.cli("top --once").contains("2 front ends are kept"));
    let totals = &project.stats()["stages"]["cudafe++"];
    assert_eq!(
        (&totals["runs"], &totals["runs_with_parsed_headers"]),
        (&2.into(), &1.into())
    );
    assert!(totals["saved_millis"].as_u64() > Some(0) && totals["kept_bytes"].as_u64() > Some(0));

    project.set("NVCACHE_KEPT_MEMORY", "1M");
    project.write("a.cu", KERNEL);
    project.same(first("-c"));
    assert_explained(&project, "NVCACHE_KEPT_MEMORY has no room");
    assert!(children(project.server()).is_empty());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn they_are_the_first_to_be_killed_and_end_with_the_server() {
    let project = front_ends_only();
    project.prime(&first("-c"));
    let server = project.server();
    let kept = children(server);
    assert_eq!(kept.len(), 2);
    for process in kept {
        let score = fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap();
        assert_eq!(score, "1000\n");
        signal(process, Signal::SIGKILL);
        wait_until("the front end ends", || !is_running(process));
    }
    project.same(second("-c"));
    assert_spared(&project, &[]);

    let kept = children(server);
    assert_eq!(kept.len(), 2, "new ones have taken the place of the dead");
    signal(server, Signal::SIGKILL);
    wait_until("the front ends end", || {
        !kept.iter().copied().any(is_running)
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_fork_dies_with_its_call_and_leaves_its_parent() {
    let project = front_ends_only();
    project.prime(&first("-c"));
    let server = project.server();
    let kept = children(server);
    let slow =
        "template <long A, long B> struct Tree : Tree<A - 1, 2 * B>, Tree<A - 1, 2 * B + 1> {};
template <long B> struct Tree<0, B> {};
Tree<15, 1> tree;
";
    project.write("b_with_own_header.cu", format!("{SECOND}{slow}"));
    let mut call = project.spawn(&second("-c"));
    let is_fork = |id: &u32| {
        let name = fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
        !kept.contains(id) && name == "cudafe++\n"
    };
    wait_until("a fork runs", || children(server).iter().any(is_fork));
    call.kill().unwrap();
    call.wait().unwrap();
    wait_until("the forks end", || children(server) == kept);

    project.write("b_with_own_header.cu", SECOND);
    project.same(second("-c"));
    assert_spared(&project, &["cicc", "cudafe++"]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_caller_with_other_limits_gets_a_front_end_of_its_own() {
    let project = front_ends_only();
    project.prime(&first("-c"));
    let before = children(project.server());
    let mut limited = project.command("prlimit", "--nofile=500");
    let launcher = project.launcher(second("-c"));
    succeed(
        limited
            .arg(launcher.get_program())
            .args(launcher.get_args()),
    );
    assert_spared(&project, &[]);

    let mut new = children(project.server());
    new.retain(|process| !before.contains(process));
    let limits = fs::read_to_string(format!("/proc/{}/limits", new[0])).unwrap();
    let of_files = limits.lines().find(|line| line.contains("open files"));
    assert!(of_files.unwrap().contains(" 500 "), "{limits}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_front_end_runs_as_usual_where_nothing_can_be_preloaded() {
    let project = front_ends_only();
    project.prime(&first("-c"));
    let server = project.server();
    let descriptors = fs::read_dir(format!("/proc/{server}/fd"))
        .unwrap()
        .flatten();
    let is_library = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|target| target.to_string_lossy().contains("nvcache-preload"))
    };
    let library = descriptors
        .map(|entry| entry.path())
        .find(is_library)
        .unwrap();
    // A new front end maps the file anew, and finds no library in it. The kept ones have to go first.
    for process in children(server) {
        signal(process, Signal::SIGKILL);
    }
    fs::write(library, "no library").unwrap();

    project.same(second("-c"));
    assert_spared(&project, &[]);
    assert_explained(&project, "parsed-headers was refused");
}
