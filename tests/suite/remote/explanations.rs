//! On a fresh machine, `explain` compares a miss with what another machine has stored.

use std::fs;

use bstr::ByteSlice;

use super::{ARGS, build, build_c, c_machine, in_directory, machine};
use crate::support::services::{Kind, SECRET, Service};
use crate::support::*;

fn first_line_of_explanation(project: &Project) -> String {
    project.cli("explain").lines().next().unwrap().into()
}

/// Each machine uploads its own miss before it asks, as a job in CI does.
#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn the_first_line_names_the_flag_the_variable_the_header_or_the_compiler() {
    let remote = tempfile::tempdir().unwrap();
    let connect = in_directory(remote.path());
    let first = machine(connect);
    let prepare = |project: &Project, header: &str| {
        project.write("gain.h", header);
        project.write("a.cu", format!("#include \"gain.h\"\n{KERNEL}"));
    };
    prepare(&first, "#define GAIN 3\n");
    build(&first, ARGS);
    first.cli("--stop-server");
    first.cli("export --last-build ../bundle");

    type Change = fn(&mut Project);
    let other_compiler: Change = |project| {
        let script = project.script(
            "gcc",
            &format!("exec {} -fno-ident \"$@\"", which("gcc").display()),
        );
        project.put_first_on_path(std::path::Path::new(&script).parent().unwrap());
    };
    let cases: [(&str, Change, &str); 4] = [
        ("-use_fast_math", |_| {}, "flag -use_fast_math was added"),
        (
            "",
            |it| _ = it.set("NVCC_APPEND_FLAGS", "-ftz=true"),
            "variable NVCC_APPEND_FLAGS is now set",
        ),
        (
            "",
            |it| it.write("gain.h", "#define GAIN 5\n"),
            "gain.h changed",
        ),
        ("", other_compiler, "bin/gcc"),
    ];
    for (flag, change, cause) in cases {
        let (connected, mut alone) = (machine(connect), machine(|_| {}));
        alone.cli(&format!("import {}", first.path("../bundle").display()));
        alone.unset("NVCACHE_LOG");
        for mut fresh in [connected, alone] {
            prepare(&fresh, "#define GAIN 3\n");
            change(&mut fresh);
            build(&fresh, &format!("{ARGS} {flag}"));
            fresh.cli("--stop-server");
            let line = first_line_of_explanation(&fresh);
            assert!(line.contains(cause), "{cause}: {}", fresh.cli("explain"));
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_bundle_keeps_the_inputs_of_what_its_job_only_hit() {
    let first = c_machine(|_| {});
    build_c(&first);
    first.cli("export ../bundle");
    let import = format!("import {}", first.path("../bundle").display());

    let second = c_machine(|_| {});
    second.cli(&import);
    build_c(&second);
    second.assert_direct_hit();
    second.cli(&format!(
        "export --since-import {}",
        first.path("../bundle").display()
    ));

    let third = c_machine(|project| project.write("a.h", "#define VALUE 2\n"));
    third.cli(&import);
    third.build("-c a.c");
    assert!(first_line_of_explanation(&third).contains("a.h changed"));
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn no_value_is_stored_in_clear_and_only_explain_reads_the_inputs() {
    let service = Service::start(Kind::Http);
    let compile = |value: &str| {
        let mut project = c_machine(|project| service.serve(project));
        project
            .set("NVCACHE_EXTRA_ENV", "TOKEN")
            .set("TOKEN", value);
        project.set("SOURCE_DATE_EPOCH", "1234567890");
        // A call with a message depends on all of its macros.
        project.write("a.h", "#warning unusual\n#define VALUE 1\n");
        project.build(&format!("-c a.c -DKEY={value}"));
        project.cli("--stop-server");
        project
    };
    compile(SECRET);
    for file in files_under(&service.data()) {
        let content = zstd::decode_all(&fs::read(&file).unwrap()[44..]).unwrap();
        assert!(!content.contains_str(SECRET) && !content.contains_str("1234567890"));
    }

    let fresh = compile("another");
    let downloads = || {
        let requests = service.requests();
        requests
            .lines()
            .filter(|line| line.contains("\"GET /bucket/v1/blobs"))
            .count()
    };
    assert_eq!(downloads(), 0);
    let explanation = fresh.cli("explain");
    assert!(
        explanation.contains("variable TOKEN changed")
            && explanation.contains("flag -DKEY=... changed to -DKEY=another"),
        "{explanation}"
    );
    assert_eq!(downloads(), 1);
}
