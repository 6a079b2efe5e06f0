//! `nvcache run` runs its command whatever is wrong with the directory that holds its links.

use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

/// Uses nvcache's variables as carelessly as builds do.
const MAKEFILE: &str = "NVCC ?= nvcc
all:
\t$(NVCC) --version
\t$(CUDA_HOME)/bin/nvcc --version
\t$(or $(TRITON_PTXAS_PATH),ptxas) --version
\t$(CMAKE_C_COMPILER_LAUNCHER) $(CC) --version
\t$(shell command -v cc) -c a.c
";

fn project_with_makefile() -> Project {
    let mut project = Project::new("");
    project.write("Makefile", MAKEFILE);
    project.write("a.c", "int number;\n");
    let bin = nvcc().parent().unwrap().to_owned();
    project.put_first_on_path(&bin);
    project.set("CUDA_HOME", bin.parent().unwrap());
    // A server in a new mount namespace would be out of the project's reach.
    project.set("NVCACHE_NO_DAEMON", "1");
    project
}

/// Runs `mounts` and then the build, with a `/var/tmp` of their own. Returns nvcache's messages.
#[track_caller]
fn make_after(project: &Project, mounts: &str) -> String {
    let script = format!("mount -t tmpfs tmpfs /var/tmp\n{mounts}\n\"$0\" run --ptxas -- make");
    let mut command = project.command("unshare", "-rm sh -ec");
    text(&succeed(command.arg(script).arg(nvcache())).stderr)
}

#[track_caller]
fn assert_cached(messages: &str) {
    assert!(messages.starts_with("nvcache: time saved"), "{messages}");
    assert!(
        messages.contains(" 1 compile: ") && messages.contains(" 0 bypassed; 4 other calls"),
        "{messages}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_path_that_builds_would_split_or_expand() {
    let mut project = project_with_makefile();
    let long = b"long".repeat(60);
    let names: [&[u8]; 9] = [
        b"a b", b"a:b", b"a;b", b"it's", b"$a", b"a#b", b"a\nb", b"\xff", &long,
    ];
    for name in names {
        let data = project.home.path().join(OsStr::from_bytes(name));
        project.set("XDG_DATA_HOME", data);
        assert_cached(&make_after(&project, ""));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_directory_that_is_noexec_read_only_or_full() {
    let project = project_with_makefile();
    // The last has room for the copy of nvcache, and for some of the links.
    for options in ["noexec", "ro", "size=64k", "nr_inodes=20"] {
        let for_data = format!("mount -t tmpfs -o {options} tmpfs ../data");
        assert_cached(&make_after(&project, &for_data));

        let for_both = format!("{for_data}; mount -t tmpfs -o {options} tmpfs /var/tmp");
        let messages = make_after(&project, &for_both);
        assert!(messages.contains("warning: only CMake"), "{messages}");
        assert!(
            messages.contains(" 0 compiles: ") && messages.contains("; 1 other call"),
            "{messages}"
        );
    }
}

#[test]
fn the_command_runs_and_keeps_its_status_whatever_surrounds_it() {
    let project = Project::without_toolkit();
    for script in [
        r#""$0" run --ptxas=missing -- "$@""#,
        r#"mkdir gone; cd gone; rmdir ../gone; "$0" run -- "$@""#,
        r#""$0" run -- "$@" 2>/dev/full"#,
        r#"timeout 100 env --ignore-signal=CHLD "$0" run -- "$@""#,
        r#"env -u PATH "$0" run -- "$@""#,
    ] {
        let mut command = project.command("sh", "-c");
        command.arg(script).arg(nvcache());
        let output = command.args(["sh", "-c", "exit 9"]).output().unwrap();
        assert_eq!(output.status.code(), Some(9), "{script}: {output:?}");
    }
}

#[test]
fn all_that_a_build_is_pointed_at_belongs_to_one_architecture() {
    let mut project = Project::without_toolkit();
    for name in ["nvcc", "ptxas", "cc", "ccache"] {
        project.script(name, "true");
    }
    project.put_first_on_path(&project.path("../bin"));
    project.cli("env --ptxas");
    let data = project.home.path().join("data");
    let files = files_under(&data);
    assert!(files.iter().any(|file| file.ends_with("bin/nvcc")));
    for file in files {
        let name = file.strip_prefix(&data).unwrap().to_string_lossy();
        assert!(name.split('/').nth(2).unwrap().starts_with(ARCH), "{name}");
    }
}

/// Releases 0.1.0 and 0.2.0 made links straight to this copy, each with a marker beside it.
#[test]
fn the_links_of_earlier_releases_get_the_new_program_of_their_own_architecture() {
    let project = Project::without_toolkit();
    let copy = project.path("../data/nvcache/bin/nvcache");
    let mirror = project.path("../data/nvcache/toolkits/0123456789abcdef");
    let link = mirror.join("bin/nvcc");
    fs::create_dir_all(mirror.join("bin")).unwrap();
    let real = project.script("nvcc", "echo \"$@\"");
    symlink(real, mirror.join("bin/.real-nvcc")).unwrap();
    symlink(&copy, &link).unwrap();
    succeed(
        Command::new("install")
            .arg("-D")
            .arg(which("false"))
            .arg(&copy),
    );

    project.cli("env");
    let mut call = project.command(&link, "--version");
    let output = succeed(call.arg(mirror.join("include")));
    let expected = format!("--version {}/include\n", project.home.path().display());
    assert_eq!(text(&output.stdout), expected);

    let mut foreign = fs::read(which("false")).unwrap();
    let machine_in_elf_header = 18;
    foreign[machine_in_elf_header] ^= 1;
    fs::remove_file(&copy).unwrap();
    fs::write(&copy, &foreign).unwrap();
    project.cli("env");
    assert!(fs::read(&copy).unwrap() == foreign);
}
