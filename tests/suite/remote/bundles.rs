//! A bundle carries all that a job has used to the next job.

use std::fs::File;

use super::{machine, warnings_of};
use crate::support::*;

fn step(project: &Project, gain: u32) {
    let mut run = project.command(nvcache(), "run --");
    run.arg(nvcache()).arg(nvcc()).arg(format!("-DGAIN={gain}"));
    succeed(run.args(OBJECT.split(' ')));
}

/// A new machine that has imported what `export` prints, through a pipe.
fn next_job(previous: &Project, selection: &str) -> Project {
    let mut export = previous.command(nvcache(), format!("export {selection} -"));
    let mut export = export.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let next = machine(|_| {});
    succeed(
        next.command(nvcache(), "import -")
            .stdin(export.stdout.take().unwrap()),
    );
    assert!(export.wait().unwrap().success());
    next
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn since_import_keeps_every_step_and_drops_what_was_not_used() {
    let first = machine(|_| {});
    for gain in [1, 2, 3] {
        step(&first, gain);
    }
    let second = next_job(&first, "--last-build");
    for gain in [1, 2, 4] {
        step(&second, gain);
        assert_eq!(second.last_call()["direct"], gain != 4);
    }
    second.build(&format!("-DGAIN=4 {OBJECT}"));
    let warning = warnings_of(&second, "export --last-build ../last");
    assert!(
        warning.contains("leaves out") && warning.contains("--since-import"),
        "{warning}"
    );

    let third = next_job(&second, "--since-import");
    for gain in [1, 2, 3, 4] {
        step(&third, gain);
        assert_eq!(third.last_call()["direct"], gain != 3);
    }
    third.build(&format!("-DGAIN=1 -DUNUSED {OBJECT}"));
    assert!(
        third.ran().is_empty(),
        "the stages behind a direct hit are kept"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn import_says_what_did_not_fit_and_refuses_an_endless_stream() {
    let first = machine(|_| {});
    step(&first, 1);
    assert_eq!(warnings_of(&first, "export --last-build ../bundle"), "");
    let import = format!("import {}", first.path("../bundle").display());
    let mut small = machine(|_| {});
    let warning = warnings_of(small.set("NVCACHE_MAX_SIZE", "20k"), &import);
    assert!(warning.contains("did not fit into max_size"), "{warning}");
    assert_eq!(
        warnings_of(small.set("NVCACHE_MAX_SIZE", "1G"), &import),
        ""
    );

    let mut endless = small.command(nvcache(), "import -");
    let output = endless
        .stdin(File::open("/dev/zero").unwrap())
        .output()
        .unwrap();
    assert!(!output.status.success() && text(&output.stderr).contains("not an nvcache bundle"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn since_import_keeps_the_entries_of_an_output_that_keeps_missing() {
    let first = next_job(&machine(|_| {}), "");
    let compile = |project: &Project, value: u32| {
        project.write("a.c", "int value = VALUE;");
        succeed(&mut project.command(nvcache(), format!("gcc -DVALUE={value} -c a.c")));
    };
    (0..5).for_each(|value| compile(&first, value));
    let second = next_job(&first, "--since-import");
    (0..5).for_each(|value| compile(&second, value));
    assert_eq!(second.stats()["calls"]["direct"], 5);
}
