//! A stage on a Remote Execution service gives the local result. If the service fails, the stage
//! runs locally.

use nix::sys::signal::Signal;

use crate::remote::{assert_logged, assert_no_secret, build};
use crate::support::services::{Kind, Relay, SECRET, Service};
use crate::support::*;

/// cicc takes a few seconds over this, so there is time to break things while it runs.
const SLOW: &str = "__global__ void k(double* x) {\n#pragma unroll\nfor (int i = 0; i < 150; ++i) x[i] = pow(sin(x[i]), x[i + 1]); }\n";

fn runs_cicc(service: &Service) -> bool {
    files_under(&service.data())
        .iter()
        .any(|file| file.to_string_lossy().ends_with("lgenfe.bc"))
}

fn client(service: &Service, port: u16, secret: &str, source: &str) -> Project {
    let mut project = Project::new(source);
    service.configure(&mut project, "EXECUTOR", port, secret);
    project
        .set("NVCACHE_EXECUTOR_POLICY", "always")
        .set("NVCACHE_REMOTE_TIMEOUT", "30s");
    project
}

fn places(project: &Project) -> Vec<String> {
    let call = project.last_call();
    let stages = call["stages"].as_array().unwrap().iter().filter(|stage| {
        ["cudafe++", "cicc", "ptxas"]
            .iter()
            .any(|tool| stage["tool"] == *tool)
    });
    let mut places: Vec<String> = stages
        .map(|stage| stage["outcome"].as_str().unwrap().into())
        .collect();
    places.sort();
    places.dedup();
    places
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn over_tls_with_a_header() {
    let service = Service::start(Kind::Grpcs);
    let mut project = client(
        &service,
        service.port,
        SECRET,
        &format!("{KERNEL}{WARNING}__global__ void wave(double* x) {{ *x = sin(*x); }}\n"),
    );
    let args = format!("{SM80} {SM90} -c a.cu");
    project.set("NVCACHE_LOG", "debug");
    project.caches(&args);
    project.set("NVCACHE_RECACHE", "1").same(&args);
    assert_eq!(places(&project), ["remote"]);
    assert_logged(&project, &[r#"kind="execute""#, "exit code 0"]);
    assert_no_secret(&project, SECRET);

    project.write("a.cu", "void f() { undeclared(); }\n");
    project.fails_the_same(&args);
    assert!(project.stats()["executor"]["failed_stages"].as_u64() > Some(0));

    // The service would log the value of this variable.
    project.write("a.cu", KERNEL);
    project
        .set("NVCACHE_EXTRA_ENV", "TOKEN")
        .set("TOKEN", "private")
        .same(&args);
    assert_eq!(places(&project), ["miss"]);
    let refused = client(&service, service.port, "wrong", KERNEL);
    assert!(build(&refused, OBJECT).1.contains("executor"));
    assert_eq!(places(&refused), ["miss"]);
    assert_eq!(refused.stats()["executor"]["errors"], 1);
    assert!(
        text(
            &refused
                .command(nvcache(), "doctor")
                .output()
                .unwrap()
                .stdout
        )
        .contains("FAIL  executor")
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn short_stages_stay_here_under_auto() {
    let service = Service::start(Kind::Grpc);
    let mut project = client(&service, service.port, SECRET, KERNEL);
    succeed(project.launcher(OBJECT).env_remove("NVCACHE_EXECUTOR"));
    let ptxas = |project: &Project| {
        project.last_call()["stages"]
            .as_array()
            .unwrap()
            .iter()
            .find(|stage| stage["tool"] == "ptxas")
            .unwrap()
            .clone()
    };
    let was_short = ptxas(&project)["micros"].as_u64() < Some(1_000_000);
    project
        .set("NVCACHE_EXECUTOR_POLICY", "auto")
        .set("NVCACHE_RECACHE", "1")
        .build(OBJECT);
    assert_eq!(
        ptxas(&project)["outcome"],
        if was_short { "miss" } else { "remote" }
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn dropped_corrupt_stalled_and_killed() {
    let service = Service::start(Kind::Grpc);
    let args = "-arch=sm_80 -ptx a.cu";
    let relay = Relay::to(service.port);
    let during_cicc = |timeout: &str, fault: &dyn Fn()| {
        let mut project = client(&service, relay.port, SECRET, SLOW);
        let expected = project.set("NVCACHE_REMOTE_TIMEOUT", timeout).plain(args);
        let call = project.spawn(args);
        wait_until("the worker runs cicc", || runs_cicc(&service));
        fault();
        let output = call.wait_with_output().unwrap();
        assert!(output.status.success() && project.read("a.ptx") == expected["a.ptx"]);
        (places(&project), text(&output.stderr))
    };
    assert_eq!(
        during_cicc("30s", &|| relay.drop_connections()),
        (vec!["remote".into()], String::new())
    );
    let corrupt = |on| {
        relay
            .corrupts
            .store(on, std::sync::atomic::Ordering::Relaxed)
    };
    assert!(during_cicc("30s", &|| corrupt(true)).1.contains("executor"));
    corrupt(false);
    assert!(
        during_cicc("2s", &|| service.signal(Signal::SIGSTOP))
            .1
            .contains("no answer")
    );
    service.signal(Signal::SIGCONT);
    wait_until("the worker is free", || !runs_cicc(&service));
    assert_eq!(
        during_cicc("30s", &|| service.signal(Signal::SIGKILL)).0,
        ["miss"]
    );
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn an_ended_call_cancels_the_operation() {
    let service = Service::start(Kind::Grpcs);
    let project = client(&service, service.port, SECRET, SLOW);
    let mut call = project.spawn("-arch=sm_80 -ptx a.cu");
    wait_until("the worker runs cicc", || runs_cicc(&service));
    signal(call.id(), Signal::SIGTERM);
    assert!(!call.wait().unwrap().success() && !project.path("a.ptx").exists());
    wait_until("the service is told", || {
        service.requests().contains("CancelOperation")
    });
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn an_action_whose_input_was_lost_is_sent_again() {
    let service = Service::start(Kind::GrpcWithFront);
    let loses_an_input = &service.front.as_ref().unwrap().state.loses_an_input;
    loses_an_input.store(true, std::sync::atomic::Ordering::Relaxed);
    let project = client(&service, service.port, SECRET, KERNEL);
    assert_eq!(build(&project, "-arch=sm_80 -ptx a.cu").1, "");
    assert_eq!(places(&project), ["remote"]);
    assert!(!loses_an_input.load(std::sync::atomic::Ordering::Relaxed));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn doctor_fails_a_service_that_answers_but_runs_nothing() {
    let service = Service::start(Kind::Grpc);
    let mut project = client(&service, service.port, SECRET, KERNEL);
    project.put_first_on_path(nvcc().parent().unwrap());
    assert!(project.cli("doctor").contains("ok    executor"));
    project.set("NVCACHE_EXECUTOR_PROPERTIES", "OSFamily=none");
    let report = text(
        &project
            .command(nvcache(), "doctor")
            .output()
            .unwrap()
            .stdout,
    );
    assert!(report.contains("FAIL  executor"), "{report}");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn doctor_fails_a_service_on_whose_workers_the_tools_fail() {
    let service = Service::start(Kind::GrpcWithFront);
    let has_unfit_workers = &service.front.as_ref().unwrap().state.has_unfit_workers;
    has_unfit_workers.store(true, std::sync::atomic::Ordering::Relaxed);
    let mut project = client(&service, service.port, SECRET, KERNEL);
    project.put_first_on_path(nvcc().parent().unwrap());
    let doctor = project.command(nvcache(), "doctor").output().unwrap();
    let report = text(&doctor.stdout);
    assert!(report.contains("ok    compile"), "{report}");
    assert!(report.contains("FAIL  executor       a tool"), "{report}");
}
