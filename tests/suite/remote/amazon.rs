//! S3 is reached in each of the ways that AWS's own tools know.

use std::fs;

use super::{ARGS, build, build_c, c_machine, machine, shares};
use crate::support::services::{Kind, SECRET, Service};
use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_user_who_may_not_list_the_bucket() {
    let service = Service::start(Kind::S3);
    let policy = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow",
        "Action": ["s3:GetObject", "s3:PutObject"], "Resource": "arn:aws:s3:::bucket/*"}]}"#;
    fs::write(service.path("policy.json"), policy).unwrap();
    service.administer_minio("admin policy create s3 objects policy.json");
    for user in ["builder", "nobody"] {
        service.administer_minio(&format!("admin user add s3 {user} {SECRET}"));
    }
    service.administer_minio("admin policy attach s3 objects --user builder");
    let connect = |project: &mut Project, user| {
        service.serve(project);
        project.set("AWS_ACCESS_KEY_ID", user);
    };
    shares(|project| connect(project, "builder"));

    // To this user every object looks missing, so only a write can show the refusal.
    let nobody = machine(|project| connect(project, "nobody"));
    let doctor = nobody.command(nvcache(), "doctor").output().unwrap();
    let report = text(&doctor.stdout);
    assert!(
        report.contains("FAIL  remote cache") && report.contains("HTTP 403"),
        "{report}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_profile_gives_the_region_the_endpoint_and_a_credential_process() {
    let service = Service::start(Kind::S3InStockholm);
    let connect = |project: &mut Project, region: &str| {
        let keys =
            format!(r#"{{"Version": 1, "AccessKeyId": "user", "SecretAccessKey": "{SECRET}"}}"#);
        let process = project.script("credentials", &format!("echo '{keys}'"));
        let endpoint = format!("http://127.0.0.1:{}", service.port);
        let profile = format!(
            "[profile team]\nregion = {region}\nendpoint_url = {endpoint}\ncredential_process = {process}\n"
        );
        project.write("../aws", profile);
        project.set("AWS_CONFIG_FILE", project.path("../aws"));
        project
            .set("AWS_PROFILE", "team")
            .set("NVCACHE_REMOTE", "s3://bucket");
    };
    shares(|project| connect(project, "eu-north-1"));
    let warning = build(&machine(|project| connect(project, "us-west-1")), ARGS).1;
    assert!(warning.contains("?region=eu-north-1"), "{warning}");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn the_bucket_can_be_part_of_the_host_name() {
    let service = Service::start(Kind::S3);
    shares(|project| {
        service.serve(project);
        // The server is its own proxy, so the name needs no DNS.
        project.set("HTTP_PROXY", format!("http://127.0.0.1:{}", service.port));
        project.set(
            "NVCACHE_REMOTE",
            "s3://bucket?addressing=virtual&endpoint=http://s3.test",
        );
    });
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_running_server_follows_the_caller_s_file_of_credentials() {
    let service = Service::start(Kind::S3);
    build_c(&c_machine(|project| service.serve(project)));
    let mut project = c_machine(|project| service.serve(project));
    project.unset("AWS_ACCESS_KEY_ID");
    project.unset("AWS_SECRET_ACCESS_KEY");
    project.set("AWS_SHARED_CREDENTIALS_FILE", "../login");
    let log_in = |secret: &str| {
        let keys = format!("aws_access_key_id = user\naws_secret_access_key = {secret}");
        project.write("../login", format!("[default]\n{keys}\n"));
    };
    let diagnosis = || {
        text(
            &project
                .command(nvcache(), "doctor")
                .output()
                .unwrap()
                .stdout,
        )
    };
    log_in("expired");
    assert!(diagnosis().contains("FAIL  remote cache"));
    let server = project.server();

    log_in(SECRET);
    assert!(diagnosis().contains("ok    remote cache"));
    build_c(&project);
    project.assert_direct_hit();
    assert_eq!(project.server(), server);
}
