//! The rules, applied to small crates that are known to break them or to keep them.

use std::fs;

use crate::imports::{SourceFile, read_crate};
use crate::rules::{
    burdens_the_shim, cycles, goes_around_the_runner, goes_upwards, named_tools, violations,
};

fn sample(files: &[(&str, &str)]) -> Vec<SourceFile> {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = src.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    read_crate(src.path())
}

/// Returns the cycles of a crate in which `a` imports `b`, `b` imports `c`, and `c` is given.
fn cycles_with(c: &str) -> Vec<String> {
    cycles(&sample(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use super::c::C;"),
        ("c.rs", c),
    ]))
}

#[test]
fn a_cycle_is_found_however_the_import_is_written() {
    for c in [
        "use crate::a::A;",
        "pub use crate::{a::{A as Other}};",
        "fn f() { super::a::A(); }",
        "fn f(_: Vec<crate::a::A>) {}",
        "fn f() { println!(\"{}\", [crate::a::A]); }",
        "mod inner { use super::super::a::A; }",
    ] {
        let expected = "in crate: a.rs imports crate::b::B, b.rs imports crate::c::C, \
                        c.rs imports crate::a::A";
        assert_eq!(cycles_with(c), [expected], "{c}");
    }
}

#[test]
fn tests_comments_and_other_crates_make_no_cycle() {
    for c in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "impl C { #[cfg(test)] fn f() { crate::a::f() } }",
        "/// See [`crate::a`].\nconst C: &str = \"crate::a::A\";",
        "use other::a; fn f() { a::f() }",
    ] {
        assert_eq!(cycles_with(c), [""; 0], "{c}");
    }
}

#[test]
fn a_cycle_is_found_between_a_folders_mod_file_and_its_sub_folder() {
    let cycles_with_parent = |parent| {
        cycles(&sample(&[
            ("lib.rs", "mod a;"),
            ("a/mod.rs", parent),
            ("a/b/mod.rs", "mod c;"),
            ("a/b/c.rs", "use crate::a::Shared;"),
        ]))
    };
    assert_eq!(cycles_with_parent("mod b;"), [""; 0]);
    let expected = "in crate::a: a/b/c.rs imports crate::a::Shared, \
                    a/mod.rs imports crate::a::b::B";
    assert_eq!(cycles_with_parent("mod b; pub use b::B;"), [expected]);
    assert_eq!(cycles_with_parent("mod b; fn f(_: b::B) {}"), [expected]);
}

#[test]
fn forbidden_imports_and_names_are_found() {
    let files = sample(&[
        ("lib.rs", "mod daemon; mod drivers; mod engine; mod run;"),
        ("daemon/mod.rs", "mod shim;"),
        (
            "daemon/shim.rs",
            "use crate::base::os; fn f() { crate::report::now(); }",
        ),
        ("drivers.rs", "// This runs cicc.\nuse std::{fs, process};"),
        (
            "engine.rs",
            "// This runs cicc.\nuse crate::{drivers::X, run::process::slots};",
        ),
        (
            "run.rs",
            "use std::process;\n#[cfg(test)]\nmod tests { struct Nvcc; }",
        ),
    ]);
    let found = |rule| Vec::from_iter(violations(&files, rule));
    assert_eq!(
        found(burdens_the_shim),
        ["daemon/shim.rs imports crate::report::now"]
    );
    assert_eq!(found(goes_upwards), ["engine.rs imports crate::drivers::X"]);
    assert_eq!(
        found(goes_around_the_runner),
        [
            "drivers.rs imports std::process",
            "engine.rs imports crate::run::process::slots"
        ]
    );
    assert_eq!(named_tools(&files), ["engine.rs names cicc"]);
}
