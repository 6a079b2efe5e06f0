//! When stages start, and what they inherit.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use crate::support::*;

/// A host compiler that runs `body` in the preprocessing passes of `a.cu`.
fn in_passes(project: &Project, body: &str) -> String {
    format!(
        "-ccbin {}",
        project.script(
            "g++",
            &format!("case \"$*\" in *\" -E \"*\" a.cu \"*) {body};; esac\nexec g++ \"$@\"")
        )
    )
}

/// Whether any two of the last call's stages ran at the same time.
fn overlapped(project: &Project) -> bool {
    let call = project.last_call();
    let run = call["stages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|stage| stage["outcome"] != "hit");
    let spans: Vec<_> = run
        .map(|stage| {
            (
                stage["start"].as_u64().unwrap(),
                stage["micros"].as_u64().unwrap(),
            )
        })
        .collect();
    spans
        .windows(2)
        .any(|pair| pair[0].0 + pair[0].1 > pair[1].0)
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn threads_are_owned_whatever_the_cap_on_extras() {
    let mut project = Project::new(KERNEL);
    project
        .set("NVCACHE_JOBS", "0")
        .set("NVCACHE_RECACHE", "1")
        .build(OBJECT);
    assert!(!overlapped(&project));
    let meet = in_passes(
        &project,
        r#"echo >>"$here/met"; until [ "$(wc -l <"$here/met")" -ge 2 ]; do sleep 0.05; done"#,
    );
    succeed(
        project
            .command("timeout", "100")
            .arg(nvcache())
            .arg(nvcc())
            .args(format!("-t2 {meet} {OBJECT}").split(' ')),
    );
    assert!(overlapped(&project));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn extras_need_a_token_and_give_it_back() {
    let mut project = Project::new(KERNEL);
    let path = project.path("../jobserver");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut tokens = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(&path)
        .unwrap();
    project
        .set(
            "MAKEFLAGS",
            format!("-j2 --jobserver-auth=fifo:{}", path.display()),
        )
        .set("NVCACHE_RECACHE", "1")
        .build(OBJECT);
    assert!(!overlapped(&project));
    tokens.write_all(b"+").unwrap();
    project.build(OBJECT);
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
    assert!(the_warning(&project.build(&args)).contains("running it again alone"));
    assert_eq!(project.last_call()["outcome"], "miss");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn stages_get_the_callers_limits_niceness_and_affinity() {
    let project = Project::new(KERNEL);
    let report = in_passes(
        &project,
        r#"echo $(ulimit -n) $(nice) $(nproc) $ONLY_IN_SERVER $$ >"$here/seen""#,
    );
    succeed(
        project
            .command(nvcache(), "--start-server")
            .env("ONLY_IN_SERVER", "leaked"),
    );
    let restricted = format!(
        "-c 'ulimit -Sn 123; exec nice -n 19 taskset -c 0 \"$@\" {report} -arch=sm_80 -ptx a.cu' sh"
    );
    succeed(project.command("sh", restricted).arg(nvcache()).arg(nvcc()));
    let seen = fs::read_to_string(project.path("../bin/seen")).unwrap();
    assert!(
        seen.starts_with("123 19 1 ") && !seen.contains("leaked"),
        "{seen}"
    );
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
