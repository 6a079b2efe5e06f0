//! These tests check that each call's log goes where its `NVCACHE_LOG` says, and does no harm.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use crate::support::*;

const PTX: &str = "-arch=sm_80 -ptx a.cu";

/// Returns the distinct ids of the calls that wrote to a log.
fn call_ids(log: &str) -> BTreeSet<&str> {
    log.lines()
        .filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_time, _level, "call", id, ..] => Some(id.trim_end_matches(':')),
                _ => None,
            },
        )
        .collect()
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_call_is_told_from_its_command_line_to_its_delivery() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_LOG", "build.log");
    for no_daemon in ["1", "0"] {
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        let output = project.build(&format!("{PTX} '-DTEXT=a b'"));
        assert_eq!(text(&output.stderr), "");
    }
    let log = text(&project.read("build.log"));
    assert_eq!(call_ids(&log).len(), 2, "{log}");
    for id in call_ids(&log) {
        let story: Vec<&str> = log.lines().filter(|line| line.contains(id)).collect();
        let version = concat!("nvcache ", env!("CARGO_PKG_VERSION"));
        let directory = project.dir.to_str().unwrap();
        for part in [version, directory, "-ptx a.cu '-DTEXT=a b'"] {
            assert!(story[0].contains(part), "{part}\n{log}");
        }
        // The engine writes the outcome, and the shim the delivery.
        for part in ["outcome", "delivered"] {
            assert!(story.iter().any(|line| line.contains(part)), "{log}");
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn concurrent_calls_each_follow_their_own_setting() {
    let project = Project::new(KERNEL);
    let compiler = project.gated_compiler();
    project.server();
    let mut calls = Vec::new();
    for (gain, name, setting) in [
        (1, "file", "own.log"),
        (2, "level", "info"),
        (3, "none", ""),
    ] {
        // Each call has host code of its own, so that each reaches the gate.
        let args = format!("{compiler} -arch=sm_80 -Dstart=start{gain} -c a.cu -o {name}.o");
        let mut command = project.launcher(args);
        command.env("NVCACHE_LOG", setting).stderr(Stdio::piped());
        calls.push(command.spawn().unwrap());
        project.wait_at_gate(calls.len());
    }
    project.open_gate();
    for call in calls {
        let output = call.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
    }
    let own = text(&project.read("own.log"));
    let shared = text(&project.read("../cache/nvcache.log"));
    for (log, output, has_debug) in [(&own, "file.o", true), (&shared, "level.o", false)] {
        assert_eq!(call_ids(log).len(), 1, "{log}");
        let is_outcome = |line: &str| line.contains("outcome") && line.contains(output);
        assert!(log.lines().any(is_outcome), "{log}");
        assert!(!log.contains("none.o"), "{log}");
        assert_eq!(log.contains(" DEBUG "), has_debug, "{log}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn standard_error_gets_the_log_only_when_asked() {
    let mut project = Project::new(KERNEL);
    for (no_daemon, setting) in [("1", "info"), ("0", "/dev/stderr")] {
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        project.set("NVCACHE_LOG", setting);
        let stderr = text(&project.build(PTX).stderr);
        assert!(stderr.contains("outcome"), "{stderr}");
    }
    assert!(!project.cache.join("nvcache.log").exists());

    // A call that names its own descriptors leaves the server, but stays in the same log.
    project.set("NVCACHE_LOG", "debug");
    let output = project.build(&format!("{PTX} -I/dev/fd/9"));
    assert_eq!(text(&output.stderr), "");
    let log = text(&project.read("../cache/nvcache.log"));
    assert!(log.contains("in the calling process"), "{log}");
    assert_eq!(call_ids(&log).len(), 1, "{log}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_server_says_when_and_why_it_starts_and_stops() {
    let mut project = Project::new(KERNEL);
    let home = project.home.path().to_owned();
    project.set("HOME", &home).set("NVCACHE_LOG", "~/life.log");
    let log = || fs::read_to_string(home.join("life.log")).unwrap();

    let first = project.server();
    project.cli("--stop-server");
    wait_until("the server exits", || !is_running(first));
    for event in [
        "has started",
        "is stopping, because a client asked",
        "has stopped",
    ] {
        let line = format!("process {first}: the server {event}");
        assert!(log().contains(&line), "{}", log());
    }

    // This server learns of the log only from a call.
    let second = project.set("NVCACHE_LOG", "").server();
    project.set("NVCACHE_LOG", "~/life.log");
    project.set("NVCACHE_IDLE_TIMEOUT", "1").build(PTX);
    wait_until("the idle server exits", || !is_running(second));
    let line = format!("process {second}: the server is stopping, because it has been idle");
    assert!(log().contains(&line), "{}", log());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_huge_log_is_cut_down_while_several_processes_write() {
    let mut project = Project::new(KERNEL);
    project.build(PTX);
    let huge = fs::File::create(project.path("build.log")).unwrap();
    huge.set_len(3 << 30).unwrap();
    project.set("NVCACHE_LOG", "build.log");
    project.set("NVCACHE_NO_DAEMON", "1");
    let calls: Vec<_> = (0..8).map(|_| project.spawn(PTX)).collect();
    for call in calls {
        let output = call.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
    }
    let older = project.path("build.log.1").metadata().unwrap();
    assert_eq!(older.len(), 16_000_000);
    let log = text(&project.read("build.log"));
    assert!(log.len() < 1 << 20);
    assert!(!call_ids(&log).is_empty());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_log_that_cannot_be_written_changes_nothing() {
    let mut project = Project::new(KERNEL);
    let pipe = project.path("../pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    for setting in ["a.cu/log", "/dev/full", "../pipe", "."] {
        project.set("NVCACHE_LOG", setting).caches(PTX);
    }
}
