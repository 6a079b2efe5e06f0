//! Under a limit on processes, descriptors, file size or memory, a build that plain nvcc finishes
//! is finished through nvcache too, with the same outputs.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;

const PTX: &str = "-arch=sm_80 -ptx a.cu -o a.ptx";

/// Prepares a call through nvcache, under a limit in the words of `prlimit`.
fn limited(project: &Project, limit: &str, args: &str) -> Command {
    let mut command = project.command("prlimit", limit);
    command.arg(&project.program).arg(&project.nvcc);
    command.args(args.split(' '));
    command
}

/// Root has no limit on processes. This gives the project to a user who runs nothing else.
fn give_to_new_user(project: &mut Project) -> u32 {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    let user = fastrand::u32(40_000..60_000);
    let program = project.path("../nvcache");
    succeed(Command::new("install").arg(nvcache()).arg(&program));
    project.program = program;
    succeed(&mut project.command("chown", format!("-R {user} ..")));
    user
}

#[test]
#[ignore = "needs root and a CUDA toolkit: run integration/test"]
fn with_few_processes_the_stages_take_turns_and_are_still_cached() {
    let mut project = Project::new(KERNEL);
    succeed(&mut project.command(nvcc(), OBJECT));
    let expected = project.read("a.o");
    fs::remove_file(project.path("a.o")).unwrap();
    let user = give_to_new_user(&mut project);
    for outcome in ["miss", "hit"] {
        let output = succeed(limited(&project, "--nproc=8", OBJECT).uid(user));
        assert_eq!(text(&output.stderr), "");
        assert_eq!(project.last_call()["outcome"], outcome);
        // The object names nvcc's temporary file, which has a process id in it.
        assert_eq!(project.read("a.o").len(), expected.len());
    }
}

#[test]
#[ignore = "needs root and a CUDA toolkit: run integration/test"]
fn a_parallel_build_keeps_the_processes_that_it_needs() {
    const JOBS: usize = 12;
    let mut project = Project::new("");
    project.write("a.c", "int number = NUMBER;\n");
    let user = give_to_new_user(&mut project);
    // Each job of plain nvcc is at most nvcc, a shell, gcc and cc1.
    let limit = format!("--nproc={}", JOBS * 4);
    let start = |number| {
        let args = format!("-arch=sm_80 -DNUMBER={number} -c a.c -o {number}.o");
        limited(&project, &limit, &args).uid(user).spawn().unwrap()
    };
    let calls: Vec<_> = (0..JOBS).map(start).collect();
    for (number, mut call) in calls.into_iter().enumerate() {
        assert!(call.wait().unwrap().success());
        assert!(project.path(format!("{number}.o")).exists());
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn few_descriptors() {
    let mut project = Project::new("");
    project.write("a.c", "int number;\n");
    let args = "-arch=sm_80 -c a.c";
    succeed(&mut project.command(nvcc(), args));
    let expected = project.read("a.o");
    for no_daemon in ["0", "1"] {
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        for limit in [8, 10, 13, 16, 20, 40] {
            fs::remove_file(project.path("a.o")).unwrap();
            let limit = format!("--nofile={limit}");
            succeed(limited(&project, &limit, args).env("NVCACHE_RECACHE", "1"));
            assert!(project.read("a.o") == expected, "{limit}");
            project.cli("--stop-server");
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_journal_past_the_file_size_limit_kills_neither_shim_nor_server() {
    let mut project = Project::new(KERNEL);
    project.build(PTX);
    project.cli("--stop-server");
    fs::write(project.cache.join("v1/journal.jsonl"), vec![b'\n'; 9 << 20]).unwrap();
    for no_daemon in ["0", "1"] {
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        let output = succeed(&mut limited(&project, "--fsize=8000000", PTX));
        assert!(!text(&output.stderr).contains("without the cache"));
    }
}

#[test]
fn the_real_compiler_gets_the_callers_disposition_for_the_file_size_limit() {
    let mut project = Project::without_toolkit();
    project.set("NVCACHE_NO_DAEMON", "1");
    let compiler = project.script("nvcc", "kill -XFSZ $$; exit 7");
    let status = |disposition| {
        let mut command = project.command("env", format!("--{disposition}-signal=XFSZ"));
        let output = command.arg(nvcache()).arg(&compiler).arg("-V").output();
        output.unwrap().status
    };
    assert_eq!(status("default").signal(), Some(Signal::SIGXFSZ as i32));
    assert_eq!(status("ignore").code(), Some(7));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_shim_that_runs_out_of_memory_becomes_the_compiler() {
    let mut project = Project::new("");
    project.set("NVCACHE_NO_DAEMON", "1");
    project.write("a.c", "int number;\n");
    // Only a process that collects what the compiler prints needs memory for it.
    let body = r#"case "$*" in *" -c "*a.c*)
            mkdir "$here/flooded" 2>/dev/null && head -c 1000000000 /dev/zero
        esac
        exec gcc "$@""#;
    let args = format!("-ccbin {} -arch=sm_80 -c a.c", project.script("gcc", body));
    let output = succeed(&mut limited(&project, "--as=300000000", &args));
    assert!(text(&output.stderr).contains("memory allocation"));
    assert!(project.path("a.o").exists());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_tool_that_lacks_a_resource_is_no_compile_error() {
    let project = Project::new("");
    project.write("a.c", "int number;\n");
    let body = r#"case "$*" in *" -c "*a.c*) if mkdir "$here/failed" 2>/dev/null; then
            echo "gcc: fatal error: vfork: Resource temporarily unavailable" >&2; exit 1
        fi; esac
        exec gcc "$@""#;
    let args = format!("-ccbin {} -arch=sm_80 -c a.c", project.script("gcc", body));
    assert_eq!(text(&project.build(&args).stderr), "");
    assert_eq!(project.last_call()["outcome"], "bypassed");
    assert!(project.path("../bin/failed").exists() && project.path("a.o").exists());
}
