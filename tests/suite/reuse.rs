//! After an edit, only the stages that it can reach run, and the result is still nvcc's.

use std::ops::Range;

use crate::support::*;

const NOTHING: [&str; 0] = [];
const EVERY_COMPILER: [&str; 4] = ["cicc", "cudafe++", "host compile", "ptxas"];

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn architectures_come_and_go_alone() {
    let project = Project::new(KERNEL);
    project.prime(&format!("{SM90} -c a.cu"));
    project.same(format!("{SM80} {SM90} -c a.cu"));
    assert_eq!(project.ran(), ["cicc", "ptxas"]);
    for architectures in [format!("{SM90} {SM80}"), SM80.into()] {
        project.same(format!("{architectures} -c a.cu"));
        assert_eq!(project.ran(), NOTHING);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn ptxas_is_reused_where_the_architecture_list_is_expanded() {
    let project = Project::new(&format!("{KERNEL}int list[] = {{__CUDA_ARCH_LIST__}};\n"));
    project.prime(&format!("{SM80} -c a.cu"));
    project.same(format!("{SM80} {SM90} -c a.cu"));
    assert_eq!(
        project.ran().iter().filter(|tool| *tool == "ptxas").count(),
        1
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_host_edit_runs_no_ptxas_even_for_template_instances() {
    let instance = "template <int N> __global__ void fill(int* p) { *p = N; }\ntemplate __global__ void fill<1>(int*);\n";
    for source in [KERNEL, instance] {
        let project = Project::new(source);
        project.prime(OBJECT);
        project.write(
            "a.cu",
            format!("{source}inline int helper() {{ return 1; }}\n"),
        );
        project.same(OBJECT);
        assert!(project.reused().contains(&"ptxas".into()));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn comments_and_unused_defines_run_no_compiler() {
    let project = Project::new(KERNEL);
    project.prime(&format!("-DBUILD=1 {OBJECT}"));
    project.write(
        "a.cu",
        format!(
            "// A comment.\n{}{}",
            "\n".repeat(12),
            KERNEL.replace("\nvoid", " // More.\n\nvoid")
        ),
    );
    project.same(format!("-DBUILD=2 -Iunused {OBJECT}"));
    assert_eq!(project.ran(), NOTHING);
    assert_eq!(project.reused(), EVERY_COMPILER);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn warnings_about_another_file_do_not_stand_in_the_way() {
    let project = Project::new(&format!("#include \"noisy.h\"\n{KERNEL}"));
    let args = format!("-Xcompiler -Wunused-parameter {OBJECT}");
    let noisy = format!("{WARNING}int unused(int parameter) {{ return 0; }}\n");
    project.write("noisy.h", &noisy);
    project.prime(&args);
    project.write(
        "a.cu",
        format!("// A comment.\n#include \"noisy.h\"\n{KERNEL}"),
    );
    project.same(&args);
    assert_eq!(project.ran(), NOTHING);
    project.write("noisy.h", format!("// A comment.\n{noisy}"));
    project.same(&args);
    assert!(project.ran().contains(&"cudafe++".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn host_lto_gets_the_real_fatbin() {
    let project = Project::new(KERNEL);
    let args = format!("-Xcompiler -flto,-ffat-lto-objects {OBJECT}");
    project.prime(&args);
    project.write("a.cu", KERNEL.replace("7.f", "9.f"));
    let fatbin = |facts: oracle::Observation| {
        facts
            .into_iter()
            .find(|(name, _)| name.ends_with(" .nv_fatbin"))
            .unwrap()
            .1
    };
    assert_eq!(
        fatbin(project.observe(&mut project.launcher(&args))),
        fatbin(project.plain(&args))
    );
    assert!(project.ran().contains(&"host compile".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_wrong_prediction_of_the_module_id_is_not_used() {
    let source = |first: &str| {
        format!(
            "void {first}() {{}}\nnamespace {{ __global__ void hidden() {{}} }}\nvoid go() {{ hidden<<<1, 1>>>(); }}\n"
        )
    };
    // The host and the device see different first definitions, so cicc alone would make
    // another id.
    let project = Project::new(&format!(
        "#ifdef __CUDA_ARCH__\nvoid device_first() {{}}\n#endif\n{}",
        source("one")
    ));
    let args = format!("-t 4 {OBJECT}");
    project.same(&args);
    project.write("a.cu", source("two"));
    project.same(&args);
    assert!(project.ran().contains(&"cicc".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_front_ends_overlap_on_a_new_source_and_agree() {
    let args = "-arch=sm_80 -dc a.cu";
    let kernel = "namespace { __global__ void hidden() {} }\nvoid go() { hidden<<<1, 1>>>(); }\n";
    let id_maker = tool_that_makes_the_module_id(args);
    for (slowed, test) in [("cudafe++", "ifndef"), ("cicc", "ifdef")] {
        let slow_header = format!("#{test} __CUDA_ARCH__\n#include <regex>\n#endif\n");
        let project = Project::new(&format!("{slow_header}{kernel}"));
        project.same(format!("-t 4 {args}"));
        let host = the_only_run_of("cudafe++", &project);
        let device = the_only_run_of("cicc", &project);
        // The other tool is ready long before the id is, and must not wait for it.
        if slowed == id_maker {
            let overlap = host.start < device.end && device.start < host.end;
            assert!(overlap, "{}", project.last_call());
        }
    }
}

fn tool_that_makes_the_module_id(args: &str) -> &'static str {
    let project = Project::new("");
    let dry_run = succeed(&mut project.command(nvcc(), format!("--dryrun {args}")));
    let dry_run = text(&dry_run.stderr);
    let stage = dry_run
        .lines()
        .find(|line| line.contains("--gen_module_id_file"))
        .unwrap();
    if stage.starts_with("#$ cudafe++") {
        "cudafe++"
    } else {
        "cicc"
    }
}

#[track_caller]
fn the_only_run_of(tool: &str, project: &Project) -> Range<u64> {
    let mut runs = project.running_times();
    runs.retain(|(name, _)| name == tool);
    assert_eq!(runs.len(), 1, "{tool}: {}", project.last_call());
    runs.remove(0).1
}
