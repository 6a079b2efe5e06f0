//! Each shortcut can be turned off, and `explain` says which was refused and why.

use crate::support::*;

const MOVED: &str = "// A comment.\n";

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn off_takes_no_shortcut_and_no_record_that_was_made_with_one() {
    let mut project = Project::new(KERNEL);
    project.prime(OBJECT);
    project.write("a.cu", format!("{MOVED}{KERNEL}"));
    project.prime(OBJECT);
    assert!(project.ran().is_empty());

    project.set("NVCACHE_SHORTCUTS", "off").same(OBJECT);
    assert_eq!(project.ran(), ["cicc", "cudafe++", "host compile"]);
    let explanation = project.cli("explain a.o");
    for shortcut in ["line-numbers", "split-host-compile"] {
        let line = explanation.lines().find(|line| line.contains(shortcut));
        let is_explained = line.is_some_and(|line| line.contains("NVCACHE_SHORTCUTS turns it off"));
        assert!(is_explained, "{explanation}");
    }
    project.prime(OBJECT);
    project.assert_direct_hit();
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn one_shortcut_is_turned_off_alone() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_SHORTCUTS", "always,-split-host-compile");
    project.prime(OBJECT);
    project.write("a.cu", format!("{MOVED}{KERNEL}"));
    project.same(OBJECT);
    assert!(project.ran().is_empty());
    project.write("a.cu", KERNEL.replace("7.f", "9.f"));
    project.same(OBJECT);
    assert!(project.ran().contains(&"host compile".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn explain_gives_the_reason_for_a_refusal() {
    let project = Project::new(KERNEL);
    project.prime("-arch=sm_80 -lineinfo -ptx a.cu");
    let explanation = project.cli("explain a.ptx");
    let refusal = "line-numbers was refused for cicc compute_80: -generate-line-info asks for";
    assert!(explanation.contains(refusal), "{explanation}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_shortcut_that_fails_late_is_undone_and_explained() {
    // Only the host compiler warns of this, so the front ends are reused before that is known.
    let source = format!("{KERNEL}int unused(int parameter) {{ return 0; }}\n");
    let project = Project::new(&source);
    let args = format!("-Xcompiler -Wunused-parameter {OBJECT}");
    project.prime(&args);
    project.write("a.cu", format!("{MOVED}{source}"));
    project.same(&args);
    let explanation = project.cli("explain a.o");
    assert!(
        explanation.contains("would name the wrong line"),
        "{explanation}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_log_tells_the_story_of_a_call() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_LOG", "../story.log").prime(OBJECT);
    let log = text(&project.read("../story.log"));
    let mut rest = &log[..];
    for step in [
        "no record applies",
        "the plan is: ",
        "the shortcut line-numbers is taken",
        "ptxas sm_80 has no entry that applies key=",
        "ptxas sm_80 is stored",
        "stored the record",
        "delivering a.o",
    ] {
        let found = rest.split_once(step);
        (_, rest) = found.unwrap_or_else(|| panic!("`{step}` is missing or early in\n{log}"));
    }
}

#[test]
fn a_mistyped_name_gets_the_list_of_names() {
    let mut project = Project::without_toolkit();
    project.set("NVCACHE_SHORTCUTS", "-line-number");
    let warning = the_warning(&succeed(&mut project.command(nvcache(), "config")));
    assert!(
        warning.contains("-line-numbers, -split-host-compile"),
        "{warning}"
    );
}

/// cudafe++ is slow enough for cicc to start beside it, and cicc is slower still.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_host_compile_starts_beside_cicc_and_a_wrong_stub_does_no_harm() {
    let source = "#ifndef __CUDA_ARCH__
#include <map>
#include <string>
#endif
int value() { return 41; }
__global__ void slow(float* v) {
#pragma unroll
    for (int i = 0; i < 400; i++) v[i] = sinf(v[i + 1]);
}
";
    let mut project = Project::new(source);
    let shortcuts = "always,-device-fingerprint,-parsed-headers,-precompiled-headers";
    project.set("NVCACHE_SHORTCUTS", shortcuts);
    let args = "-t2 -gencode arch=compute_80,code=compute_80 -c a.cu -o a.o";
    project.prime(args);

    project.write("a.cu", source.replace("41;", "\n\n42;"));
    project.same(args);
    let times = project.running_times();
    let time_of = |tool: &str| &times.iter().find(|(name, _)| name == tool).unwrap().1;
    assert!(
        time_of("host compile").start < time_of("cicc").end,
        "{times:?}"
    );
    assert!(!project.reused().contains(&"host compile".into()));

    // Only the stub calls this function, on a line that it marks as the kernel's.
    let warning = "__attribute__((warning(\"no\"))) void __device_stub__Z4slowPf(float*);\n";
    project.write("a.cu", format!("{warning}{source}"));
    assert!(text(&project.plain(args)["stderr"]).contains("attribute warning"));
    project.same(args);

    project.write("a.cu", source.replace("(float* v)", "(float* v, int)"));
    project.same(args);
    assert!(project.ran().contains(&"host compile".into()));
}
