//! A real remote cache gives a fresh machine hits, and none of its faults fails a build.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

use super::{ARGS, assert_no_secret, build, c_machine, machine, shares, warnings_of};
use crate::support::oracle::Observation;
use crate::support::services::{Fault, Kind, Relay, SECRET, Service};
use crate::support::*;

fn shares_and_survives(kind: Kind) {
    let service = Service::start(kind);
    let through =
        |port, secret: &str| machine(|project| service.configure(project, "REMOTE", port, secret));
    let expected = shares(|project| service.serve(project));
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
fn google_cloud_storage() {
    shares_and_survives(Kind::Google);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn azure_blob_storage() {
    shares_and_survives(Kind::Azure);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn azure_takes_an_account_key_or_a_shared_access_signature() {
    let service = Service::start(Kind::Azure);
    let (version, expiry) = ("2019-12-12", "2999-01-01");
    let grant = format!("user\nrwc\nb\no\n\n{expiry}\n\n\n{version}\n");
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        grant.as_bytes(),
    );
    let signature = utf8_percent_encode(&BASE64_STANDARD.encode(tag), NON_ALPHANUMERIC).to_string();
    let token = format!("?sv={version}&ss=b&srt=o&sp=rwc&se={expiry}&sig={signature}");

    let key = BASE64_STANDARD.encode(SECRET);
    for (variable, value) in [
        ("AZURE_STORAGE_KEY", key),
        ("AZURE_STORAGE_SAS_TOKEN", token),
    ] {
        let endpoint = format!("http://127.0.0.1:{}/user", service.port);
        shares(|project| {
            project.set(
                "NVCACHE_REMOTE",
                format!("azblob://bucket/{variable}?endpoint={endpoint}"),
            );
            project
                .set("AZURE_STORAGE_ACCOUNT", "user")
                .set(variable, &value);
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn client_certificates_and_a_password_in_a_grpc_url() {
    for kind in [Kind::HttpsWithIdentity, Kind::GrpcsWithIdentity] {
        let service = Service::start(kind);
        shares(|project| service.serve(project));

        let mut stranger = machine(|project| service.serve(project));
        stranger.unset("NVCACHE_TLS_CERT");
        assert!(build(&stranger, ARGS).1.contains("remote cache"));
        let guesser =
            machine(|project| service.configure(project, "REMOTE", service.port, "guess"));
        assert!(build(&guesser, ARGS).1.contains("remote cache"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_server_that_knows_no_such_path_leads_to_advice_about_grpc() {
    let service = Service::start(Kind::Http);
    service.begin(Fault::KnowsNoSuchPath);
    let warning = build(&machine(|project| service.serve(project)), ARGS).1;
    assert!(
        warning.contains("HTTP 400") && warning.contains("grpc://"),
        "{warning}"
    );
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
        shares(|project| service.serve(project));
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
    let connect = |project: &mut Project| service.serve(project);
    let first = machine(connect);
    succeed(
        first
            .command(nvcache(), "run --")
            .arg(nvcache())
            .arg(nvcc())
            .args(ARGS.split(' ')),
    );
    let before = service.requests().len();
    let second = machine(connect);
    build(&second, ARGS);
    second.assert_direct_hit();
    // The record; its condition; and, side by side, the layout, the depfile and the object.
    let requests = &service.requests()[before..];
    assert_eq!(
        (requests.matches("\"GET ").count(), requests.lines().count()),
        (5, 5),
        "{requests}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn google_s_refusal_to_replace_names_the_permission_and_stops_no_other_upload() {
    let service = Service::start(Kind::Google);
    service.begin(Fault::ReplacesNoList);
    let project = c_machine(|project| service.serve(project));
    let diagnosis = project.command(nvcache(), "doctor").output().unwrap();
    assert!(text(&diagnosis.stdout).contains("storage.objects.delete"));
    let warnings = build(&project, "-c a.c").1 + &warnings_of(&project, "--stop-server");
    assert!(
        warnings.contains("storage.objects.delete") && !warnings.contains("not sent"),
        "{warnings}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_mistyped_directory_is_reported_and_not_made() {
    let mut project = c_machine(|_| {});
    let home = project.home.path().display().to_string();
    project.set("NVCACHE_REMOTE", format!("file://{home}/shraed"));
    let diagnosis = text(
        &project
            .command(nvcache(), "doctor")
            .output()
            .unwrap()
            .stdout,
    );
    assert!(
        diagnosis.contains("FAIL  remote cache") && diagnosis.contains("No such file"),
        "{diagnosis}"
    );

    project.set("NVCACHE_REMOTE", format!("file://{home}/shraed/cache"));
    assert!(build(&project, "-c a.c").1.contains("shraed: No such file"));
    assert!(!project.path("../shraed").exists());
}
