//! `nvcache config KEY VALUE` changes one setting, and nothing else in the file.

use std::fs;

use crate::support::*;

const FILE: &str = "../config/nvcache/config.toml";

fn after(old_text: &str, args: &str) -> String {
    let project = Project::without_toolkit();
    project.write(FILE, old_text);
    project.cli(&format!("config {args}"));
    text(&project.read(FILE))
}

#[test]
fn comments_and_line_endings_stay() {
    let file = "# Ours.\nmax_size = '5G'  # The disk is small.\n\n# Rarely.\nverify = false\n";
    for args in ["max_size 9G", "max_size=9G", "NVCACHE_MAX_SIZE 9G"] {
        assert_eq!(after(file, args), file.replace("'5G'", "\"9G\""));
    }
    assert_eq!(
        after(file, "basedirs auto"),
        format!("{file}basedirs = \"auto\"\n")
    );
    assert_eq!(
        after(file, "max_size ''"),
        "# Ours.\n\n# Rarely.\nverify = false\n"
    );
    let from_windows = file.replace('\n', "\r\n");
    let changed = after(&format!("\u{feff}{from_windows}"), "verify on");
    assert_eq!(changed, from_windows.replace("false", "true"));
}

#[test]
fn a_value_means_what_it_meant_when_it_was_typed() {
    let project = Project::without_toolkit();
    project.cli("config tls_ca 'certs/a$$b.pem'");
    let expected = format!("{}\n", project.path("certs/a$b.pem").display());
    assert_eq!(project.cli("config tls_ca"), expected);
}

#[test]
fn a_linked_file_stays_a_link() {
    let project = Project::without_toolkit();
    project.write("dotfile", "");
    fs::create_dir(project.path("../config/nvcache")).unwrap();
    std::os::unix::fs::symlink(project.path("dotfile"), project.path(FILE)).unwrap();
    project.cli("config jobs 4");
    assert_eq!(text(&project.read("dotfile")), "jobs = \"4\"\n");
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    for (file, args, complaint) in [
        ("", "max_sise 5G", "did you mean `max_size`"),
        ("", "max_size 50", "is not a size"),
        ("verify = \n", "max_size 5G", "line 1"),
    ] {
        let project = Project::without_toolkit();
        project.write(FILE, file);
        let output = project
            .command(nvcache(), format!("config {args}"))
            .output()
            .unwrap();
        let messages = text(&output.stderr);
        assert!(
            !output.status.success() && messages.contains(complaint),
            "{messages}"
        );
        assert_eq!(text(&project.read(FILE)), file);
    }
}
