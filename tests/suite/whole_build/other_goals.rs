//! nvcc's calls with `-M` or `-E`, and those that start from PTX, are cached like compiles.

use crate::support::oracle::notices;
use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn dependencies_and_preprocessed_text() {
    let mut project = Project::new(&format!(
        "#include \"my header.h\"\n#warning early\n{KERNEL}"
    ));
    project.write("my header.h", "");
    project.write("b.cpp", "const char* file = __FILE__;\n");
    project.write("late.h", "");
    for flags in [
        "-M a.cu",
        "-MM -MP -MT target a.cu b.cpp",
        "-M -D__CUDACC__ a.cu -o a.depend -odir out",
        "-M a.cu -MF a.depend",
        "-E a.cu",
        "-E -g b.cpp -o b.ii",
    ] {
        project.caches(format!("-arch=sm_80 {flags}"));
    }
    for (goal, header) in [("-M", "#include \"late.h\"\n"), ("-E", "int added;\n")] {
        notices(
            &mut project,
            &format!("-arch=sm_80 {goal} a.cu"),
            |project| {
                project.write("my header.h", header);
            },
        );
    }
    let base = project.dir.clone();
    project.set("NVCACHE_BASEDIRS", &base);
    for goal in ["-M", "-E"] {
        project.caches(format!("-arch=sm_80 {goal} {}/b.cpp", base.display()));
    }
    project.write("my header.h", "int before;\n#include <missing.h>\n");
    for flags in ["-M", "-E", "-E -o a.ii"] {
        project.fails_the_same(&format!("-arch=sm_80 {flags} a.cu"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn ptx_as_the_input() {
    let mut project = Project::new(KERNEL);
    project.write("in/keep", "");
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -ptx a.cu -o in/a.ptx"));
    for flags in [
        "-cubin",
        "-cubin -G",
        "-fatbin -Xptxas -v",
        "-fatbin -lineinfo",
        "-dc",
    ] {
        project.caches(format!("-arch=sm_80 {flags} in/a.ptx"));
    }
    let args = "-arch=sm_80 -fatbin in/a.ptx";
    notices(&mut project, args, |project| {
        project.write(
            "in/a.ptx",
            text(&project.read("in/a.ptx")).replace("amplify", "AMPLIFY"),
        );
    });
    project.write(
        "in/a.ptx",
        text(&project.read("in/a.ptx")).replace("ret;", "broken;"),
    );
    project.fails_the_same(args);
}
