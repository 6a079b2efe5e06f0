//! What is in use stays in a remote cache, and `trim` removes the rest.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{build_c, c_machine, in_directory};
use crate::support::services::{Kind, SECRET, Service};
use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);

fn backdate(directory: &Path, days: u32) {
    for file in files_under(directory) {
        let written = SystemTime::now() - DAY * days;
        File::open(file).unwrap().set_modified(written).unwrap();
    }
}

fn old_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = files_under(directory);
    files.retain(|file| file.metadata().unwrap().modified().unwrap() + DAY < SystemTime::now());
    files
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_hit_renews_an_old_entry_and_its_stages_but_no_recent_one() {
    let (service, directory) = (Service::start(Kind::Http), tempfile::tempdir().unwrap());
    let renews = |data: &Path, connect: &dyn Fn(&mut Project)| {
        let writer = c_machine(connect);
        build_c(&writer);
        let all = files_under(data).len();
        backdate(data, 2);
        build_c(&writer);
        build_c(&c_machine(connect));
        assert_eq!(old_files(data).len(), all);

        backdate(data, 10);
        build_c(c_machine(connect).set("NVCACHE_REMOTE_READONLY", "1"));
        assert_eq!(old_files(data).len(), all);
        for user in [c_machine(connect), writer] {
            backdate(data, 10);
            build_c(&user);
            user.assert_direct_hit();
            assert_eq!(old_files(data), [] as [PathBuf; 0]);
        }
    };
    renews(&service.data(), &|project| service.serve(project));
    renews(directory.path(), &in_directory(directory.path()));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_hit_gives_the_values_in_redis_their_lifetime_again() {
    let service = Service::start(Kind::Redis);
    let url = format!("redis://:{SECRET}@127.0.0.1:{}?expire=2d", service.port);
    let connect = |project: &mut Project| _ = project.set("NVCACHE_REMOTE", &url);
    build_c(&c_machine(connect));
    let keys = service.ask_valkey("keys *");
    for key in keys.lines() {
        service.ask_valkey(&format!("expire {key} 1000"));
    }
    let fresh = c_machine(connect);
    build_c(&fresh);
    fresh.assert_direct_hit();
    for key in keys.lines() {
        let seconds = service.ask_valkey(&format!("ttl {key}"));
        assert!(seconds.trim().parse::<i64>().unwrap() > 86_400, "{key}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn each_blob_is_sent_once_and_a_local_hit_downloads_none() {
    let service = Service::start(Kind::Http);
    let writer = c_machine(|project| service.serve(project));
    build_c(&writer);
    build_c(&writer);
    let requests = service.requests();
    let blobs = files_under(&service.data().join("bucket/v1/blobs")).len();
    assert_eq!(requests.matches("\"PUT /bucket/v1/blobs").count(), blobs);
    let looks = requests
        .lines()
        .filter(|line| line.contains("\"GET /bucket/v1/blobs"));
    let looks = Vec::from_iter(looks);
    assert!(
        !looks.is_empty() && looks.iter().all(|line| line.contains("\" 206 1 ")),
        "{requests}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn trim_by_age_keeps_what_is_recent_and_what_is_not_its_own() {
    let remote = tempfile::tempdir().unwrap();
    let connect = in_directory(remote.path());
    let edited = |project: &mut Project| {
        connect(project);
        project.write("a.h", "#define VALUE 2\n");
    };
    build_c(&c_machine(connect));
    let foreign = remote.path().join("v1/blobs/00/notes.txt");
    fs::create_dir_all(foreign.parent().unwrap()).unwrap();
    fs::write(&foreign, "not a blob").unwrap();
    backdate(remote.path(), 20);
    build_c(&c_machine(edited));

    let report = c_machine(connect).cli("trim --remote --older-than 14d");
    assert_eq!(old_files(remote.path()), [foreign], "{report}");
    let (recent, old) = (c_machine(edited), c_machine(connect));
    build_c(&recent);
    recent.assert_direct_hit();
    build_c(&old);
    old.assert_outcome("miss");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn trim_brings_each_kind_of_bucket_under_a_size() {
    for kind in [Kind::S3, Kind::Google, Kind::Azure] {
        let service = Service::start(kind);
        let connect = |project: &mut Project| service.serve(project);
        let writer = c_machine(connect);
        build_c(&writer);
        let report = writer.cli("trim --remote --max-size 1G --older-than 7d");
        assert!(
            report.starts_with("Removed 0 objects") && !report.contains("holds 0 B"),
            "{report}"
        );
        let report = writer.cli("trim --remote --max-size 1B");
        assert!(report.contains("holds 0 B"), "{kind:?}: {report}");
        let mut fresh = c_machine(connect);
        build_c(fresh.set("NVCACHE_REMOTE_READONLY", "1"));
        fresh.assert_outcome("miss");

        // A machine that has the entry brings it back, and then finds it there.
        build_c(&writer);
        let uploads = writer.stats()["remote"]["uploads"].clone();
        build_c(&writer);
        assert_eq!(writer.stats()["remote"]["uploads"], uploads, "{kind:?}");
        let fresh = c_machine(connect);
        build_c(&fresh);
        fresh.assert_direct_hit();
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn trim_refuses_a_service_that_cannot_be_listed() {
    let service = Service::start(Kind::Http);
    let project = c_machine(|project| service.serve(project));
    let output = project
        .command(nvcache(), "trim --remote --max-size 1G")
        .output()
        .unwrap();
    assert!(!output.status.success() && text(&output.stderr).contains("a bucket or a directory"));
}
