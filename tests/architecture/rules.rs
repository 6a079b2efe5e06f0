//! The rules for imports, and for the words that a layer may use.

use std::collections::{BTreeMap, BTreeSet};

use crate::imports::{Segments, SourceFile};

/// The folders of `src/`, from the top down. Each may import only those after it.
pub const LAYERS: [&str; 13] = [
    "cli", "daemon", "drivers", "engine", "run", "plan", "inputs", "cpp", "library", "report",
    "store", "config", "base",
];

/// Only a driver may know these.
const TOOL_NAMES: [&str; 10] = [
    "nvcc", "gcc", "g++", "clang", "cudafe", "cicc", "ptxas", "nvlink", "fatbin", "tileiras",
];

/// For each part of a folder, the parts that it imports, each with one import as an example.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

fn starts_with(path: &[String], prefix: &str) -> bool {
    let prefix: Segments = prefix.split("::").map(String::from).collect();
    path.starts_with(&prefix)
}

/// Returns a graph for each folder. Its parts are its files and sub-folders, and its `mod.rs`.
fn graphs_by_folder(files: &[SourceFile]) -> BTreeMap<String, Graph> {
    let mut graphs = BTreeMap::<String, Graph>::new();
    for file in files {
        for import in &file.imports {
            let owners = files.iter().filter(|one| import.starts_with(&one.module));
            let Some(target) = owners.max_by_key(|owner| owner.module.len()) else {
                continue;
            };
            if target.module == file.module {
                continue;
            }
            // The import is an edge in the innermost folder that holds both files.
            let pairs = file.module.iter().zip(&target.module);
            let depth = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let part = |file: &SourceFile| file.module.get(depth).cloned().unwrap_or("mod".into());
            let graph = graphs.entry(file.module[..depth].join("::")).or_default();
            let example = format!("{} imports {}", file.name, import.join("::"));
            let edges = graph.entry(part(file)).or_default();
            edges.entry(part(target)).or_insert(example);
        }
    }
    graphs
}

/// Returns the imports along some way from `from` to `goal`.
fn find_way<'a>(
    graph: &'a Graph,
    from: &str,
    goal: &str,
    visited: &mut BTreeSet<&'a str>,
) -> Option<Vec<&'a str>> {
    for (next, example) in graph.get(from)? {
        if next == goal {
            return Some(vec![example]);
        }
        if visited.insert(next)
            && let Some(mut way) = find_way(graph, next, goal, visited)
        {
            way.insert(0, example);
            return Some(way);
        }
    }
    None
}

/// Describes one cycle for each folder that has any.
pub fn cycles(files: &[SourceFile]) -> Vec<String> {
    let mut found = Vec::new();
    for (folder, graph) in graphs_by_folder(files) {
        let way_back = |part: &String| find_way(&graph, part, part, &mut BTreeSet::new());
        if let Some(cycle) = graph.keys().find_map(way_back) {
            found.push(format!("in {folder}: {}", cycle.join(", ")));
        }
    }
    found
}

/// Describes each import for which `is_forbidden(module, import)` holds.
pub fn violations(
    files: &[SourceFile],
    is_forbidden: fn(&[String], &[String]) -> bool,
) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for file in files {
        for import in &file.imports {
            if is_forbidden(&file.module, import) {
                found.insert(format!("{} imports {}", file.name, import.join("::")));
            }
        }
    }
    found
}

pub fn burdens_the_shim(module: &[String], import: &[String]) -> bool {
    let allowed = [
        "crate::daemon::shim",
        "crate::daemon::wire",
        "crate::plan",
        "crate::config",
        "crate::base",
    ];
    starts_with(module, "crate::daemon::shim")
        && starts_with(import, "crate")
        && !allowed.iter().any(|prefix| starts_with(import, prefix))
}

pub fn goes_upwards(module: &[String], import: &[String]) -> bool {
    let depth = |path: &[String]| {
        let is_in = |layer: &&str| starts_with(path, &format!("crate::{layer}"));
        LAYERS.iter().position(is_in)
    };
    depth(module)
        .zip(depth(import))
        .is_some_and(|(own, other)| other < own)
}

/// A stand-in for the runner must see every program that the engine or a driver wants to run.
pub fn goes_around_the_runner(module: &[String], import: &[String]) -> bool {
    // A glob would bring the reserved names in unseen.
    let reserved = [
        "crate::run::process::child",
        "crate::run::process::slots",
        "crate::run::process::*",
        "crate::run::executor",
        "std::process",
    ];
    (starts_with(module, "crate::engine") || starts_with(module, "crate::drivers"))
        && reserved.iter().any(|prefix| starts_with(import, prefix))
}

/// Describes each tool that the engine or the runner names outside its tests, even in a comment.
pub fn named_tools(files: &[SourceFile]) -> Vec<String> {
    let is_neutral = |file: &&SourceFile| {
        starts_with(&file.module, "crate::engine") || starts_with(&file.module, "crate::run")
    };
    let mut found = Vec::new();
    for file in files.iter().filter(is_neutral) {
        let before_tests = file.text.split("#[cfg(test)]\nmod tests {").next();
        let text = before_tests.unwrap_or_default().to_lowercase();
        let named = TOOL_NAMES.iter().filter(|name| text.contains(*name));
        found.extend(named.map(|name| format!("{} names {name}", file.name)));
    }
    found
}
