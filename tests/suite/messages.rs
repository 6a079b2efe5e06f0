//! A message that comes from the cache is the one that the compiler would print now.

use std::fs;
use std::time::Duration;

use crate::support::oracle::notices;
use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_warning_about_an_include_directory_that_goes_or_becomes_a_file() {
    let mut project = Project::new("");
    project.write("a.c", "int x;\n");
    project.write("inc/unused.h", "");
    let args = "-arch=sm_80 -Iinc -Xcompiler -Wmissing-include-dirs -c a.c";
    notices(&mut project, args, |project| {
        fs::remove_dir_all(project.path("inc")).unwrap()
    });
    notices(&mut project, args, |project| project.write("inc", ""));
    notices(&mut project, args, |project| {
        fs::remove_file(project.path("inc")).unwrap();
        project.write("inc/unused.h", "");
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_same_code_from_other_lines_of_an_unchanged_file() {
    let mut project = Project::new("#include \"choice.h\"\n#include \"noisy.h\"\n");
    project.write(
        "noisy.h",
        format!("#ifdef FIRST\n{WARNING}#else\n{WARNING}#endif\n"),
    );
    project.write("choice.h", "#define FIRST\n");
    notices(&mut project, "-arch=sm_80 -ptx a.cu", |project| {
        project.write("choice.h", "")
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_line_directive_that_names_another_real_file() {
    let mut project = Project::new("#include \"generated.h\"\n\n\n\n");
    project.write("generated.h", format!("#line 2 \"a.cu\"\n{WARNING}"));
    notices(&mut project, "-arch=sm_80 -ptx a.cu", |project| {
        project.write("generated.h", format!("#line 2 \"a.cu\"\n\n{WARNING}"));
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_time_in_a_pragma_message() {
    for compiler in ["g++", "clang++"] {
        let project = Project::new("");
        project.write("a.cpp", "#pragma message(\"built at \" __TIME__)\n");
        let args = format!("-arch=sm_80 -ccbin {compiler} -c a.cpp");
        let first = project.build(&args).stderr;
        std::thread::sleep(Duration::from_secs(1));
        assert_ne!(text(&first), text(&project.build(&args).stderr));
    }
}
