//! A service of the Remote Execution API is used as its protocol asks, and through what stands
//! between it and a machine.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{build, build_c, c_machine};
use crate::support::services::{Kind, Relay, SECRET, Service};
use crate::support::*;

#[track_caller]
fn assert_shared(connect: impl Fn(&mut Project)) {
    let (first, second) = (c_machine(&connect), c_machine(&connect));
    build_c(&first);
    build_c(&second);
    second.assert_direct_hit();
    assert!(first.read("a.o") == second.read("a.o"));
    assert_eq!(first.stats()["remote"]["errors"], 0);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_request_that_meets_goaway_is_sent_again() {
    let service = Service::start(Kind::GrpcWithShortConnections);
    assert_shared(|project| service.serve(project));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn blobs_are_compressed_for_a_server_that_takes_zstd() {
    let service = Service::start(Kind::GrpcWithFront);
    assert_shared(|project| service.serve(project));
    let seen = &service.front.as_ref().unwrap().state;
    assert!(seen.compressed_writes.load(Relaxed) > 0 && seen.compressed_reads.load(Relaxed) > 0);
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn tls_goes_through_the_proxy() {
    let service = Service::start(Kind::Grpcs);
    let proxy = Relay::tunnelling(service.port);
    assert_shared(|project| {
        service.serve(project);
        project.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    });
    assert!(proxy.has_connections());
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_private_authority_is_trusted_beside_those_of_the_system_or_without_any() {
    for kind in [Kind::Https, Kind::Grpcs] {
        let service = Service::start(kind);
        fs::write(service.path("none.pem"), "").unwrap();
        for (system, private) in [("ca.pem", "client.pem"), ("none.pem", "ca.pem")] {
            assert_shared(|project| {
                service.serve(project);
                project.set("SSL_CERT_FILE", service.path(system));
                project.set("NVCACHE_TLS_CA", service.path(private));
            });
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_lost_blob_costs_only_its_own_entry() {
    let service = Service::start(Kind::Grpc);
    let with_value = |value: u32| {
        let project = c_machine(|project| service.serve(project));
        project.write("a.h", format!("#define VALUE {value}\n"));
        build_c(&project);
        project
    };
    with_value(1);
    let object = with_value(2).read("a.o");
    let mut files = files_under(&service.data()).into_iter();
    let copy = files.find(|file| fs::read(file).is_ok_and(|content| content == object));
    fs::remove_file(copy.unwrap()).unwrap();
    with_value(1).assert_direct_hit();
    with_value(2).assert_outcome("miss");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_connection_that_has_gone_silent_is_replaced_after_the_rest() {
    let service = Service::start(Kind::Grpc);
    let relay = Relay::to(service.port);
    let mut project = c_machine(|project| service.configure(project, "REMOTE", relay.port, SECRET));
    project
        .set("NVCACHE_REMOTE_TIMEOUT", "2s")
        .set("NVCACHE_REMOTE_READONLY", "1");
    build_c(&project);
    relay.silence_connections();
    assert!(build(&project, "-O1 -c a.c").1.contains("no answer"));
    std::thread::sleep(Duration::from_secs(61));
    assert_eq!(build(&project, "-O2 -c a.c").1, "");
}
