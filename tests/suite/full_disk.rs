//! The toolkit's programs report success on a full disk, and leave files that are cut short.

use std::path::Path;

use crate::released::fixture::released_program;
use crate::support::oracle::{Observation, assert_same};
use crate::support::*;

const PAGE_BYTES: u64 = 4096;
const ARGS: &str = "-arch=sm_80 -ptx a.cu";

/// Its PTX is large, and cicc's own temporary files are small.
fn project() -> Project {
    let numbers: Vec<String> = (0..100_000)
        .map(|number| (number * 7919 % 100_003).to_string())
        .collect();
    let table = format!("__device__ int table[] = {{{}}};\n", numbers.join(","));
    let mut project = Project::new(&format!("{table}{KERNEL}"));
    project.set("NVCACHE_NO_DAEMON", "1");
    project
}

/// The pages that cicc's input and outputs take together.
fn pages_for_cicc(project: &Project) -> u64 {
    project.write("../kept/empty", "");
    project.plain(format!("{OBJECT} --keep --keep-dir ../kept"));
    let pages = |ending: &str| {
        let file = project.path(format!("../kept/a.{ending}"));
        file.metadata().unwrap().len().div_ceil(PAGE_BYTES)
    };
    [
        "cpp1.ii",
        "ptx",
        "cudafe1.gpu",
        "cudafe1.c",
        "cudafe1.stub.c",
        "module_id",
    ]
    .map(pages)
    .iter()
    .sum()
}

fn compile_with_room_for(project: &Project, program: &Path, pages: u64, args: &str) -> Observation {
    let size = pages * PAGE_BYTES;
    let script = format!("mount -t tmpfs -o size={size} none $TMPDIR && exec \"$@\" {args}");
    let mut command = project.command("unshare", "-rm sh -c");
    command.arg(script).arg("sh").arg(program).arg(nvcc());
    project.observe(command.env("NVCACHE_JOBS", "0"))
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_full_scratch_disk_poisons_nothing() {
    let project = project();
    let enough = pages_for_cicc(&project);
    let expected = project.plain(ARGS);
    for pages in [enough - 1, enough - 20, enough - 60] {
        project.cli("clear");
        let mut cramped = compile_with_room_for(&project, &nvcache(), pages, ARGS);
        // A call that falls back gives whatever plain nvcc makes of the full disk.
        if project.last_call()["outcome"] != "bypassed" {
            cramped.insert("stderr".into(), "".into());
            assert_same(&expected, &cramped, "on the full disk");
        }
        let later = project.observe(&mut project.launcher(ARGS));
        assert_same(&expected, &later, "with room again");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.1.0: run integration/test"]
fn an_entry_that_the_release_poisoned_is_a_miss() {
    let mut project = project();
    let enough = pages_for_cicc(&project);
    let expected = project.plain(OBJECT);
    project.program = released_program();
    let poisons = |pages: u64| {
        project.cli("clear");
        compile_with_room_for(&project, &project.program, pages, OBJECT);
        project.observe(&mut project.launcher(OBJECT)) != expected
    };
    assert!(
        (1..4).any(|lacking| poisons(enough - lacking)),
        "the release stored nothing wrong"
    );

    project.program = nvcache();
    assert_same(
        &expected,
        &project.observe(&mut project.launcher(OBJECT)),
        OBJECT,
    );
    assert!(project.reused().contains(&"cudafe++".into()));
}
