//! Random edits, flags, evictions, damage, concurrent calls and killed servers, each result compared with nvcc's.
//!
//! `TEST_CALLS` sets the length, `TEST_SEED` the sequence, and `TEST_WORKERS` how many sequences run at once.

use std::fs;

use bstr::ByteSlice;
use fastrand::Rng;
use nix::sys::signal::Signal;

use crate::support::oracle::{self, Observation};
use crate::support::*;

const CALLS_AT_ONCE: usize = 2;

/// Each place in the sources, and what can stand there.
const PLACES: &[(&str, &[&str])] = &[
    ("a.cu", &["", "// A comment.\n", "\n\n\n\n\n\n\n\n\n\n\n\n"]),
    (
        "a.cu",
        &[
            "#include <gain.h>\n#if __has_include(\"bias.h\")\n#include \"bias.h\"\n#else\n#define BIAS 0\n#endif\n",
        ],
    ),
    (
        "a.cu",
        &[
            "int first() { return 1; }\n",
            "int first() { return 2; }\n",
            "int renamed() { return 1; }\n",
        ],
    ),
    (
        "a.cu",
        &["namespace { __global__ void hidden(float* v) {\n"],
    ),
    (
        "a.cu",
        &[
            "*v = GAIN + BIAS;\n",
            "*v = *v / GAIN;\n\nv[1] = BIAS;\n",
            "*v = __LINE__;\n",
            "int never_used; *v = 1;\n",
        ],
    ),
    (
        "a.cu",
        &["} }\nvoid start(float* v) { hidden<<<1, 1>>>(v); }\n"],
    ),
    (
        "a.cu",
        &[
            "",
            "",
            "int unused(int parameter) { return 0; }\n",
            "int list[] = {__CUDA_ARCH_LIST__};\n",
            "int here(int line = __builtin_LINE()) { return line; }\nint line = here();\n",
        ],
    ),
    (
        "a.cu",
        &[
            "",
            "",
            "",
            "",
            "",
            "",
            "",
            "// A late comment.\n",
            "broken\n",
        ],
    ),
    (
        "second/gain.h",
        &[
            "",
            "// A comment.\n",
            "inline int helper(int parameter) { return 1; }\n",
        ],
    ),
    (
        "second/gain.h",
        &[
            "",
            "__device__ inline void idle(int parameter) { int never_used; }\n",
        ],
    ),
    ("second/gain.h", &["#define GAIN 3\n", "#define GAIN 4\n"]),
    ("first/gain.h", &["", "", "#define GAIN 5\n"]),
    ("bias.h", &["", "#define BIAS 1\n"]),
];

const FLAGS: &[&[&str]] = &[
    &[
        SM80,
        SM80,
        "-arch=sm_90",
        "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90",
    ],
    &["-c", "-c", "-c", "-dc", "-fatbin"],
    &["", "", "", "-g", "-lineinfo", "--use_fast_math", "-O2"],
    &[
        "",
        "-DUNUSED=1",
        "-Xcompiler -Wunused-parameter",
        "-MD",
        "-t 3",
    ],
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn random_sequences_match_nvcc() {
    let (seed, workers) = (setting("TEST_SEED", 1), setting("TEST_WORKERS", 1));
    let calls = setting("TEST_CALLS", 40).div_ceil(workers);
    std::thread::scope(|scope| {
        (0..workers)
            .for_each(|worker| _ = scope.spawn(move || run_sequence(seed + worker, calls, false)))
    });
}

/// Base directories change the outputs on purpose, so here the oracle is nvcache with nothing to reuse.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn random_sequences_in_two_checkouts_match_a_fresh_compile() {
    run_sequence(setting("TEST_SEED", 1) + 1000, 12, true);
}

fn run_sequence(seed: u64, calls: u64, has_checkouts: bool) {
    let (mut random, project) = (Rng::with_seed(seed), Project::new(""));
    let (mut choices, mut flags) = (
        vec![0; PLACES.len()],
        vec![vec![0; FLAGS.len()]; CALLS_AT_ONCE],
    );
    for round in 0..calls.div_ceil(CALLS_AT_ONCE as u64) {
        let root = if has_checkouts && random.bool() {
            "two"
        } else {
            "one"
        };
        let place = random.usize(..PLACES.len());
        choices[place] = random.usize(..PLACES[place].1.len());
        write_sources(&project, root, &choices);
        let group = random.usize(..FLAGS.len());
        flags[random.usize(..CALLS_AT_ONCE)][group] = random.usize(..FLAGS[group].len());
        disturb_store(&project, &mut random);

        let directory = project.path(root);
        let command = |call: usize, is_oracle: bool| {
            let chosen: Vec<&str> = FLAGS
                .iter()
                .zip(&flags[call])
                .map(|(group, &choice)| group[choice])
                .collect();
            let args = format!(
                "{} -I{1}/first -I{1}/second {1}/a.cu -o {call}.out",
                chosen.join(" "),
                directory.display()
            );
            let mut command = if is_oracle && !has_checkouts {
                project.command(nvcc(), args)
            } else {
                project.launcher(args)
            };
            command.envs(has_checkouts.then_some(("NVCACHE_BASEDIRS", &directory)));
            command.envs(
                ["NVCACHE_RECACHE", "NVCACHE_READONLY"]
                    .map(|name| (name, if is_oracle { "1" } else { "0" })),
            );
            command
                .current_dir(&directory)
                .stdout(std::process::Stdio::piped())
                .stderr(std::process::Stdio::piped());
            command
        };
        let victim = (!has_checkouts && random.u8(..8) == 0).then(|| project.server());
        let [expected, got] = [true, false].map(|is_oracle| {
            let children: Vec<_> = (0..CALLS_AT_ONCE)
                .map(|call| command(call, is_oracle).spawn().unwrap())
                .collect();
            if let Some(server) = victim.filter(|_| !is_oracle) {
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..800)));
                signal(server, Signal::SIGKILL);
            }
            children
                .into_iter()
                .enumerate()
                .map(|(call, child)| collect(&directory, call, child))
                .collect::<Vec<_>>()
        });
        for (call, (expected, got)) in expected.iter().zip(&got).enumerate() {
            let args: Vec<_> = command(call, false)
                .get_args()
                .map(ToOwned::to_owned)
                .collect();
            oracle::assert_same(
                expected,
                got,
                &format!("seed {seed}, round {round}, {choices:?}, {args:?}"),
            );
        }
    }
    let counts = &project.stats()["calls"];
    println!("seed {seed}: {counts}");
    assert!(
        counts["hit"].as_u64() > Some(0) && counts["partial"].as_u64() > Some(0),
        "too little was reused to prove anything: {counts}"
    );
}

fn write_sources(project: &Project, root: &str, choices: &[usize]) {
    for name in ["a.cu", "second/gain.h", "first/gain.h", "bias.h"] {
        let content: String = PLACES
            .iter()
            .zip(choices)
            .filter(|((file, _), _)| *file == name)
            .map(|((_, texts), &choice)| texts[choice])
            .collect();
        let path = format!("{root}/{name}");
        if content.is_empty() {
            let _ = fs::remove_file(project.path(path));
        } else if fs::read(project.path(&path)).ok().as_deref() != Some(content.as_bytes()) {
            project.write(path, content);
        }
    }
}

fn disturb_store(project: &Project, random: &mut Rng) {
    // Decided apart from the files, whose number depends on timing, so that a seed repeats its sequence.
    let (action, mut random) = (random.u8(..8), random.fork());
    for file in project
        .stored_files()
        .into_iter()
        .filter(|_| action < 2 && random.u8(..4) == 0)
    {
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 4;
        if action == 0 {
            fs::remove_file(file)
        } else {
            fs::write(file, bytes)
        }
        .unwrap();
    }
}

fn collect(directory: &std::path::Path, call: usize, child: std::process::Child) -> Observation {
    let mut output = child.wait_with_output().unwrap();
    output.stderr = output
        .stderr
        .lines_with_terminator()
        .filter(|line| !line.starts_with(b"nvcache: warning: "))
        .flatten()
        .copied()
        .collect();
    let mut facts = oracle::observe_output(&output);
    for name in [format!("{call}.out"), format!("{call}.d")]
        .into_iter()
        .filter(|name| directory.join(name).exists())
    {
        facts.extend(oracle::observe_file(&directory.join(&name), &name));
        fs::remove_file(directory.join(name)).unwrap();
    }
    facts
}
