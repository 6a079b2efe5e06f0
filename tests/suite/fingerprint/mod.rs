//! cicc is skipped when an edit leaves the device code alone, and never otherwise.

mod mutations;
mod warnings;

use crate::support::oracle::assert_same;
use crate::support::*;

const HEADER: &str = "enum Op { ADD, SUB, LAST };
struct Context { int id; };
__device__ inline float gain(float x) { return x * 3 + ADD; }
";
const SOURCE: &str = "#include \"common.h\"
namespace { __global__ void amplify(float* v) { float copy[2] = {v[0], v[1]}; *v = gain(copy[blockIdx.x]); } }
int start(float* v) { amplify<<<1, 1>>>(v); return 41; }
";

fn project() -> Project {
    let mut project = Project::new(SOURCE);
    project.write("common.h", HEADER);
    project.set("NVCACHE_SHORTCUTS", "always");
    project
}

fn ran_cicc(project: &Project) -> bool {
    project.ran().contains(&"cicc".into())
}

/// How often the last call's report lists the tool, whatever became of it.
fn stages_of(project: &Project, tool: &str) -> usize {
    let stages = project.stages();
    stages.iter().filter(|stage| stage["tool"] == tool).count()
}

fn probes(project: &Project) -> usize {
    stages_of(project, "probe")
}

/// Compiles, edits the header, and expects nvcc's result without a run of cicc.
#[track_caller]
fn skips_cicc(project: &Project, args: &str, header: &str) {
    project.prime(args);
    project.write("common.h", header);
    project.same(args);
    assert!(!ran_cicc(project), "{args}\n{}", project.cli("explain"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_edits_of_real_commits_skip_cicc() {
    let project = project();
    project.write("new.h", "int elsewhere();\n");
    project.prime(OBJECT);
    assert_eq!(probes(&project), 0, "a cold build probes nothing");
    for (number, (file, old, new)) in [
        (
            "common.h",
            "struct Context",
            "int declared(int);\nstruct Context",
        ),
        ("common.h", "SUB", "MUL,\nSUB"),
        ("common.h", "int id;", "int id;\nlong added;"),
        (
            "common.h",
            "enum Op",
            "__device__ inline int uncalled() { return 1; }\nenum Op",
        ),
        ("a.cu", "return 41;", "\n\nreturn 42;"),
        ("a.cu", "namespace", "#include \"new.h\"\nnamespace"),
    ]
    .into_iter()
    .enumerate()
    {
        project.write(file, text(&project.read(file)).replace(old, new));
        project.same(OBJECT);
        let explanation = project.cli("explain a.o");
        assert!(!ran_cicc(&project), "{new}\n{explanation}");
        assert!(explanation.contains("the device code did not change"));
        // The baseline is probed once, at the first edit.
        assert_eq!(probes(&project), if number == 0 { 2 } else { 1 });
    }
    project.write("common.h", HEADER.replace("ADD, ", "NEW, ADD, "));
    project.same(OBJECT);
    assert!(ran_cicc(&project));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn it_applies_to_the_usual_kinds_of_build() {
    for flags in ["-dc", "-lineinfo -c", "-g -c", "-ccbin clang++ -c", "-ptx"] {
        let args = format!("-arch=sm_80 {flags} a.cu");
        skips_cicc(&project(), &args, &format!("{HEADER}int declared();\n"));
    }
    let args = format!("{SM80} {SM90} -c a.cu");
    skips_cicc(&project(), &args, &format!("int declared();\n{HEADER}"));
}

/// An extended lambda is device code inside a host function, and is named by its place among the
/// function's other lambdas.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn host_edits_around_an_extended_lambda_are_seen() {
    let source = "#include \"common.h\"
template <class F> __global__ void apply(F f, float* v) { *v = f(*v); }
int start(float* v, int offset) {
  const int factor = 2;
  /*before*/
  apply<<<1, 1>>>([=] __device__ (float x) { return x * factor + offset; }, v);
  return 41;
}
";
    let args = format!("--extended-lambda -w {OBJECT}");
    let project = project();
    project.write("a.cu", source);
    skips_cicc(&project, &args, &format!("int declared();\n{HEADER}"));
    for (old, new) in [
        ("/*before*/", "auto unused = [] __device__ () {};"),
        (
            "/*before*/",
            "auto unused = [=] __host__ __device__ () { return v; };",
        ),
        ("/*before*/", "auto on_host = [] {};"),
        ("factor = 2", "factor = 3"),
        ("const int factor", "int factor"),
        ("int offset", "long offset"),
        ("[=] __device__", "[=] __host__ __device__"),
        ("[=]", "[offset, v]"),
    ] {
        project.write("a.cu", source.replace(old, new));
        project.same(&args);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn positions_that_reach_the_result_are_seen() {
    let line_of_call = "__device__ int here(int line = __builtin_LINE()) { return line; }\n__device__ int where() { return here(); }\n";
    for (flags, code) in [
        ("-lineinfo", ""),
        ("-g", ""),
        ("", line_of_call),
        ("", WARNING),
    ] {
        let project = project();
        let args = format!("{flags} -rdc=true {OBJECT}");
        project.write("a.cu", format!("{SOURCE}{code}"));
        project.prime(&args);
        project.write("a.cu", format!("int declared();\n{SOURCE}{code}"));
        project.same(&args);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_column_that_only_the_optimiser_keeps_is_seen() {
    let source = "__global__ void k(int* o, int n) {
  if (
     o[5] * n < 0)
    __builtin_unreachable();
  o[0] = o[5] * n / 4;
}
__global__ void last() {}
int on_host() { return 1; }
";
    let mut project = project();
    project.write("a.cu", source);
    oracle::notices(&mut project, "-arch=sm_80 -lineinfo -ptx a.cu", |project| {
        project.write("a.cu", source.replace("  o[5] * n < 0", "o[5] * n < 0"));
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn what_only_looks_like_a_raw_string_hides_no_position() {
    let source = |added: &str| {
        format!(
            "#include \"common.h\"\nconst char* name() {{ return \"f()\"; }}\n{added}\
             __global__ void k(int* o) {{ *o = __builtin_LINE(); }}\n"
        )
    };
    let mut project = project();
    let header = "inline void pin(int x) { asm(\"\" : \"+R\"(x)); }\n";
    project.write("common.h", header);
    project.write("a.cu", source(""));
    oracle::notices(&mut project, "-arch=sm_80 -ptx a.cu", |project| {
        project.write("a.cu", source("\n"));
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn messages_are_those_of_the_new_text() {
    let project = project();
    let args = "-arch=sm_80 -ptx a.cu";
    let noisy = |name: &str| format!("inline void {name}() {{\nint never_used;\n}}\n");
    project.write("noisy.h", noisy("old"));
    project.write("a.cu", format!("#include \"noisy.h\"\n{SOURCE}"));
    skips_cicc(&project, args, &format!("{HEADER}int declared();\n"));
    // In the probe's text, this warning has the same line and column as the old one.
    project.write("common.h", format!("{HEADER}{}", noisy("added")));
    project.same(args);
    project.write(
        "common.h",
        format!("{HEADER}int broken() {{ return undeclared; }}\n"),
    );
    project.fails_the_same(args);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_warning_that_moves_to_a_line_with_the_same_text_is_seen() {
    let mut project = project();
    let source = "#include \"common.h\"
template <int N = 0> int divide() {
if constexpr (LAST + N == 2) {
return 1 / N;
} else {
return 1 / N;
}
}
int on_host() { return divide(); }
__global__ void k() {}
";
    project.write("a.cu", source);
    oracle::notices(
        &mut project,
        "-arch=sm_80 -std=c++17 -ptx a.cu",
        |project| {
            project.write("common.h", HEADER.replace("SUB", "SUB, MUL"));
        },
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_host_debug_information_a_kernel_that_moves_needs_only_a_probe() {
    let args = format!("-g {OBJECT}");
    let mut project = project();
    project.prime(&args);
    for (shortcuts, top, expected_probes) in [
        ("auto", "// A comment.", 1),
        ("always", "int declared();\n", 3),
    ] {
        project.set("NVCACHE_SHORTCUTS", shortcuts);
        project.write("a.cu", format!("{top}\n{SOURCE}"));
        project.same(&args);
        assert!(!ran_cicc(&project), "{}", project.cli("explain"));
        assert_eq!(probes(&project), expected_probes);
    }
    // Nothing that the stub marks moves now.
    project.write("a.cu", SOURCE);
    project.write("common.h", format!("// A comment.\n{HEADER}"));
    project.same(&args);
    assert!(!ran_cicc(&project) && probes(&project) == 0);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_source_without_an_external_definition_gains_too() {
    let source = "#include \"common.h\"
static __device__ float total;
namespace { template <int N> __global__ void k() { total = gain(N); } }
template <int N> void start() { k<N><<<1, 1>>>(); }
template void start<1>();
";
    for flags in ["-c", "-dc", "-ptx", "-cubin"] {
        let args = format!("-arch=sm_80 -Xfatbin=-compress=false {flags} a.cu");
        let project = project();
        project.write("a.cu", source);
        project.prime(&args);
        project.write("common.h", format!("int declared();\n{HEADER}"));
        let got = project.observe(&mut project.launcher(&args));
        assert!(!ran_cicc(&project), "{args}\n{}", project.cli("explain"));
        // Plain nvcc's module id never repeats, so a fresh compile is the oracle.
        let expected = project.observe(project.launcher(&args).env("NVCACHE_RECACHE", "1"));
        let [expected, got] = [expected, got].map(oracle::with_blank_endings);
        assert_same(&expected, &got, &args);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_fresh_machine_gains_through_a_remote_or_a_bundle() {
    let shared = tempfile::tempdir().unwrap();
    let remote = format!("file://{}", shared.path().display());
    let bundle = shared.path().join("bundle");
    let machine = |remote: &str, header: &str| {
        let mut project = project();
        let base = project.dir.clone();
        project
            .set("NVCACHE_BASEDIRS", base)
            .set("NVCACHE_REMOTE", remote);
        project.write("common.h", header);
        project
    };
    let first = machine(&remote, HEADER);
    first.prime(OBJECT);
    first.cli(&format!("export --last-build {}", bundle.display()));
    first.cli("--stop-server");

    let edited = format!("int declared();\n{HEADER}");
    let with_bundle = machine("", &edited);
    with_bundle.cli(&format!("import {}", bundle.display()));
    for fresh in [with_bundle, machine(&remote, &edited)] {
        let got = fresh.observe(&mut fresh.launcher(OBJECT));
        assert!(!ran_cicc(&fresh), "{}", fresh.cli("explain"));
        let expected = fresh.observe(fresh.launcher(OBJECT).env("NVCACHE_RECACHE", "1"));
        assert_same(&expected, &got, "on a fresh machine");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn under_auto_an_edit_of_a_kernel_is_not_probed() {
    let mut project = project();
    project.set("NVCACHE_SHORTCUTS", "auto").prime(OBJECT);
    project.write("a.cu", SOURCE.replace("v[1]", "v[2]"));
    project.prime(OBJECT);
    assert!(ran_cicc(&project) && probes(&project) == 0);
    project.write("common.h", HEADER.replace("* 3", "* 4"));
    project.prime(OBJECT);
    let explanation = project.cli("explain");
    assert!(
        explanation.contains("device code that the source uses"),
        "{explanation}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn under_auto_a_host_edit_of_a_thrust_source_with_line_information_skips_cicc() {
    let source = "#include <thrust/device_vector.h>
#include <thrust/sort.h>
int smallest(thrust::device_vector<int>& v) {
    thrust::sort(v.begin(), v.end());
    return 41;
}
";
    let project = Project::new(source);
    let args = format!("-lineinfo {OBJECT}");
    project.prime(&args);
    project.write(
        "a.cu",
        source.replace("return 41;", "int n = 2;\nreturn n;"),
    );
    project.prime(&args);
    assert!(!ran_cicc(&project), "{}", project.cli("explain"));
}

/// Whenever the fingerprint stays the same, the PTX must be that of plain nvcc.
pub fn try_mutations(architecture: u32, flags: &str) {
    // This fatbin holds only the PTX.
    let target = format!("-arch=compute_{architecture} -code=compute_{architecture}");
    let args = format!("{target} -std=c++17 -w {flags} -fatbin a.cu");
    let mut project = Project::new(mutations::SOURCE);
    project.set("NVCACHE_SHORTCUTS", "always");
    let original = project.observe(&mut project.launcher(&args));
    oracle::assert_succeeded(&original);
    let mut host_edit = mutations::SOURCE.replace("return 41", "return 42");
    if !flags.contains("-lineinfo") {
        host_edit.insert_str(0, "int declared_above();\n");
        host_edit = host_edit.replace("enum Step", "struct Host { int a; };\nenum Step");
    }
    project.write("a.cu", host_edit);
    project.same(&args);
    assert!(!ran_cicc(&project), "{}", project.cli("explain"));

    // Nothing more is stored, so each mutation is set against the original.
    project.set("NVCACHE_READONLY", "1");
    let mut changed = 0;
    for (old, new) in mutations::MUTATIONS {
        assert_eq!(mutations::SOURCE.matches(old).count(), 1, "{old}");
        project.write("a.cu", mutations::SOURCE.replace(old, new));
        let got = project.observe(&mut project.launcher(&args));
        // An older toolkit lacks some of the attributes.
        if got["status"] != "Some(0)" || !ran_cicc(&project) {
            assert_same(&project.plain(&args), &got, new);
        } else if got != original {
            changed += 1;
        }
    }
    let total = mutations::MUTATIONS.len();
    println!("{flags}: {changed} of {total} mutations changed the PTX");
    assert!(changed > total * 2 / 3, "only {changed} changed the PTX");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn no_mutation_of_device_code_is_overlooked() {
    try_mutations(90, "");
}

/// From this architecture on, cicc has another optimiser.
#[test]
#[ignore = "needs a CUDA toolkit with sm_100: run integration/test"]
fn no_mutation_is_overlooked_for_sm_100() {
    try_mutations(100, "");
}
