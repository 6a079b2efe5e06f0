//! A warning of the host compiler keeps its true line when cicc is skipped.

use super::{HEADER, SOURCE, project, ran_cicc, skips_cicc, stages_of};
use crate::support::*;

/// The host compiler warns about this under `-Wshadow`.
const NOISY_HEADER: &str = "int noisy(int n) { for (int n = 0;;) return n; }\n";

fn runs_of(project: &Project, tool: &str) -> usize {
    project.ran().iter().filter(|ran| *ran == tool).count()
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_warning_of_the_host_compiler_costs_no_run_of_cicc() {
    for compiler in ["g++", "clang++"] {
        let args = format!("-ccbin {compiler} -Xcompiler -Wshadow {OBJECT}");
        let project = project();
        project.write("noisy.h", NOISY_HEADER);
        project.write("a.cu", format!("#include \"noisy.h\"\n{SOURCE}"));
        assert!(text(&project.plain(&args)["stderr"]).contains("noisy.h:1:"));

        // The reused stub marks no line of that header.
        skips_cicc(&project, &args, &format!("int declared();\n{HEADER}"));
        assert_eq!(runs_of(&project, "host compile"), 1, "{compiler}");
        project.write("noisy.h", format!("int declared();\n{NOISY_HEADER}"));
        project.same(&args);
        assert!(!ran_cicc(&project));
        assert_eq!(runs_of(&project, "host compile"), 1, "{compiler}");

        // With gcc, cudafe++ is reused at first, and its markers give the warning its old line.
        project.write("noisy.h", format!("int declared();\n\n\n{NOISY_HEADER}"));
        project.same(&args);
        assert!(!ran_cicc(&project), "{}", project.cli("explain"));
        let runs = if compiler == "g++" { 2 } else { 1 };
        assert_eq!(runs_of(&project, "host compile"), runs, "{compiler}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_host_compile_that_warned_beside_a_reused_stub_is_reused_until_the_warning_moves() {
    let args = format!("-Xcompiler -Wshadow {OBJECT}");
    let project = project();
    project.write("noisy.h", NOISY_HEADER);
    project.write("a.cu", format!("#include \"noisy.h\"\n{SOURCE}"));
    skips_cicc(&project, &args, &format!("int declared();\n{HEADER}"));
    assert_eq!(runs_of(&project, "host compile"), 1);

    let with_comment = format!("int declared();\n{HEADER}// A comment.\n");
    project.write("common.h", with_comment);
    project.same(&args);
    assert!(project.reused().contains(&"host compile".into()));
    assert_eq!(runs_of(&project, "host compile"), 0);
    let usual_passes = stages_of(&project, "preprocess");

    project.write("noisy.h", format!("\n\n{NOISY_HEADER}"));
    assert!(text(&project.plain(&args)["stderr"]).contains("noisy.h:3:"));
    project.same(&args);
    // The stages run twice. Only the pass for the host compile's key is repeated, and reported twice.
    assert_eq!(runs_of(&project, "host compile"), 2);
    assert_eq!(stages_of(&project, "preprocess"), usual_passes + 1);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_warning_in_the_stub_moves_with_its_kernel() {
    // Only the stub calls this function, on a line that it marks as the kernel's.
    let header = "__attribute__((warning(\"no\"))) void __device_stub__Z1ki(int);\n";
    let source =
        |added: &str| format!("#include \"common.h\"\n{added}__global__ void k(int) {{}}\n");
    let project = project();
    project.write("common.h", header);
    project.write("a.cu", source(""));
    project.prime(OBJECT);
    for added in ["int declared();\n", "int declared();\n\n\n", ""] {
        project.write("a.cu", source(added));
        assert!(text(&project.plain(OBJECT)["stderr"]).contains("attribute warning"));
        project.same(OBJECT);
        assert!(!ran_cicc(&project), "{}", project.cli("explain"));
    }
}
