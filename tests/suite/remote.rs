//! A real remote cache gives a fresh machine hits, and none of its faults fails a build.

use std::fs;

use bstr::ByteSlice;
use nix::sys::signal::Signal;

use crate::support::oracle::Observation;
use crate::support::services::{Kind, Relay, SECRET, Service};
use crate::support::*;

const ARGS: &str = "-arch=sm_80 -MD -c a.cu";

/// The same sources in another directory, with an empty cache.
fn machine(configure: impl FnOnce(&mut Project)) -> Project {
    let mut project = Project::new(KERNEL);
    let base = project.dir.clone();
    project
        .set("NVCACHE_BASEDIRS", base)
        .set("NVCACHE_LOG", "trace");
    configure(&mut project);
    project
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

fn shares_and_survives(kind: Kind) {
    let service = Service::start(kind);
    let through =
        |port, secret: &str| machine(|project| service.configure(project, "REMOTE", port, secret));
    let expected = shares(|project| service.configure(project, "REMOTE", service.port, SECRET));
    let survives = |project: &Project, cause: &str| {
        let (got, warning) = build(project, ARGS);
        assert!(
            got == expected && warning.contains("remote cache") && warning.contains(cause),
            "{warning}"
        );
        assert!(project.stats()["remote"]["errors"].as_u64() > Some(0));
    };
    if kind != Kind::Grpc {
        let refused = through(service.port, "a-wr0ng-secret");
        survives(&refused, "");
        assert!(
            text(
                &refused
                    .command(nvcache(), "doctor")
                    .output()
                    .unwrap()
                    .stdout
            )
            .contains("FAIL  remote cache")
        );
        assert_no_secret(&refused, "a-wr0ng-secret");
    }

    let relay = Relay::to(service.port);
    relay
        .corrupts
        .store(true, std::sync::atomic::Ordering::Relaxed);
    survives(&through(relay.port, SECRET), "");

    service.signal(Signal::SIGSTOP);
    let mut stalled = through(service.port, SECRET);
    survives(stalled.set("NVCACHE_REMOTE_TIMEOUT", "1s"), "");
    assert_eq!(
        build(&stalled, &format!("-DUNUSED {ARGS}")).1,
        "",
        "it is left alone"
    );
    assert_eq!(stalled.stats()["remote"]["errors"], 1);
    service.signal(Signal::SIGCONT);

    let orphan = through(service.port, SECRET);
    let args = format!("{} {ARGS}", orphan.gated_compiler());
    let call = orphan.spawn(&args);
    orphan.wait_at_gate(1);
    service.signal(Signal::SIGKILL);
    orphan.open_gate();
    assert!(call.wait_with_output().unwrap().status.success());
    let object = |facts: Observation| {
        facts
            .into_iter()
            .filter(|(name, _)| name.starts_with("a.o"))
            .collect::<Observation>()
    };
    oracle::assert_same(
        &object(expected),
        &oracle::observe_file(&orphan.path("a.o"), "a.o"),
        "killed",
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn s3() {
    shares_and_survives(Kind::S3);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn redis() {
    shares_and_survives(Kind::Redis);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn http() {
    shares_and_survives(Kind::Http);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn grpc() {
    shares_and_survives(Kind::Grpc);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn webdav_and_tls() {
    for kind in [Kind::WebDav, Kind::Https, Kind::Rediss, Kind::Grpcs] {
        let service = Service::start(kind);
        shares(|project| service.configure(project, "REMOTE", service.port, SECRET));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_shared_directory_is_repaired_and_read_only_machines_leave_it_alone() {
    let shared = tempfile::tempdir().unwrap();
    let connect = |project: &mut Project| {
        project.set(
            "NVCACHE_REMOTE",
            format!("file://{}", shared.path().display()),
        );
    };
    let mut reader = machine(connect);
    let expected = build(reader.set("NVCACHE_REMOTE_READONLY", "1"), ARGS).0;
    reader.cli("--stop-server");
    assert!(files_under(shared.path()).is_empty());

    shares(connect);
    // Each blob gets another's content, under a header and a checksum that are in order.
    let blobs = files_under(&shared.path().join("v1/blobs"));
    let body = fs::read(&blobs[0]).unwrap().split_off(44);
    for blob in &blobs[1..] {
        let header = &fs::read(blob).unwrap()[..44];
        fs::write(blob, [header, &body].concat()).unwrap();
    }
    let repairer = machine(connect);
    let (got, warning) = build(&repairer, ARGS);
    assert!(got == expected && warning.contains("damaged"), "{warning}");
    repairer.cli("--stop-server");
    let later = machine(connect);
    build(&later, ARGS);
    later.assert_direct_hit();
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_fresh_machine_needs_three_round_trips_and_run_drains_the_uploads() {
    let service = Service::start(Kind::Http);
    let connect =
        |project: &mut Project| service.configure(project, "REMOTE", service.port, SECRET);
    let first = machine(connect);
    succeed(
        first
            .command(nvcache(), "run --")
            .arg(nvcache())
            .arg(nvcc())
            .args(ARGS.split(' ')),
    );
    let log = || fs::read_to_string(service.directory.path().join("access.log")).unwrap();
    let before = log().len();
    let second = machine(connect);
    build(&second, ARGS);
    second.assert_direct_hit();
    // The record; its condition; and, side by side, the layout, the depfile and the object.
    let requests = &log()[before..];
    assert_eq!(
        (requests.matches("\"GET ").count(), requests.lines().count()),
        (5, 5),
        "{requests}"
    );
}
