//! No upload is lost to a remote cache that is busy or down, and no call waits for one.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;

use super::{ARGS, assert_a_fresh_machine_hits, build, machine, warnings_of};
use crate::support::services::{Fault, Kind, Relay, SECRET, Service};
use crate::support::*;

fn queued(project: &Project) -> usize {
    let files = files_under(&project.cache.join("v1/uploads"));
    let is_upload = |file: &&PathBuf| {
        file.extension()
            .is_some_and(|it| it == "new" || it == "used")
    };
    files.iter().filter(is_upload).count()
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_service_under_load_is_asked_again() {
    let service = Service::start(Kind::Http);
    service.begin(Fault::Throttles);
    super::shares(|project| service.serve(project));
    assert!(service.requests().contains(" 503 "));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn the_queue_outlasts_an_outage_and_the_server() {
    let service = Service::start(Kind::Http);
    let mut writer = machine(|project| service.serve(project));
    service.begin(Fault::RefusesWrites);
    build(&writer, ARGS);
    let warning = warnings_of(&writer, "run -- true");
    let expected = format!("{} entries were not sent", queued(&writer));
    assert!(
        warning.contains(&expected) && warning.contains("HTTP 503"),
        "{warning}"
    );
    let server = writer.server();
    signal(server, Signal::SIGKILL);
    wait_until("the server has ended", || !is_running(server));

    service.end(Fault::RefusesWrites);
    // The same place in other words has the same queue.
    writer.set(
        "NVCACHE_REMOTE",
        format!("http://127.0.0.1:{}/bucket/", service.port),
    );
    let password = BASE64_STANDARD.encode(format!("user:{SECRET}"));
    writer.set(
        "NVCACHE_REMOTE_HEADERS",
        format!("Authorization: Basic {password}"),
    );
    assert_eq!(warnings_of(&writer, "run -- true"), "");
    assert_eq!(queued(&writer), 0);
    assert_a_fresh_machine_hits(|project| service.serve(project));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_local_hit_is_sent_if_the_remote_lacks_it_and_only_then() {
    let service = Service::start(Kind::Http);
    let mut writer = machine(|_| {});
    build(&writer, ARGS);
    service.serve(&mut writer);
    let puts_after_a_hit = |writer: &Project| {
        build(writer, ARGS);
        writer.assert_direct_hit();
        writer.cli("--stop-server");
        service.requests().matches("\"PUT ").count()
    };
    assert_eq!(
        puts_after_a_hit(writer.set("NVCACHE_REMOTE_READONLY", "1")),
        0
    );
    let puts = puts_after_a_hit(writer.set("NVCACHE_REMOTE_READONLY", "0"));
    assert_eq!(puts_after_a_hit(&writer), puts);
    std::fs::remove_dir_all(service.data().join("bucket/v1/blobs")).unwrap();
    assert_eq!(
        puts_after_a_hit(&writer),
        2 * puts,
        "expired blobs are sent again"
    );

    assert_a_fresh_machine_hits(|project| service.serve(project));
    let other = machine(|project| service.serve(project));
    build(&other, &format!("-DUNUSED {ARGS}"));
    assert!(other.ran().is_empty(), "the stages were sent too");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn no_call_waits_for_an_upload_that_hangs() {
    for (no_daemon, args) in [
        ("0", ARGS),
        ("1", ARGS),
        ("0", "-arch=sm_80 -shared -Xcompiler -fPIC a.cu -o a.so"),
    ] {
        let service = Service::start(Kind::Http);
        service.begin(Fault::HoldsWrites);
        let mut writer = machine(|project| service.serve(project));
        writer.set(
            "LIBRARY_PATH",
            nvcc().parent().unwrap().with_file_name("lib"),
        );
        writer
            .set("NVCACHE_NO_DAEMON", no_daemon)
            .unset("NVCACHE_LOG");
        writer
            .set("NVCACHE_REMOTE_TIMEOUT", "1h")
            .set("NVCACHE_UPLOAD_WAIT", "1s");
        assert_eq!(build(&writer, args).1, "");
        assert!(queued(&writer) > 0);
        let warning = warnings_of(&writer, "--stop-server");
        assert!(
            warning.contains("not sent") && warning.contains("upload_wait"),
            "{warning}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_call_without_a_server_has_its_entries_sent_after_it_has_ended() {
    let service = Service::start(Kind::Http);
    let mut writer = machine(|project| service.serve(project));
    writer.unset("NVCACHE_LOG");
    build(writer.set("NVCACHE_NO_DAEMON", "1"), ARGS);
    wait_until("the queue is empty", || queued(&writer) == 0);
    assert_a_fresh_machine_hits(|project| service.serve(project));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_remote_that_is_slow_to_write_or_to_read_is_rested_with_one_warning() {
    let service = Service::start(Kind::Http);
    let warnings_of_three_calls = |project: &Project| {
        let calls = (1..=3).map(|gain| {
            let warning = build(project, &format!("-DGAIN={gain} {ARGS}")).1;
            wait_until("the fault is counted", || {
                project.stats()["remote"]["errors"] != 0
            });
            warning
        });
        calls.collect::<String>()
    };
    service.begin(Fault::HoldsWrites);
    let mut writer = machine(|project| service.serve(project));
    writer
        .set("NVCACHE_REMOTE_TIMEOUT", "2s")
        .set("NVCACHE_UPLOAD_WAIT", "0s");
    let warnings = warnings_of_three_calls(&writer);
    assert!(
        warnings.lines().count() == 1 && warnings.contains("cannot upload"),
        "{warnings}"
    );
    service.end(Fault::HoldsWrites);

    // Each answer is in time, but a call needs more of them than its limit allows.
    let relay = Relay::delaying(service.port, Duration::from_millis(1200));
    let mut reader = machine(|project| service.configure(project, "REMOTE", relay.port, SECRET));
    reader
        .set("NVCACHE_REMOTE_TIMEOUT", "2s")
        .set("NVCACHE_REMOTE_READONLY", "1");
    let warnings = warnings_of_three_calls(&reader);
    assert!(
        warnings.lines().count() == 1 && warnings.contains("leaving it alone"),
        "{warnings}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn entries_that_the_server_will_never_take_are_dropped_with_one_warning() {
    for (fault, cause) in [
        (Fault::TakesNothingSoLarge, "larger than the server allows"),
        (Fault::RefusesBlobs, "HTTP 400"),
    ] {
        let service = Service::start(Kind::Http);
        service.begin(fault);
        let mut writer = machine(|project| service.serve(project));
        // The warning has to get from the process that uploads to a later call.
        writer.set("NVCACHE_NO_DAEMON", "1").unset("NVCACHE_LOG");
        let mut warnings = String::new();
        for _ in 0..3 {
            warnings += &build(&writer, ARGS).1;
            wait_until("the queue is empty", || queued(&writer) == 0);
        }
        assert!(
            warnings.lines().count() == 1 && warnings.contains(cause),
            "{warnings}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn the_end_of_a_build_sends_everything_to_a_slow_remote() {
    let service = Service::start(Kind::Http);
    let relay = Relay::delaying(service.port, Duration::from_millis(900));
    let mut writer = machine(|_| {});
    build(&writer, ARGS);
    service.configure(&mut writer, "REMOTE", relay.port, SECRET);
    writer
        .set("NVCACHE_REMOTE_TIMEOUT", "3s")
        .set("NVCACHE_UPLOAD_WAIT", "10m");
    build(&writer, ARGS);
    assert_eq!(warnings_of(&writer, "--stop-server"), "");
    assert_eq!(queued(&writer), 0);
    assert_a_fresh_machine_hits(|project| service.serve(project));
}
