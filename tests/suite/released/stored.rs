//! The cache directories, bundles and remote caches that the releases wrote open whole.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;

use nvcache::{Artifacts, Cache, Compilation};
use serde_json::Value;

use super::fixture::{RELEASE_0_2, RELEASES, Release};
use crate::support::*;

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
fn assert_whole(project: &Project, release: &Release) {
    // An incomplete entry would add a second line.
    let expected = format!("Checked {} files: 0 damaged and removed.\n", release.files);
    assert_eq!(project.cli("verify"), expected);
    let is_unchanged = contents(project) == contents(&release.project_with("cache"));
    assert!(
        is_unchanged,
        "the files are not those of {}",
        release.version
    );
}

/// Makes a project with an empty cache, and imports every entry of the release from the bundle.
#[track_caller]
fn import(bundle: PathBuf, release: &Release) -> Project {
    let project = Project::without_toolkit();
    fs::copy(bundle, project.path("bundle")).unwrap();
    let report = project.cli("import bundle");
    assert_eq!(report, format!("Imported {} entries.\n", release.entries));
    project
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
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
    for release in &RELEASES {
        assert_whole(&release.project_with("cache"), release);
    }
}

#[test]
fn the_bundle_gives_the_whole_cache() {
    for release in &RELEASES {
        assert_whole(&import(release.fixture("bundle"), release), release);
    }
}

#[test]
fn an_export_of_the_cache_imports_whole() {
    for release in &RELEASES {
        let project = release.project_with("cache");
        // The second form finds the entries through the journal.
        for export in ["export bundle", "export --last-build bundle"] {
            project.cli(export);
            assert_whole(&import(project.path("bundle"), release), release);
        }
    }
}

/// A remote directory has the layout of a cache. `store/remote` has a test that fetches from it.
#[test]
fn every_file_of_the_remote_directory_is_sound() {
    let verified = RELEASE_0_2.project_with("remote").cli("verify");
    assert_eq!(verified, "Checked 31 files: 0 damaged and removed.\n");
}

#[test]
fn the_signed_entries_are_trusted_under_their_key_only() {
    let signer = fs::read_to_string(RELEASE_0_2.fixture("public-key")).unwrap();
    let stranger = format!("public-{}", "1".repeat(64));
    for (keys, signed_entries) in [(&signer[..], 8), (&stranger, 0), (",", 0), ("", 0)] {
        let mut project = Project::without_toolkit();
        fs::copy(RELEASE_0_2.fixture("bundle"), project.path("bundle")).unwrap();
        let report = project
            .set("NVCACHE_TRUSTED_KEYS", keys)
            .cli("import bundle");
        assert_eq!(report, format!("Imported {signed_entries} entries.\n"));
        let found = Cache::open_in(&project.cache).get_or_compile(&amplify(3), || Err(()));
        assert_eq!(found.is_ok(), signed_entries > 0, "{keys:?}");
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
    for release in &RELEASES {
        let project = release.project_with("cache");
        let mut released = read_json(release.fixture("statistics.json"));
        released["version"] = env!("CARGO_PKG_VERSION").into();
        released["cache_location"] = format!("Local disk: {:?}", project.cache).into();
        assert_includes(&project.stats(), &released, release.version);
    }
}

#[test]
fn the_explanation_has_every_field_and_value_that_the_release_printed() {
    let printed = RELEASE_0_2
        .project_with("cache")
        .cli("explain --format json");
    let released = read_json(RELEASE_0_2.fixture("explanation.json"));
    assert_includes(&serde_json::from_str(&printed).unwrap(), &released, "0.2.0");
}

#[test]
fn the_journal_explains_each_call() {
    for release in &RELEASES {
        let project = release.project_with("cache");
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
}

#[test]
fn the_library_entry_is_a_hit() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let stored = Artifacts::new()
        .with("cubin", every_byte)
        .with("log", "")
        .with("name", "_Z7amplifyPf");
    for release in &RELEASES {
        let imported = import(release.fixture("bundle"), release);
        for project in [release.project_with("cache"), imported] {
            let cache = Cache::open_in(&project.cache);
            let found = cache.get_or_compile(&amplify(3), || Err(release.version));
            assert_eq!(found, Ok(stored.clone()));
        }
    }
}

#[test]
fn the_history_explains_a_later_miss() {
    for release in &RELEASES {
        let project = release.project_with("cache");
        let compile = || Ok::<_, Infallible>(Artifacts::new().with("cubin", "code"));
        let Ok(_) = Cache::open_in(&project.cache).get_or_compile(&amplify(4), compile);
        let explanation = project.cli("explain amplify");
        assert!(explanation.contains("file gain.h changed"), "{explanation}");
    }
}
