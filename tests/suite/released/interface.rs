//! The subcommands, options and settings of each release are still there. More may be added.
//!
//! `interface.txt` holds one fact on each line. `stored.rs` checks the fields of the JSON.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::fixture::{RELEASES, Release};
use crate::support::*;

type Facts = BTreeSet<String>;

fn snapshot(release: &Release) -> Facts {
    let snapshot = fs::read_to_string(release.fixture("interface.txt")).unwrap();
    snapshot.lines().map(String::from).collect()
}

fn interface_of(program: PathBuf) -> Facts {
    let mut project = Project::without_toolkit();
    project.program = program;
    project.unset("NVCACHE_DIR");
    project.unset("NVCACHE_IDLE_TIMEOUT");
    let mut facts = settings(&project);
    let help = project.cli("-h");
    facts.extend(arguments("nvcache", &help));
    for (subcommand, _) in rows(&help, "Commands:") {
        let command = format!("nvcache {subcommand}");
        if subcommand != "help" {
            let help = project.cli(&format!("{subcommand} -h"));
            facts.extend(arguments(&command, &help));
        }
        facts.insert(command);
    }
    facts
}

/// The name and the description in each row of one section of a help text.
fn rows<'a>(help: &'a str, heading: &str) -> Vec<(&'a str, &'a str)> {
    help.lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .map(|row| row.split_once("  ").unwrap_or((row, "")))
        .collect()
}

/// One fact for each spelling of an option, for each operand, and for each value that one lists.
fn arguments(command: &str, help: &str) -> Facts {
    let mut facts = Facts::new();
    for (spellings, description) in [rows(help, "Arguments:"), rows(help, "Options:")].concat() {
        for spelling in spellings.split(", ") {
            facts.insert(format!("{command} {spelling}"));
        }
        if let Some((_, values)) = description.split_once("[possible values: ") {
            for value in values.trim_end_matches(']').split(", ") {
                facts.insert(format!("{command} {spellings} = {value}"));
            }
        }
    }
    facts
}

/// One row of `nvcache config`.
struct Setting {
    key: String,
    value: String,
    origin: String,
}

fn parse_settings(table: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    for row in table.lines().skip_while(|line| !line.is_empty()).skip(1) {
        let (key, rest) = row.split_once(' ').unwrap();
        let (value, origin) = rest.rsplit_once(' ').unwrap();
        settings.push(Setting {
            key: key.into(),
            value: value.trim().into(),
            origin: origin.into(),
        });
    }
    settings
}

/// Each setting's default, and whether its variable and its key in the file take effect.
fn settings(project: &Project) -> Facts {
    let mut facts = Facts::new();
    let mut with_variables = project.command(&project.program, "config");
    let mut file = String::new();
    let cache_home = project.home.path().join("xdg");
    for Setting { key, value, .. } in parse_settings(&project.cli("config")) {
        let default = value.replace(cache_home.to_str().unwrap(), "$XDG_CACHE_HOME");
        facts.insert(format!("setting {key} defaults to \"{default}\""));
        let valid_value = match &key[..] {
            "signing_key" => format!("private-{}", "0".repeat(64)),
            "trusted_keys" => format!("public-{}", "0".repeat(64)),
            _ if value.is_empty() => "1".into(),
            _ => value,
        };
        with_variables.env(format!("NVCACHE_{}", key.to_uppercase()), &valid_value);
        file += &format!("{key} = \"{valid_value}\"\n");
    }
    let from_variables = text(&succeed(&mut with_variables).stdout);
    project.write("../config/nvcache/config.toml", file);
    let from_file = project.cli("config");
    for table in [from_variables, from_file] {
        for Setting { key, origin, .. } in parse_settings(&table) {
            facts.insert(format!("setting {key} is read from {origin}"));
        }
    }
    facts
}

#[test]
fn nothing_in_the_snapshot_is_gone() {
    let current = interface_of(nvcache());
    for release in &RELEASES {
        let snapshot = snapshot(release);
        let gone: Vec<_> = snapshot.difference(&current).collect();
        assert!(gone.is_empty(), "of {}: {gone:#?}", release.version);
    }
}

#[test]
#[ignore = "needs the program of each release: run integration/test"]
fn each_snapshot_is_the_whole_interface_of_its_release() {
    for release in &RELEASES {
        let released = interface_of(release.program());
        let listing = Vec::from_iter(released.clone()).join("\n");
        let version = release.version;
        assert!(released == snapshot(release), "{version} has:\n{listing}\n");
    }
}
