//! These tests check the rules for imports by reading the source. They need no toolkit.

mod imports;
mod rules;
mod samples;

use std::path::Path;

use imports::{SourceFile, read_crate};
use rules::{burdens_the_shim, cycles, goes_around_the_runner, violations};

fn nvcache() -> Vec<SourceFile> {
    read_crate(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn imports_run_one_way() {
    let cycles = cycles(&nvcache());
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn the_shim_imports_only_wire_config_and_os() {
    let files = nvcache();
    assert!(files.iter().any(|file| file.name == "daemon/shim/mod.rs"));
    let violations = violations(&files, burdens_the_shim);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_the_runner_touches_the_store_slots_and_processes() {
    let violations = violations(&nvcache(), goes_around_the_runner);
    assert!(violations.is_empty(), "{violations:#?}");
}
