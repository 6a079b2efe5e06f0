//! These tests cover the commands that follow a call's compiles, which the shim runs itself.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::oracle::{assert_same, observe_output};
use crate::support::{Project, nvcc, succeed, text};

/// The compile of this source prints a warning.
const SOURCE: &str = "#warning once\nint main(void) { return 0; }\n";

fn project() -> Project {
    let project = Project::new("");
    project.write("a.c", SOURCE);
    project
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_word_of_a_link_deletes_nothing() {
    let project = project();
    project.write("kept", "");
    let libraries = nvcc().parent().unwrap().with_file_name("lib");
    let program = format!("-arch=sm_80 a.c -L{} -o app", libraries.display());
    for args in [
        format!("{program} -Xnvlink -L,cr,kept"),
        format!("{program} -Xlinker -rpath,cr,kept"),
        "-arch=sm_80 --lib a.c -o cr kept".into(),
        "-arch=sm_80 --lib a.c -o lib.a -arbin /bin/true -Xarchive kept".into(),
    ] {
        project.launcher(&args).output().unwrap();
        assert!(project.path("kept").exists(), "{args}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_archive_starts_afresh() {
    let project = project();
    for (flags, archive) in [
        ("-o lib.a -Xarchive -D", "lib.a"),
        ("-o lib.a -arbin /usr/bin/ar", "lib.a"),
        ("-o lib.a -odir out", "lib.a"),
        ("-odir out", "out/a.a"),
    ] {
        project.write(archive, "`ar` refuses to add to this.");
        project.build(&format!("-arch=sm_80 --lib a.c {flags}"));
        assert_ne!(project.last_call()["outcome"], "bypassed");
        let listing = succeed(project.command("ar", "t").arg(archive));
        assert_eq!(text(&listing.stdout).lines().count(), 1, "{flags}");
    }

    fs::remove_file(project.path("lib.a")).unwrap();
    symlink("target.a", project.path("lib.a")).unwrap();
    project.build("-arch=sm_80 --lib a.c -o lib.a");
    assert!(project.path("lib.a").is_symlink());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_link_that_cannot_start_prints_each_message_once() {
    let project = project();
    project.write("not-executable", "");
    fs::create_dir(project.path("directory")).unwrap();
    for flags in [
        "-o lib.a -arbin ./missing",
        "-o lib.a -arbin missing",
        "-o lib.a -arbin ./not-executable",
        "-o directory",
    ] {
        let args = format!("-arch=sm_80 --lib a.c {flags}");
        let expected = project.command(nvcc(), &args).output().unwrap();
        assert!(!expected.status.success());
        let got = project.launcher(&args).output().unwrap();
        assert_same(&observe_output(&expected), &observe_output(&got), flags);
        assert_ne!(project.last_call()["outcome"], "bypassed");
    }
}
