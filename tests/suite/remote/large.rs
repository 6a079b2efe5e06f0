//! An object of over 100 MB passes through each kind of remote cache.

use super::machine;
use crate::support::services::{Kind, Service};
use crate::support::*;

const LEAST_BYTES: u64 = 100_000_000;

/// The assembler repeats a random block that is longer than zstd looks back, so the source is small
/// and the object stays large when it is compressed.
fn source() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let block: String = (0..3_000_000).map(|_| random.alphanumeric()).collect();
    format!(r#"asm(".data\n.rept 46\n.ascii \"{block}\"\n.endr\n.text");"#)
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn through_each_kind_of_remote() {
    let source = source();
    let compile = |project: &Project| {
        let output = succeed(&mut project.command(nvcache(), "gcc -c large.c"));
        assert_eq!(text(&output.stderr), "");
    };
    let mut writer = machine(|project| project.write("large.c", &source));
    succeed(&mut writer.command("gcc", "-c large.c"));
    let expected = writer.read("large.o");
    compile(&writer);
    let sizes = writer
        .stored_files()
        .into_iter()
        .map(|it| it.metadata().unwrap().len());
    assert!(sizes.max() > Some(LEAST_BYTES));

    let mut passes = |name: &str, connect: &dyn Fn(&mut Project)| {
        connect(&mut writer);
        writer.set("NVCACHE_UPLOAD_WAIT", "10m");
        compile(&writer);
        assert_eq!(super::warnings_of(&writer, "--stop-server"), "", "{name}");
        let reader = machine(connect);
        reader.write("large.c", &source);
        compile(&reader);
        assert_eq!(reader.last_call()["direct"], true, "{name}");
        assert!(reader.read("large.o") == expected, "{name}");
    };
    let kinds = [
        Kind::S3,
        Kind::Google,
        Kind::Azure,
        Kind::Redis,
        Kind::Http,
        Kind::WebDav,
        Kind::Grpc,
    ];
    for kind in kinds {
        let service = Service::start(kind);
        passes(&format!("{kind:?}"), &|project| service.serve(project));
    }
    let directory = tempfile::tempdir().unwrap();
    passes("a directory", &|project| {
        project.set(
            "NVCACHE_REMOTE",
            format!("file://{}", directory.path().display()),
        );
    });
}
