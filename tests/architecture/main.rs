//! These tests check the rules for imports by reading the source. They need no toolkit.

mod imports;
mod rules;
mod samples;

use std::collections::BTreeSet;
use std::path::Path;

use imports::{SourceFile, read_crate};
use rules::{
    LAYERS, burdens_the_shim, cycles, goes_around_the_runner, goes_upwards, named_tools, violations,
};

fn nvcache() -> Vec<SourceFile> {
    read_crate(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn every_module_is_in_a_layer_and_imports_only_lower_ones() {
    let files = nvcache();
    let folders: BTreeSet<&str> = files
        .iter()
        .filter_map(|file| Some(file.module.get(1)?.as_str()))
        .collect();
    assert_eq!(folders, BTreeSet::from(LAYERS));
    let violations = violations(&files, goes_upwards);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn the_design_lists_the_layers_in_their_order() {
    let rows = include_str!("../../docs/design.md").lines();
    let listed = rows.filter_map(|row| row.strip_prefix("| `")?.split_once("/` |"));
    let folders: Vec<_> = listed
        .map(|(folder, _)| folder)
        .take(LAYERS.len())
        .collect();
    assert_eq!(folders, LAYERS);
}

#[test]
fn the_engine_and_the_runner_name_no_tool() {
    let named = named_tools(&nvcache());
    assert!(named.is_empty(), "{named:#?}");
}

#[test]
fn imports_run_one_way() {
    let cycles = cycles(&nvcache());
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn the_shim_imports_nothing_of_the_engine_or_the_store() {
    let files = nvcache();
    assert!(files.iter().any(|file| file.name == "daemon/shim/mod.rs"));
    let violations = violations(&files, burdens_the_shim);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_the_runner_touches_slots_and_processes() {
    let violations = violations(&nvcache(), goes_around_the_runner);
    assert!(violations.is_empty(), "{violations:#?}");
}
