//! `nvcache doctor` finds what would keep a build from being cached.

use std::fs;

use crate::support::*;

/// Returns the finding about one subject, or nothing.
fn finding(project: &Project, args: &str, subject: &str) -> String {
    let output = project
        .command(nvcache(), format!("doctor {args}"))
        .output();
    let report = text(&output.unwrap().stdout);
    let line = report.lines().find(|line| line[6..].starts_with(subject));
    line.unwrap_or_default().into()
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn bypassed_compiles_are_found_before_and_after_the_build() {
    for generator in ["Ninja", "'Unix Makefiles'"] {
        let project = Project::without_toolkit();
        project.write("a.c", "int a;\n");
        let configure = |libraries: &str| {
            let start = "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nadd_library(kept a.c)";
            let flags = "target_compile_options(kept PRIVATE -save-temps)";
            project.write("CMakeLists.txt", format!("{start}\n{flags}\n{libraries}\n"));
            project.cli(&format!("run -- cmake -B build -G {generator}"));
        };
        let assert_found = |verdict: &str, share: &str| {
            let line = finding(&project, "build", "bypasses");
            assert!(
                line.starts_with(verdict) && line.contains(share) && line.contains("-save-temps"),
                "{line}"
            );
        };
        configure("");
        assert_found("FAIL", "1 of the 1 compile of this directory");
        configure("add_library(plain a.c)");
        assert_found("warn", "1 of the 2 compiles of this directory");
        project.cli("run -- cmake --build build");
        assert_found("warn", "1 of the 2 compiles that ran here");
        assert!(
            finding(&project, "", "bypasses").contains("1 of the 2 compiles of the last build")
        );
    }
}

#[test]
fn a_cache_whose_own_directories_cannot_be_written_fails() {
    let project = Project::without_toolkit();
    assert!(finding(&project, "", "cache").starts_with("ok"));
    assert!(project.stored_files().is_empty());
    // Permissions do not stop root, but a file in the place of a directory does.
    let blobs = project.cache.join("v1/blobs");
    fs::remove_dir_all(&blobs).unwrap();
    fs::write(&blobs, "").unwrap();
    assert!(finding(&project, "", "cache").starts_with("FAIL"));
}

#[test]
fn the_cache_is_tried_with_the_limits_of_the_server() {
    let project = Project::without_toolkit();
    let server = project.server().to_string();
    succeed(project.command("prlimit", "--fsize=0 --pid").arg(server));
    assert!(finding(&project, "", "cache").starts_with("FAIL"));
}

#[test]
fn a_password_with_a_reserved_character_gets_a_hint_and_is_not_shown() {
    let mut project = Project::without_toolkit();
    project.set("NVCACHE_REMOTE", "redis://me:top#secret@127.0.0.1:1");
    let line = finding(&project, "", "remote cache");
    assert!(line.contains("must be percent-encoded"), "{line}");
    assert!(!line.contains("top") && !line.contains("secret"), "{line}");
    assert_eq!(line.matches("remote cache").count(), 1, "{line}");
}
