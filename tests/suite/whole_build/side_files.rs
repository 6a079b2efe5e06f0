//! If the host compiler writes side files, the device stages are still reused.

use bstr::ByteSlice;

use crate::support::*;

const PROGRAM: &str =
    "__global__ void k() {}\nint main(int count, char**) {\n  if (count > 9) k<<<1, 1>>>();\n}\n";

/// Builds twice, so that the files come from a call that reused its device stages.
fn build_with(flags: &str) -> Project {
    let project = Project::new(&format!("#include \"a.h\"\n{PROGRAM}"));
    project.write("a.h", "");
    project.write("out/keep", "");
    let args = format!("-arch=sm_80 {flags} -c a.cu -o out/b.o");
    let names = |facts: oracle::Observation| Vec::from_iter(facts.into_keys());
    let got = project.observe(&mut project.launcher(&args));
    assert_eq!(names(got), names(project.plain(&args)), "{flags}");
    project.build(&args);
    assert_eq!(project.ran(), ["host compile"], "{flags}");
    project
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn coverage_counts_the_lines_of_the_source() {
    let mut project = build_with("-Xcompiler --coverage");
    let libraries = nvcc().parent().unwrap().with_file_name("lib");
    project.set("LIBRARY_PATH", libraries);
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -Xcompiler --coverage out/b.o -o app"));
    succeed(&mut project.command(project.path("app"), ""));
    let report = succeed(&mut project.command("gcov", "--stdout out/b.o")).stdout;
    assert!(report.contains_str("1:    3:int main"), "{}", text(&report));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn split_debug_information_is_where_the_object_says() {
    let project = build_with("-g -Xcompiler -gsplit-dwarf");
    assert!(project.read("out/b.o").contains_str("out/b.dwo"));
    assert!(project.read("out/b.dwo").contains_str("count"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_host_compilers_depfile_is_that_of_its_compile() {
    for (flags, depfile) in [("-MMD", "out/b.d"), ("-MD,-MF,deps,-MP", "deps")] {
        let project = build_with(&format!("-Xcompiler {flags}"));
        let lasting_words = || {
            let depfile = text(&project.read(depfile));
            let words = depfile.split_whitespace().map(String::from);
            Vec::from_iter(words.filter(|word| !word.contains("tmpxft_") && word != "\\"))
        };
        let got = lasting_words();
        succeed(&mut project.command(
            nvcc(),
            format!("-arch=sm_80 -Xcompiler {flags} -c a.cu -o out/b.o"),
        ));
        assert_eq!(got, lasting_words());
    }
}
