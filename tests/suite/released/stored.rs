//! A cache directory and a bundle that release 0.1.0 wrote open whole.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;

use nvcache::{Artifacts, Cache, Compilation};
use serde_json::Value;

use super::fixture::{fixture, project_with_released_cache};
use crate::support::*;

/// The numbers that release 0.1.0 gave for the fixtures.
const FILES: usize = 31;
const ENTRIES: usize = 11;

/// The contents of the records and blobs, by their paths in the cache.
fn contents(project: &Project) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut contents = BTreeMap::new();
    for file in project.stored_files() {
        let name = file.strip_prefix(&project.cache).unwrap();
        contents.insert(name.to_owned(), fs::read(&file).unwrap());
    }
    contents
}

#[track_caller]
fn assert_whole(project: &Project) {
    // An incomplete entry would add a second line.
    let expected = format!("Checked {FILES} files: 0 damaged and removed.\n");
    assert_eq!(project.cli("verify"), expected);
    let is_unchanged = contents(project) == contents(&project_with_released_cache());
    assert!(is_unchanged, "the stored files are not those of 0.1.0");
}

/// Makes a project with an empty cache, and imports every entry of the bundle.
#[track_caller]
fn import(bundle: PathBuf) -> Project {
    let project = Project::without_toolkit();
    fs::copy(bundle, project.path("bundle")).unwrap();
    let report = project.cli("import bundle");
    assert_eq!(report, format!("Imported {ENTRIES} entries.\n"));
    project
}

/// The compilation behind the fixture's library entry has a gain of 3.
fn amplify(gain: u32) -> Compilation {
    Compilation::new("amplify", "nvrtc", "12.8")
        .source("__global__ void amplify(float* v) { *v *= GAIN; }")
        .header("gain.h", format!("#define GAIN {gain}"))
        .options(["-O3"])
        .target("sm_80")
}

#[test]
fn every_file_of_the_cache_is_sound() {
    assert_whole(&project_with_released_cache());
}

#[test]
fn the_bundle_gives_the_whole_cache() {
    assert_whole(&import(fixture("bundle")));
}

#[test]
fn an_export_of_the_cache_imports_whole() {
    let project = project_with_released_cache();
    // The second form finds the entries through the journal.
    for export in ["export bundle", "export --last-build bundle"] {
        project.cli(export);
        assert_whole(&import(project.path("bundle")));
    }
}

/// Checks that `current` has every field of `released`, with the same value. It may have more.
#[track_caller]
fn assert_includes(current: &Value, released: &Value, path: &str) {
    match released {
        Value::Object(fields) => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                let field = current.get(name);
                assert_includes(field.expect(&path), value, &path);
            }
        }
        Value::Array(items) => {
            assert_eq!(
                current.as_array().map(Vec::len),
                Some(items.len()),
                "{path}"
            );
            for (index, item) in items.iter().enumerate() {
                assert_includes(&current[index], item, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(current, released, "{path}"),
    }
}

#[test]
fn the_statistics_have_every_field_and_value_that_the_release_printed() {
    let project = project_with_released_cache();
    let printed = fs::read(fixture("statistics.json")).unwrap();
    let mut released: Value = serde_json::from_slice(&printed).unwrap();
    released["version"] = env!("CARGO_PKG_VERSION").into();
    released["cache_location"] = format!("Local disk: {:?}", project.cache).into();
    assert_includes(&project.stats(), &released, "statistics");
}

#[test]
fn the_journal_explains_each_call() {
    let project = project_with_released_cache();
    for (output, expected) in [
        ("a.o", "/tmp/fixture/work/a.o: hit"),
        ("_Z7amplifyPf", "ptxas sm_80"),
        ("amplify", "amplify: miss"),
        ("restless", "the source changed"),
    ] {
        let explanation = project.cli(&format!("explain {output}"));
        assert!(explanation.contains(expected), "{explanation}");
    }
    project.cli("trace trace.json");
    let trace = text(&project.read("trace.json"));
    for stage in ["cudafe++", "cicc compute_80", "ptxas sm_80", "host compile"] {
        assert!(trace.contains(stage), "{stage} is not in {trace}");
    }
}

#[test]
fn the_library_entry_is_a_hit() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let stored = Artifacts::new()
        .with("cubin", every_byte)
        .with("log", "")
        .with("name", "_Z7amplifyPf");
    for project in [project_with_released_cache(), import(fixture("bundle"))] {
        let found = Cache::open_in(&project.cache).get_or_compile(&amplify(3), || Err("a miss"));
        assert_eq!(found, Ok(stored.clone()));
    }
}

#[test]
fn the_history_explains_a_later_miss() {
    let project = project_with_released_cache();
    let compile = || Ok::<_, Infallible>(Artifacts::new().with("cubin", "code"));
    let Ok(_) = Cache::open_in(&project.cache).get_or_compile(&amplify(4), compile);
    let explanation = project.cli("explain amplify");
    assert!(explanation.contains("file gain.h changed"), "{explanation}");
}
