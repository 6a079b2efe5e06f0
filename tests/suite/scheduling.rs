//! These tests check when stages start, and what they inherit from the caller.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// This shell pattern matches the host compiler's arguments in a preprocessing pass of `a.cu`.
const PREPROCESSING: &str = r#"*" -E "*" a.cu "*"#;

/// Returns the flags for a host compiler that runs `body` in each preprocessing pass.
fn in_passes(project: &Project, body: &str) -> String {
    let script = format!("case \"$*\" in {PREPROCESSING}) {body};; esac\nexec g++ \"$@\"");
    format!("-ccbin {}", project.script("g++", &script))
}

/// Prepares a call that finds the CPUs idle and the memory free, however busy the machine is.
fn on_an_idle_machine(project: &Project, args: &str) -> Command {
    project.write("../loadavg", "0.00 0.00 0.00 1/80 1000\n");
    project.write("../meminfo", "MemAvailable: 64000000 kB\n");
    let script = format!(
        r#"mount --bind ../loadavg /proc/loadavg && mount --bind ../meminfo /proc/meminfo &&
        exec "$0" "$1" {args}"#
    );
    let mut command = project.command("unshare", "-rm sh -c");
    command.arg(script).arg(nvcache()).arg(nvcc());
    // A server in the new mount namespace would be out of the project's reach.
    command.env("NVCACHE_NO_DAEMON", "1");
    command
}

/// Whether any two of the last call's stages ran at the same time.
fn overlapped(project: &Project) -> bool {
    let times = project.running_times();
    assert!(times.len() >= 2, "too few stages ran: {times:?}");
    let overlap = |pair: &[(String, Range<u64>)]| pair[0].1.end > pair[1].1.start;
    times.windows(2).any(overlap)
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn threads_are_owned_whatever_the_cap_on_extras() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_JOBS", "0");
    project.set("NVCACHE_RECACHE", "1");
    project.build(OBJECT);
    assert!(!overlapped(&project));

    let compiler = project.compiler_gated_at(PREPROCESSING);
    let call = project.spawn(&format!("-t2 {compiler} {OBJECT}"));
    project.wait_at_gate(2);
    project.open_gate();
    assert!(call.wait_with_output().unwrap().status.success());
    assert!(overlapped(&project));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn extras_need_a_token_and_give_it_back() {
    let mut project = Project::new(KERNEL);
    let fifo = project.path("../jobserver");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut tokens = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(&fifo)
        .unwrap();
    let make_flags = format!("-j2 --jobserver-auth=fifo:{}", fifo.display());
    project.set("MAKEFLAGS", make_flags);
    project.set("NVCACHE_RECACHE", "1");
    project.build(OBJECT);
    assert!(!overlapped(&project));

    // One pass waits at the gate in the call's own slot, so the other can only be an extra.
    tokens.write_all(b"+").unwrap();
    let compiler = project.compiler_gated_at(PREPROCESSING);
    let mut command = on_an_idle_machine(&project, &format!("{compiler} {OBJECT}"));
    let call = command.spawn().unwrap();
    project.wait_at_gate(2);
    let while_running = tokens.read(&mut [0; 8]).map_err(|error| error.kind());
    assert_eq!(
        while_running,
        Err(ErrorKind::WouldBlock),
        "no token was taken"
    );
    project.open_gate();
    assert!(call.wait_with_output().unwrap().status.success());
    assert_eq!(tokens.read(&mut [0; 8]).unwrap(), 1);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_killed_extra_is_rerun_alone() {
    let project = Project::new(KERNEL);
    // The host pass holds the call's own slot until a device pass has started beside it.
    let body = r#"case "$*" in
        *-D__CUDA_ARCH__=*) mkdir "$here/killed" 2>/dev/null && kill -KILL $$;;
        *) timeout 170 sh -c "until [ -e $here/killed ]; do sleep 0.1; done";;
    esac"#;
    let args = format!("{} {OBJECT}", in_passes(&project, body));
    let output = succeed(&mut on_an_idle_machine(&project, &args));
    assert!(the_warning(&output).contains("running it again alone"));
    assert_eq!(project.last_call()["outcome"], "miss");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn tools_that_ask_for_the_jobserver_get_its_descriptors() {
    let project = Project::new(KERNEL);
    let args = "--jobserver -t2 --split-compile=2 -arch=sm_80 -cubin a.cu";
    // This is how make 4.3 passes its jobserver. It closes the descriptors for some recipes.
    let run = |launcher: &Path, descriptors: &str| {
        let script = format!(r#"exec "$0" "$1" {args} {descriptors}"#);
        let mut command = project.command("sh", "-c");
        command.arg(script).arg(launcher).arg(nvcc());
        command.env("MAKEFLAGS", " -j2 --jobserver-auth=8,9");
        project.observe(&mut command)
    };
    nix::unistd::mkfifo(&project.path("../tokens"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let help = text(&succeed(&mut project.command(nvcc(), "--help")).stdout);
    // A toolkit before CUDA 13 rejects the flag.
    let with_jobserver = if help.contains("--jobserver") {
        "miss"
    } else {
        "bypassed"
    };
    for (descriptors, outcome) in [
        ("8<>../tokens 9>../tokens", with_jobserver),
        ("", "bypassed"),
    ] {
        let expected = run(&which("env"), descriptors);
        let _ = fs::remove_file(project.path("a.cubin"));
        assert_eq!(run(&nvcache(), descriptors), expected);
        assert_eq!(project.last_call()["outcome"], outcome);
        let _ = fs::remove_file(project.path("a.cubin"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn stages_get_the_callers_limits_niceness_affinity_and_umask() {
    let project = Project::new(KERNEL);
    let report = in_passes(
        &project,
        r#"echo $(ulimit -n) $(nice) $(nproc) $(umask) $PPID $ONLY_IN_SERVER >"$here/seen""#,
    );
    succeed(
        project
            .command(nvcache(), "--start-server")
            .env("ONLY_IN_SERVER", "leaked"),
    );
    let restricted = format!(
        "-c 'ulimit -Sn 123; umask 057; exec nice -n 19 taskset -c 0 \"$@\" {report} -arch=sm_80 -ptx a.cu' sh"
    );
    succeed(project.command("sh", restricted).arg(nvcache()).arg(nvcc()));
    let seen = fs::read_to_string(project.path("../bin/seen")).unwrap();
    // The parent shows that the server ran the stage. In the caller's process, the stage would
    // inherit all this anyway.
    assert_eq!(seen, format!("123 19 1 0057 {}\n", project.server()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_caller_that_the_server_cannot_stand_in_for_compiles_in_process() {
    let project = Project::new(KERNEL);
    succeed(
        project
            .command("nice", "-n 19")
            .arg(nvcache())
            .arg("--start-server"),
    );
    let call = project.spawn(&format!("{} {OBJECT}", project.gated_compiler()));
    let status =
        fs::read_to_string(format!("/proc/{}/status", project.wait_at_gate(1)[0])).unwrap();
    project.open_gate();
    assert!(
        status.contains(&format!("PPid:\t{}\n", call.id())),
        "{status}"
    );
    assert!(call.wait_with_output().unwrap().status.success());
}
