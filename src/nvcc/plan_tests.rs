//! The planner, on dry runs recorded from every supported toolkit with `integration/record-dryruns`.

use proptest::prelude::*;

use super::*;
use crate::nvcc::dryrun::DryRun;

/// For each toolkit, its dry runs in the order of `SHAPES`.
fn recordings() -> Vec<Vec<String>> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dryruns")).unwrap();
    let split = |text: String| {
        text.split("== ")
            .skip(1)
            .map(|run| run.split_once('\n').unwrap().1.to_owned())
            .collect()
    };
    files
        .map(|file| split(std::fs::read_to_string(file.unwrap().path()).unwrap()))
        .collect()
}

fn plan(dry_run: &[u8]) -> Result<Plan, Bypass> {
    Plan::new(DryRun::parse(dry_run)?.lines, b"/tmp", true)
}

/// The number of stages of each tool, the outputs, and whether a link follows.
const SHAPES: [([usize; 7], &[&str], bool); 6] = [
    ([3, 1, 1, 2, 3, 1, 1], &["a.d", "a.o"], false),
    ([2, 0, 1, 1, 1, 1, 1], &["a.o"], false),
    ([1, 0, 0, 1, 0, 0, 0], &["a.ptx"], false),
    ([1, 0, 0, 1, 1, 1, 0], &["a.fatbin"], false),
    ([2, 0, 1, 1, 1, 1, 2], &[], true),
    ([2, 0, 1, 1, 1, 1, 1], &[], true),
];

#[test]
fn every_toolkit_gives_the_same_shapes() {
    let tools = [
        Tool::Preprocess,
        Tool::Depfile,
        Tool::Cudafe,
        Tool::Cicc,
        Tool::Ptxas,
        Tool::Fatbinary,
        Tool::Host,
    ];
    assert_eq!(recordings().len(), 8);
    for (dry_run, shape) in recordings()
        .iter()
        .flat_map(|toolkit| toolkit.iter().zip(SHAPES))
    {
        let plan = plan(dry_run.as_bytes()).unwrap();
        let counts = tools.map(|tool| {
            plan.stages
                .iter()
                .filter(|stage| stage.tool == tool)
                .count()
        });
        let outputs: Vec<_> = plan
            .files
            .iter()
            .filter(|file| file.is_output)
            .map(|file| file.path.to_str().unwrap())
            .collect();
        assert_eq!(
            (counts, &outputs[..], !plan.link.is_empty()),
            shape,
            "{dry_run}"
        );
    }
}

#[test]
fn the_host_compile_reads_what_no_argument_names() {
    for toolkit in recordings() {
        let plan = plan(toolkit[0].as_bytes()).unwrap();
        let reads = &plan.stages.last().unwrap().reads;
        let names: Vec<_> = reads
            .iter()
            .map(|&file| {
                plan.files[file]
                    .name
                    .strip_prefix(CANONICAL_PREFIX.as_bytes())
                    .unwrap()
                    .as_bstr()
            })
            .collect();
        assert_eq!(names, ["a.cudafe1.cpp", "a.cudafe1.stub.c", "a.fatbin.c"]);
        assert_eq!(
            plan.stages[plan.producer(reads[1]).unwrap()].target(),
            "compute_90"
        );
    }
}

#[test]
fn an_unknown_line_is_never_skipped() {
    for (line, reason) in [
        ("#$ newtool x", Reason::UnknownStage),
        ("#$ -- Something --", Reason::UnknownStage),
        ("#$ ptxas `x`", Reason::ShellSyntax),
    ] {
        let lines = DryRun::parse(format!("{}{line}\n", recordings()[0][0]).as_bytes());
        assert_eq!(
            lines
                .and_then(|dry_run| Plan::new(dry_run.lines, b"/tmp", false))
                .unwrap_err()
                .reason,
            reason
        );
    }
}

proptest! {
    #[test]
    fn a_mutated_dry_run_is_refused_or_is_a_graph(run in 0..6_usize, edits: Vec<(prop::sample::Index, u8, u8)>) {
        let mut text = recordings()[0][run].clone().into_bytes();
        for (at, length, byte) in edits.into_iter().take(3) {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + usize::from(length)), [byte]);
        }
        if let Ok(plan) = plan(&text) {
            for (index, stage) in plan.stages.iter().enumerate() {
                prop_assert!(stage.reads.iter().all(|&file| plan.producer(file).is_some_and(|producer| producer < index)));
            }
        }
    }
}
