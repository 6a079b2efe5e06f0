//! These tests follow the server's life, and what happens to a call when that ends badly.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::support::*;

const NOBODY: u32 = 65534;
const C_OBJECT: &str = "-arch=sm_80 -c a.c";
/// This shell pattern matches the host compiler's arguments when it compiles `a.c`.
const C_COMPILE: &str = r#"*" -c "*a.c*"#;

fn socket(project: &Project) -> PathBuf {
    files_under(&project.path("../run/nvcache"))
        .into_iter()
        .find(|file| !file.ends_with("lock"))
        .unwrap()
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clients_that_race_to_start_it_share_one_server_and_one_compile() {
    let project = Project::new(KERNEL);
    let calls: Vec<_> = (0..64)
        .map(|number| project.spawn(&format!("-arch=sm_80 -ptx a.cu -odir {number}/.. -o a.ptx")))
        .collect();
    for call in calls {
        let output = call.wait_with_output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{}",
            text(&output.stderr)
        );
    }
    let stats = project.stats();
    assert_eq!(stats["stats"]["compile_requests"], 64);
    assert_eq!(stats["stages"]["cicc"]["runs"], 1);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn many_clients_at_once() {
    let project = Project::new("");
    project.write("a.c", "int number = NUMBER;\n");
    let calls: Vec<_> = (0..256)
        .map(|number| {
            project.spawn(&format!(
                "-arch=sm_80 -DNUMBER={} -c a.c -o {number}.o",
                number % 8
            ))
        })
        .collect();
    for call in calls {
        assert_eq!(text(&call.wait_with_output().unwrap().stderr), "");
    }
    let counts = &project.stats()["calls"];
    assert_eq!(counts["bypassed"], 0, "{counts}");
    assert!(counts["hit"].as_u64() > Some(0), "{counts}");
    for number in 0..256 {
        assert!(project.read(&format!("{number}.o")) == project.read(&format!("{}.o", number % 8)));
    }
    assert!(project.read("0.o") != project.read("1.o"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn killed_or_hung_mid_compile() {
    for (fault, cause) in [
        (Signal::SIGKILL, "went away"),
        (Signal::SIGSTOP, "silent for 10 s"),
    ] {
        let project = Project::new(KERNEL);
        let args = format!("{} {OBJECT}", project.gated_compiler());
        let server = project.server();
        let call = project.spawn(&args);
        project.wait_at_gate(1);
        signal(server, fault);
        project.open_gate();
        assert!(the_warning(&call.wait_with_output().unwrap()).contains(cause));
        fs::remove_file(project.path("a.o")).unwrap();
        project.same(&args);
        if fault == Signal::SIGSTOP {
            signal(server, Signal::SIGKILL);
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_signal_ends_it_cleanly_and_what_a_kill_leaves_goes_later() {
    for ending in [
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        Signal::SIGKILL,
    ] {
        let project = Project::new("");
        project.write("a.c", "int number;\n");
        let args = format!("{} {C_OBJECT}", project.compiler_gated_at(C_COMPILE));
        let server = project.server();
        let path = socket(&project);
        let call = project.spawn(&args);
        let stage = project.wait_at_gate(1)[0];
        signal(server, ending);
        wait_until("the server ends", || !is_running(server));
        wait_until("the stage ends", || !is_running(stage));
        project.open_gate();
        assert!(the_warning(&call.wait_with_output().unwrap()).contains("went away"));

        let leftovers = || fs::read_dir(project.path("../tmp")).unwrap().count();
        if ending == Signal::SIGKILL {
            assert_eq!(leftovers(), 1);
            project.build(&args);
        } else {
            assert!(!path.exists());
        }
        assert_eq!(leftovers(), 0, "{ending}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_call_that_is_stuck_inside_it_falls_back_and_retires_it() {
    let project = Project::new("");
    project.write("a.c", "int number;\n");
    project.build(C_OBJECT);
    let server = project.server();
    // Opening a pipe that nobody writes to blocks a thread as a deadlock would.
    for record in files_under(&project.cache.join("v1/records")) {
        fs::remove_file(&record).unwrap();
        nix::unistd::mkfifo(&record, nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    fs::remove_file(project.path("a.o")).unwrap();
    assert!(the_warning(&project.build(C_OBJECT)).contains("stopped making progress"));
    assert!(project.path("a.o").exists());
    wait_until("the server ends", || !is_running(server));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_stopped_caller_holds_up_no_other() {
    let project = Project::new("");
    // The object is larger than a socket's buffer.
    project.write("a.c", "char table[4000000] = {1};\n");
    let args = format!("{} {C_OBJECT}", project.compiler_gated_at(C_COMPILE));
    let stopped = project.spawn(&args);
    project.wait_at_gate(1);
    signal(stopped.id(), Signal::SIGSTOP);
    project.open_gate();
    assert_eq!(text(&project.build(&args).stderr), "");
    project.cli("--stop-server");
    signal(stopped.id(), Signal::SIGCONT);
    assert!(stopped.wait_with_output().unwrap().status.success());
}

#[test]
fn a_client_knows_the_server_as_its_peer_and_gives_up_on_a_stopped_one() {
    let project = Project::without_toolkit();
    let server = project.server();
    let connection = UnixStream::connect(socket(&project)).unwrap();
    let peer = getsockopt(&connection, PeerCredentials).unwrap();
    assert_eq!(peer.pid() as u32, server);

    signal(server, Signal::SIGSTOP);
    let output = project.command(nvcache(), "--stop-server").output();
    let successor = project.server();
    signal(server, Signal::SIGKILL);
    assert!(text(&output.unwrap().stderr).contains("silent"));
    assert_ne!(successor, server);
}

#[test]
fn it_starts_though_the_sockets_lock_is_never_released() {
    let project = Project::without_toolkit();
    let first = project.server();
    project.cli("--stop-server");
    wait_until("the server ends", || !is_running(first));
    let lock = fs::File::open(project.path("../run/nvcache/lock")).unwrap();
    lock.lock().unwrap();
    assert!(is_running(project.server()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_long_compile_is_neither_silence_nor_idleness() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_IDLE_TIMEOUT", "1");
    let server = project.server();
    let args = format!("{} {OBJECT}", project.gated_compiler());
    let call = project.spawn(&args);
    project.wait_at_gate(1);
    assert!(project.cli("top").contains("host compile"));
    // This call has nothing to do but wait for the first one's host compile.
    let follower = project.spawn(&args);
    std::thread::sleep(std::time::Duration::from_secs(14));
    project.open_gate();
    assert_eq!(text(&call.wait_with_output().unwrap().stderr), "");
    assert_eq!(text(&follower.wait_with_output().unwrap().stderr), "");
    wait_until("the idle server exits", || !is_running(server));
    assert_eq!(project.stats()["calls"]["miss"], 1);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn something_else_on_the_socket() {
    let project = Project::new(KERNEL);
    project.server();
    let path = socket(&project);
    project.cli("--stop-server");
    wait_until("the socket goes", || !path.exists());
    let impostor = UnixListener::bind(&path).unwrap();
    for (answer, cause) in [
        (&b"\x03\0\0\0\xff\xff\xff"[..], "not understood"),
        (b"\xff\xff\xff\xff", "too long"),
    ] {
        let call = project.spawn("-arch=sm_80 -ptx a.cu");
        let mut connection = impostor.accept().unwrap().0;
        connection.write_all(answer).unwrap();
        assert!(the_warning(&call.wait_with_output().unwrap()).contains(cause));
    }
}

#[test]
fn oversized_and_malformed_requests_are_refused() {
    let project = Project::without_toolkit();
    let server = project.server();
    for request in [&b"\xff\xff\xff\x7f"[..], b"\x05\0\0\0\x030.0\x03"] {
        let mut connection = UnixStream::connect(socket(&project)).unwrap();
        connection.write_all(request).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap_or(0), 0);
    }
    assert_eq!(project.server(), server);
}

#[test]
#[ignore = "needs root and a CUDA toolkit: run integration/test"]
fn another_user_can_neither_talk_to_it_nor_plant_its_socket() {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    let project = Project::new(KERNEL);
    project.server();
    let path = socket(&project);
    assert_eq!(
        path.parent()
            .unwrap()
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );
    // With every door opened, the check of the peer is what is left.
    for door in path.ancestors() {
        if door.starts_with(project.home.path()) {
            fs::set_permissions(door, fs::Permissions::from_mode(0o777)).unwrap();
        }
    }
    let talk = "use IO::Socket::UNIX; $s = IO::Socket::UNIX->new($ARGV[0]) or die; alarm 5; exit sysread($s, $_, 1)";
    succeed(
        project
            .command("perl", "-e")
            .arg(talk)
            .arg(&path)
            .uid(NOBODY),
    );
    fs::set_permissions(path.parent().unwrap(), fs::Permissions::from_mode(0o700)).unwrap();
    project.cli("--stop-server");
    wait_until("the socket goes", || !path.exists());

    chown(path.parent().unwrap(), Some(NOBODY), None).unwrap();
    let planted = UnixListener::bind(&path).unwrap();
    planted.set_nonblocking(true).unwrap();
    project.caches("-arch=sm_80 -ptx a.cu");
    assert!(planted.accept().is_err());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn dead_and_very_long_directories() {
    let mut project = Project::new(KERNEL);
    let long = project.path(format!("../{}", "x y".repeat(60)));
    let dead = project.path("../dead");
    fs::create_dir(&long).unwrap();
    fs::create_dir(&dead).unwrap();
    project
        .set("XDG_RUNTIME_DIR", &long)
        .set("TMPDIR", &dead)
        .server();
    fs::remove_dir(&dead).unwrap();
    project.set("TMPDIR", &long).caches(OBJECT);
    let status = project.set("TMPDIR", &dead).plain(OBJECT)["status"].clone();
    assert_eq!(
        project.observe(&mut project.launcher(OBJECT))["status"],
        status
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn ctrl_c_ends_the_compilers_and_spares_another_caller() {
    for no_daemon in ["0", "1"] {
        let mut project = Project::new(KERNEL);
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        let compiler = project.gated_compiler();
        // Tests that run in the background inherit an ignored SIGINT.
        let mut interrupted = project.command("env", "--default-signal=INT");
        let interrupted = interrupted
            .arg(nvcache())
            .arg(nvcc())
            .args(format!("{compiler} {OBJECT}").split(' '))
            .spawn()
            .unwrap();
        let stage = project.wait_at_gate(1)[0];
        let other = project.spawn(&format!("{compiler} -arch=sm_80 -c a.cu -o b.o"));
        signal(interrupted.id(), Signal::SIGINT);
        assert_eq!(
            interrupted.wait_with_output().unwrap().status.signal(),
            Some(Signal::SIGINT as i32)
        );
        wait_until("the stage ends", || !is_running(stage));
        project.open_gate();
        assert!(other.wait_with_output().unwrap().status.success());
        assert_eq!(
            files_under(&project.dir),
            [project.path("a.cu"), project.path("b.o")]
        );
        assert_eq!(files_under(&project.path("../tmp")), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn make_into_a_pipe_ends() {
    let project = Project::new(KERNEL);
    project.write(
        "Makefile",
        format!(
            "a.o:\n\t+{} {} {OBJECT}\n",
            nvcache().display(),
            nvcc().display()
        ),
    );
    // The pipe is also on a descriptor that no one closes by habit.
    let output =
        succeed(&mut project.command("timeout", "100 sh -c 'make -s -j2 9>&1 2>&1 | tee ../log'"));
    assert_eq!(text(&output.stdout).as_str(), "");
    assert!(project.path("a.o").exists());
}

#[test]
#[ignore = "needs gcc and strace: run integration/test"]
fn it_starts_programs_without_copying_its_memory() {
    let project = Project::without_toolkit();
    project.write("a.c", "int number;\n");
    let script = r#""$0" --start-server 2>&1 && "$0" gcc -c a.c && "$0" --stop-server"#;
    let mut traced = project.command("strace", "-f -o ../trace -e trace=process sh -c");
    succeed(traced.arg(script).arg(nvcache()));
    assert_eq!(project.last_call()["outcome"], "miss");

    let trace = text(&project.read("../trace"));
    let caller_of = |line: &str| line.split(' ').next().unwrap().to_owned();
    let mut lines = trace.lines();
    assert!(lines.any(|line| line.contains("--internal-server")));
    // From here on only the shell may fork. Threads and `vfork` share their memory.
    let is_fork = |line: &&str| line.contains("CLONE_CHILD_SETTID") || line.contains(" fork(");
    let shell = caller_of(&trace);
    let forks: Vec<_> = lines
        .filter(is_fork)
        .filter(|it| caller_of(it) != shell)
        .collect();
    assert_eq!(forks, [] as [&str; 0]);
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn it_still_starts_programs_when_its_own_file_is_gone() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int number;\n");
    project.program = project.path("../nvcache");
    succeed(
        project
            .command("install", "")
            .arg(nvcache())
            .arg(&project.program),
    );
    let server = project.server();
    fs::remove_file(&project.program).unwrap();
    project.program = nvcache();
    project.cli("gcc -c a.c");
    assert_eq!(project.last_call()["outcome"], "miss");
    assert_eq!(project.server(), server);
}
