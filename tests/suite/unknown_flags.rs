//! A flag that nvcache does not know to be harmless, and a text that it cannot read, are bypassed.

use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_unknown_flag_behind_xcompiler() {
    let project = Project::new(KERNEL);
    for flag in [
        "--no-line-commands",
        "--no-line",
        "-Xpreprocessor,--no-line-commands",
    ] {
        project.prime(&format!("-w -Xcompiler {flag} {OBJECT}"));
        project.assert_bypassed("unsupported option");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_side_file_of_clangs_own_flags() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int v;\n");
    let flags = "-Xclang -dependency-dot -Xclang side";
    project.nvcc = which("clang");
    project.bypasses(format!("{flags} -c a.c"), "unsupported option");

    // Behind a wrapper, the flags show only by the file that they write.
    let wrapper = format!("exec {} {flags} \"$@\"", project.nvcc.display());
    project.nvcc = project.script("clang", &wrapper).into();
    project.bypasses("-c a.c", "side output");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_variable_that_takes_the_line_markers_away() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int v;\n");
    project.nvcc = which("clang");
    project.set("CCC_OVERRIDE_OPTIONS", "# +-P +-Qunused-arguments");
    project.bypasses("-c a.c", "unsupported option");
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_loader_that_cannot_list_the_compilers_libraries() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int v;\n");
    // This library ends the loader when it is asked for a list, and lets every program run.
    project.write(
        "../audit.c",
        "#include <fcntl.h>\n#include <string.h>\n#include <unistd.h>
        unsigned la_version(unsigned version) {
            char words[256] = {0};
            read(open(\"/proc/self/cmdline\", O_RDONLY), words, 255);
            if (!strcmp(words + strlen(words) + 1, \"--list\")) _exit(1);
            return version;
        }\n",
    );
    succeed(&mut project.command("gcc", "-w -shared -fPIC ../audit.c -o ../audit.so"));
    project.nvcc = which("gcc");
    let library = project.path("../audit.so");
    project.set("LD_AUDIT", library);
    project.bypasses("-c a.c", "unknown compiler");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_side_file_of_one_of_the_toolkits_programs() {
    let project = Project::new(KERNEL);
    for _ in 0..2 {
        project.prime(&format!("-Xcudafe --xref=side {OBJECT}"));
        project.assert_bypassed("side output");
    }
}
