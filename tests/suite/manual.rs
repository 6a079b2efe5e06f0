//! The manual covers the whole interface, its links lead somewhere, and the README's commands work.

use std::fs;
use std::path::{Path, PathBuf};

use crate::build_systems;
use crate::support::*;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_under(&path("docs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(path));
    pages
}

/// Checks that each name is in the first cell of a table's row on the page.
#[track_caller]
fn assert_rows(page: &str, names: &[&str]) {
    let page = read(page);
    let first_cells = page
        .lines()
        .filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let items: Vec<&str> = first_cells.flat_map(|cell| cell.split(", ")).collect();
    assert!(names.len() > 10, "{names:?}");
    for name in names {
        let is_named = |item: &&str| item == name || item.split(['`', ' ']).nth(1) == Some(name);
        assert!(items.iter().any(is_named), "{name} has no row");
    }
}

#[test]
fn every_setting_is_documented() {
    let listing = Project::without_toolkit().cli("config");
    let lines = listing
        .lines()
        .filter(|line| line.starts_with(|it: char| it.is_ascii_lowercase()));
    let settings: Vec<&str> = lines.filter_map(|line| line.split(' ').next()).collect();
    assert_rows("docs/configuration.md", &settings);
}

#[test]
fn every_subcommand_and_option_is_documented() {
    let project = Project::without_toolkit();
    let help = project.cli("--help");
    let (_, list) = help.split_once("Commands:\n").unwrap();
    let lines = list.lines().take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.split_whitespace().next());
    let subcommands: Vec<&str> = names.filter(|&name| name != "help").collect();
    assert_rows("docs/configuration.md", &subcommands);

    let manual = read("docs/configuration.md") + &read("docs/bundles.md");
    for subcommand in subcommands.into_iter().chain([""]) {
        let help = project.cli(&format!("{subcommand} --help"));
        let words = help.split(|it: char| !it.is_alphanumeric() && it != '-');
        for option in words.filter(|word| word.starts_with("--")) {
            let is_usual = ["--help", "--version"].contains(&option);
            assert!(is_usual || manual.contains(option), "{subcommand} {option}");
        }
    }
}

#[test]
fn every_bypass_reason_is_documented() {
    let source = read("src/base/bypass.rs");
    let names = source
        .lines()
        .filter_map(|line| line.split_once("=> \"")?.1.strip_suffix("\","));
    assert_rows("docs/keys.md", &names.collect::<Vec<_>>());
}

fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    let kept = title
        .chars()
        .filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let content = fs::read_to_string(&page).unwrap();
        let links = content
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let found = fs::read_to_string(target).is_ok_and(|target| {
                let mut headings = target.lines().filter(|line| line.starts_with('#'));
                wanted.is_empty() || headings.any(|heading| anchor(heading) == wanted)
            });
            assert!(found, "{}: {link}", page.display());
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_readme_s_commands_print_what_it_shows() {
    let readme = read("README.md");
    let sessions: Vec<&str> = readme.split("```console\n").skip(1).collect();
    assert!(!sessions.is_empty());
    for session in sessions {
        let lines = session.lines().take_while(|&line| line != "```");
        let (commands, shown): (Vec<&str>, Vec<&str>) =
            lines.partition(|line| line.starts_with("$ "));
        let script: String = commands
            .iter()
            .map(|line| format!("{}\n", &line[2..]))
            .collect();

        let mut project = build_systems::project("cmake");
        project.put_first_on_path(nvcache().parent().unwrap());
        let output = succeed(
            project
                .command("bash", "-ec")
                .arg(format!("exec 2>&1\n{script}")),
        );
        let printed = text(&output.stdout);
        let mut printed_lines = printed.lines();
        for line in shown {
            let without_time = line.rsplit("compile time").next().unwrap();
            assert!(
                printed_lines.any(|it| it.ends_with(without_time)),
                "no {line} in:\n{printed}"
            );
        }
        assert!(project.stats()["stages"]["cicc"]["runs"].as_u64() > Some(0));
    }
}
