//! A machine that lists trusted keys takes nothing else from a remote cache or a bundle.

use std::path::Path;

use super::{
    ARGS, assert_a_fresh_machine_hits, assert_no_secret, build, build_c, c_machine, machine,
    warnings_of,
};
use crate::support::*;

struct Keys {
    private: String,
    public: String,
}

fn new_keys() -> Keys {
    let lines = Project::without_toolkit().cli("keygen");
    let value = |name: &str| {
        lines
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .into()
    };
    Keys {
        private: value("NVCACHE_SIGNING_KEY="),
        public: value("NVCACHE_TRUSTED_KEYS="),
    }
}

/// A machine with `directory` as its remote cache, and more variables.
fn connect(directory: &Path, variables: &[(&str, &str)]) -> impl FnOnce(&mut Project) {
    move |project| {
        project.set("NVCACHE_REMOTE", format!("file://{}", directory.display()));
        for (name, value) in variables {
            project.set(name, value);
        }
    }
}

fn upload(connect: impl FnOnce(&mut Project)) -> Project {
    let writer = machine(connect);
    assert_eq!(build(&writer, ARGS).1, "");
    writer.cli("--stop-server");
    writer
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn only_entries_of_trusted_signers_are_fetched() {
    let (ours, theirs) = (new_keys(), new_keys());
    let remote = tempfile::tempdir().unwrap();
    let remote = remote.path();
    let both = format!("{}, {}", new_keys().public, ours.public);
    let reading = [
        ("NVCACHE_TRUSTED_KEYS", &*both),
        ("NVCACHE_REMOTE_READONLY", "1"),
    ];
    let assert_takes_nothing = |variables: &[(&str, &str)]| {
        let reader = machine(connect(remote, variables));
        build(&reader, ARGS);
        assert!(reader.reused().is_empty() && reader.last_call()["outcome"] == "miss");
        assert!(reader.stats()["remote"]["untrusted"].as_u64() > Some(0));
    };
    upload(connect(remote, &[]));
    assert_takes_nothing(&reading);
    let forger = upload(connect(remote, &[("NVCACHE_SIGNING_KEY", &theirs.private)]));
    assert_eq!(
        forger.last_call()["outcome"],
        "miss",
        "a signer takes nothing unsigned"
    );
    assert_takes_nothing(&reading);

    let signer = upload(connect(remote, &[("NVCACHE_SIGNING_KEY", &ours.private)]));
    assert_no_secret(&signer, &ours.private["private-".len()..]);
    assert_a_fresh_machine_hits(connect(remote, &reading));
    assert_a_fresh_machine_hits(connect(remote, &[]));

    let mut keyless = machine(connect(remote, &[("NVCACHE_RECACHE", "1")]));
    build(&keyless, ARGS);
    keyless.cli("--stop-server");
    assert_a_fresh_machine_hits(connect(remote, &reading));
    // A signer does not build on what its cache held before it had the key.
    keyless.unset("NVCACHE_REMOTE");
    keyless.unset("NVCACHE_RECACHE");
    build(
        keyless.set("NVCACHE_SIGNING_KEY", &ours.private),
        &format!("-DUNUSED {ARGS}"),
    );
    assert!(keyless.reused().is_empty());

    // A mistake in the keys must not turn the check off.
    assert_takes_nothing(&[("NVCACHE_SIGNING_KEY", &ours.private[1..])]);
    assert_takes_nothing(&[("NVCACHE_PUBLIC_KEY", &ours.public), reading[1]]);
    assert_takes_nothing(&[("NVCACHE_TRUSTED_KEYS", &ours.public[1..]), reading[1]]);
    assert_takes_nothing(&[("NVCACHE_TRUSTED_KEY", &ours.public), reading[1]]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn only_entries_of_trusted_signers_are_imported() {
    let keys = new_keys();
    let mut writer = machine(|_| {});
    let unsigned_call = format!("-DGAIN=4 {ARGS}");
    build(&writer, &unsigned_call);
    build(writer.set("NVCACHE_SIGNING_KEY", &keys.private), ARGS);
    writer.cli("export ../bundle");

    let mut reader = machine(|_| {});
    reader.set("NVCACHE_TRUSTED_KEYS", &keys.public);
    let warning = warnings_of(
        &reader,
        &format!("import {}", writer.path("../bundle").display()),
    );
    assert!(warning.contains("without a trusted signature"), "{warning}");
    build(&reader, ARGS);
    reader.assert_direct_hit();
    build(&reader, &unsigned_call);
    assert!(reader.ran().contains(&"cicc".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn unsigned_entries_never_push_out_a_signed_one() {
    let (keys, remote) = (new_keys(), tempfile::tempdir().unwrap());
    let trusting = [("NVCACHE_TRUSTED_KEYS", &*keys.public)];
    let edit_often = |project: Project| {
        for value in 2..12 {
            project.write("a.h", format!("#define VALUE {value}\n"));
            build_c(&project);
        }
    };
    edit_often(c_machine(connect(remote.path(), &trusting)));
    assert!(
        files_under(remote.path()).is_empty(),
        "it sends nothing that it would refuse"
    );

    build_c(&c_machine(connect(
        remote.path(),
        &[("NVCACHE_SIGNING_KEY", &keys.private)],
    )));
    edit_often(c_machine(connect(remote.path(), &[])));
    let reader = c_machine(connect(remote.path(), &trusting));
    build_c(&reader);
    reader.assert_direct_hit();
}
