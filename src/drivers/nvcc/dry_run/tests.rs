//! These tests run the planner on dry runs that `integration/record-dryruns` recorded from every
//! supported toolkit.

use bstr::ByteSlice;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::base::bypass::Reason;
use crate::drivers::gcc::tools::{HOST_COMPILE, PREPROCESS};
use crate::drivers::nvcc::testing::plan_of;
use crate::drivers::nvcc::tools::{CICC, CUDAFE, DEPFILE_WRITER, FATBINARY};
use crate::drivers::ptxas::stage::PTXAS;
use crate::plan::{CANONICAL_PREFIX, Tool};

const TOOLKITS: [&str; 8] = [
    "12.0", "12.4", "12.6", "12.8", "12.9", "13.0", "13.2", "13.5",
];

/// The tools that a [`Shape`] counts, in its order.
const TOOLS: [Tool; 7] = [
    PREPROCESS,
    DEPFILE_WRITER,
    CUDAFE,
    CICC,
    PTXAS,
    FATBINARY,
    HOST_COMPILE,
];

#[derive(PartialEq, Debug)]
struct Shape<'a> {
    stages_per_tool: [usize; TOOLS.len()],
    outputs: &'a [&'a str],
    links: bool,
}

/// The expected shape of each recorded call, in the order of the recordings.
const SHAPES: [Shape; 6] = [
    // Several architectures, with -MD -c.
    Shape {
        stages_per_tool: [3, 1, 1, 2, 3, 1, 1],
        outputs: &["a.d", "a.o"],
        links: false,
    },
    // -dc with LTO.
    Shape {
        stages_per_tool: [2, 0, 1, 1, 1, 1, 1],
        outputs: &["a.o"],
        links: false,
    },
    // -ptx.
    Shape {
        stages_per_tool: [1, 0, 0, 1, 0, 0, 0],
        outputs: &["a.ptx"],
        links: false,
    },
    // -fatbin.
    Shape {
        stages_per_tool: [1, 0, 0, 1, 1, 1, 0],
        outputs: &["a.fatbin"],
        links: false,
    },
    // A program from a CUDA source and a C++ source.
    Shape {
        stages_per_tool: [2, 0, 1, 1, 1, 1, 2],
        outputs: &[],
        links: true,
    },
    // --lib.
    Shape {
        stages_per_tool: [2, 0, 1, 1, 1, 1, 1],
        outputs: &[],
        links: true,
    },
];

/// Returns a toolkit's dry runs, and panics unless there is one for each shape.
fn recordings(toolkit: &str) -> [String; SHAPES.len()] {
    let path = format!("{}/tests/dryruns/{toolkit}.txt", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).expect(&path);
    let mut dry_runs = Vec::new();
    for recording in text.split("== ").skip(1) {
        let (_call, dry_run) = recording.split_once('\n').unwrap();
        dry_runs.push(dry_run.to_owned());
    }
    assert_eq!(dry_runs.len(), SHAPES.len(), "the dry runs in {path}");
    dry_runs.try_into().unwrap()
}

#[test]
fn every_recorded_toolkit_is_tested() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dryruns");
    assert_eq!(
        std::fs::read_dir(directory).unwrap().count(),
        TOOLKITS.len()
    );
}

#[test]
fn every_toolkit_gives_the_same_shapes() {
    for toolkit in TOOLKITS {
        let dry_runs = recordings(toolkit);
        for (call, expected) in SHAPES.iter().enumerate() {
            let plan = plan_of(dry_runs[call].as_bytes(), true).unwrap();
            let count = |tool| plan.stages_of(tool).count();
            let outputs = plan.files.iter().filter(|file| file.is_output);
            let outputs: Vec<_> = outputs.map(|file| file.path.to_str().unwrap()).collect();
            let shape = Shape {
                stages_per_tool: TOOLS.map(count),
                outputs: &outputs,
                links: plan.link.is_some(),
            };
            assert_eq!(&shape, expected, "call {call} of CUDA {toolkit}");
        }
    }
}

#[test]
fn the_host_compile_reads_what_no_argument_names() {
    for toolkit in TOOLKITS {
        let plan = plan_of(recordings(toolkit)[0].as_bytes(), false).unwrap();
        let reads = &plan.stages.last().unwrap().reads;
        let names: Vec<_> = reads
            .iter()
            .map(|&file| plan.files[file].name.to_string())
            .collect();
        let expected = ["a.cudafe1.cpp", "a.cudafe1.stub.c", "a.fatbin.c"];
        assert_eq!(
            names,
            expected.map(|name| format!("{CANONICAL_PREFIX}{name}"))
        );

        let stub_producer = plan.producer(reads[1]).unwrap();
        assert_eq!(plan.stages[stub_producer].target, "compute_90");
    }
}

#[test]
fn an_unknown_line_is_never_skipped() {
    let [known_lines, ..] = recordings("12.8");
    for (line, reason) in [
        ("#$ newtool x", Reason::UnknownStage),
        ("#$ -- Something --", Reason::UnknownStage),
        ("#$ LATE=variable", Reason::UnknownStage),
        ("#$ ptxas `x`", Reason::ShellSyntax),
    ] {
        let dry_run = format!("{known_lines}{line}\n");
        let bypass = plan_of(dry_run.as_bytes(), false).err().unwrap();
        assert_eq!(bypass.reason, reason, "{line}");
    }
}

proptest! {
    #[test]
    fn a_mutated_dry_run_is_refused_or_is_a_graph(
        toolkit in prop::sample::select(&TOOLKITS[..]),
        call in 0..SHAPES.len(),
        edits in prop::collection::vec(any::<(Index, u8, u8)>(), 0..=3),
    ) {
        let mut text = recordings(toolkit)[call].clone().into_bytes();
        for (place, length, replacement) in edits {
            let start = place.index(text.len());
            let end = text.len().min(start + usize::from(length));
            text.splice(start..end, [replacement]);
        }
        if let Ok(plan) = plan_of(&text, true) {
            for (index, stage) in plan.stages.iter().enumerate() {
                for &file in &stage.reads {
                    prop_assert!(plan.producer(file).is_some_and(|producer| producer < index));
                }
            }
        }
    }
}
