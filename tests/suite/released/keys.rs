//! Fixed inputs give the keys that every release gave them.
//!
//! The keys of a call and of its stages hold the digests of the toolkit's programs, so no list can
//! fix them. `shared_cache.rs` compares those with the release's own.

use std::convert::Infallible;

use nvcache::{Artifacts, Cache, Compilation};

use crate::support::*;

/// The key is the name of the record's file.
fn key_of(compilation: &Compilation) -> String {
    let project = Project::without_toolkit();
    let compile = || Ok::<_, Infallible>(Artifacts::new().with("cubin", "code"));
    let Ok(_) = Cache::open_in(&project.cache).get_or_compile(compilation, compile);
    let records = files_under(&project.cache.join("v1/records"));
    assert_eq!(records.len(), 1);
    records[0].file_name().unwrap().to_str().unwrap().into()
}

#[test]
fn each_part_of_a_compilation_enters_the_key_as_it_did() {
    let bare = || Compilation::new("kernel", "nvrtc", "12.8");
    let cases = [
        (
            bare(),
            "436067b01fc78b8f028a396c191a839efcbacff052ea7967f53a9350e43aa57c",
        ),
        (
            bare().source("text"),
            "0b2bbecc196a4b79bed7174056880b6092716393be1a6bfae5a7908ef61535e9",
        ),
        (
            bare().header("gain.h", "#define GAIN 3"),
            "ba6548c9d4f0a39de7127b5dd67fc341ecfcda48b41b2fa83aa87b5f576e77ad",
        ),
        (
            bare().options(["-O3", "-DX=1"]),
            "d53d0da035f58bb3706e175c711e0b4d7443d2aa6d0a4f39f48303132c859747",
        ),
        (
            bare().options([b"-DX=\xff"]),
            "5ac338b8fb9b13c191cc482400ed3cee84966c004fcddb996d34ed136f42ce0d",
        ),
        (
            bare().target("sm_80"),
            "1fcfde1f20a554d06147d56fc0421caee62d771f6bd1838e1f9c917d32e07d63",
        ),
        (
            bare().driver("570.86"),
            "9926ce5387799b550beb23d0c6ad2bbd6c8d41e3092ca89d9cdf28b4d805f216",
        ),
        (
            bare().part("name expressions", "amplify<float>"),
            "38b166f52c8fbdc2718854489fb51892443f248beb892833261e410b1e22f1f8",
        ),
        (
            bare().target("sm_80").source("text").options(["-O3"]),
            "849aa73b400992e6b7dec7528c2be99974f65bbb03ee866d0efeb68753136ac0",
        ),
    ];
    for (compilation, key) in cases {
        assert_eq!(key_of(&compilation), key, "{compilation:?}");
    }
}
