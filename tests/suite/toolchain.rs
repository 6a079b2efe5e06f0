//! The toolchain is more than its files: wrappers, dispatchers, and parts that a driver finds.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::oracle::notices;
use crate::support::*;

const LEVEL: &str = "int level = LEVEL + 0;\n";

/// Builds a program that runs `real`, with the word in `EXTRA` added unless it is asked with `-v`.
/// It keeps its own name in `argv[0]`.
fn compiled_wrapper(project: &Project, name: &str, real: &Path) -> PathBuf {
    let source = format!(
        r#"#include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main(int argc, char** argv) {{
            char** longer = calloc(argc + 2, sizeof *argv);
            memcpy(longer, argv, argc * sizeof *argv);
            longer[argc] = getenv("EXTRA");
            for (int i = 1; i < argc; ++i)
                if (!strcmp(argv[i], "-v")) longer[argc] = NULL;
            return execv("{}", longer);
        }}"#,
        real.display()
    );
    project.write("../wrappers/wrapper.c", source);
    succeed(&mut project.command(
        "gcc",
        format!("../wrappers/wrapper.c -o ../wrappers/{name}"),
    ));
    project.home.path().join("wrappers").join(name)
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_wrapper_that_hides_its_flags_from_the_probe_always_runs() {
    let mut project = Project::new(KERNEL);
    let only_in_compile =
        r#"case "$*" in *" -c "*cudafe1.cpp*) set -- "$@" $EXTRA; esac; exec g++ "$@""#;
    let args = format!(
        "-ccbin {} {OBJECT}",
        project.script("wrapper", only_in_compile)
    );
    oracle::notices_without_hit(&mut project, &args, |project| {
        project.set("EXTRA", "-O2");
    });
    assert_eq!(project.ran(), ["host compile"]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_compiled_wrapper_is_not_taken_for_the_compiler() {
    let mut project = Project::new("");
    project.write("a.c", "int twice(int x) { return x + x; }\n");
    let wrapper = compiled_wrapper(&project, "gcc", &which("gcc"));
    // The real driver looks for its parts beside the name that it is called by.
    let parts = succeed(&mut project.command("gcc", "-print-prog-name=cc1")).stdout;
    let parts = Path::new(text(&parts).trim()).parent().unwrap().to_owned();
    project
        .set("COMPILER_PATH", &parts)
        .set("CPATH", parts.join("include"));
    let args = format!("-arch=sm_80 -ccbin {} -c a.c", wrapper.display());
    oracle::notices_without_hit(&mut project, &args, |project| {
        project.set("EXTRA", "-O2");
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_dispatcher_named_nvcc_is_bypassed() {
    let mut project = Project::new("");
    project.write("a.c", LEVEL);
    let real = project.script("real", &format!("exec {} \"$@\"", nvcc().display()));
    project.nvcc = compiled_wrapper(&project, "nvcc", real.as_ref());
    for level in ["-DLEVEL=1", "-DLEVEL=2"] {
        project.set("EXTRA", level);
        project.bypasses("-arch=sm_80 -c a.c", "unknown compiler");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_file_that_appears_among_gccs_own_parts() {
    let assembler = format!(
        "#!/bin/sh\nexec {} --defsym extra=1 \"$@\"\n",
        which("as").display()
    );
    for (name, content) in [("specs", "*cc1:\n+ -O2\n\n"), ("as", &assembler)] {
        // A copy of the driver looks for its parts relative to itself, and so in our directories.
        let mut project = Project::new("");
        let parts = succeed(&mut project.command("gcc", "-print-libgcc-file-name")).stdout;
        let parts = Path::new(text(&parts).trim()).parent().unwrap().to_owned();
        let own_parts = project.home.path().join(parts.strip_prefix("/").unwrap());
        fs::create_dir_all(&own_parts).unwrap();
        for part in ["cc1", "cc1plus"] {
            let mut ask = project.command("gcc", format!("-print-prog-name={part}"));
            let path = succeed(&mut ask).stdout;
            symlink(text(&path).trim(), own_parts.join(part)).unwrap();
        }
        succeed(
            project
                .command("install", "-D")
                .arg(which("gcc"))
                .arg("../usr/bin/gcc"),
        );

        project.write("a.c", "int twice(int x) { return x + x; }\n");
        let args = format!(
            "-arch=sm_80 -ccbin {}/usr/bin/gcc -c a.c",
            project.home.path().display()
        );
        project.caches(&args);
        notices(&mut project, &args, |project| {
            project.write("../new", content);
            succeed(
                project
                    .command("install", "../new")
                    .arg(own_parts.join(name)),
            );
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_newer_gcc_that_clang_starts_to_use() {
    let mut project = Project::new("");
    let target = text(&succeed(&mut project.command("gcc", "-dumpmachine")).stdout);
    let install = |project: &Project, version: u32| {
        project.write(
            format!("root/usr/lib/gcc/{}/{version}/crtbegin.o", target.trim()),
            "",
        );
        project.write(
            format!("root/usr/include/c++/{version}/release"),
            format!("#define LEVEL {version}\n"),
        );
    };
    install(&project, 11);
    project.write("a.cpp", format!("#include <release>\n{LEVEL}"));
    let args = "-arch=sm_80 -ccbin clang++ -Xcompiler --sysroot=root -c a.cpp";
    project.caches(args);
    notices(&mut project, args, |project| install(project, 12));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_file_that_a_configuration_file_or_a_wrapper_names() {
    let mut project = Project::new("");
    project.write("a.c", "int get(int* p) { return *p + LEVEL; }\n");
    project.write("main.cfg", "@common.cfg\n");
    project.write("common.cfg", "-DLEVEL=1\n");
    let args = "-arch=sm_80 -ccbin clang -Xcompiler --config,./main.cfg -c a.c";
    project.caches(args);
    notices(&mut project, args, |project| {
        project.write("common.cfg", "-DLEVEL=2\n");
    });

    project.write("ignored.txt", "fun:other\n");
    let body = r#"exec clang -fsanitize=address -fsanitize-ignorelist=ignored.txt "$@""#;
    let wrapper = project.script("wrapper", body);
    let args = format!("-arch=sm_80 -ccbin {wrapper} -DLEVEL=1 -c a.c");
    notices(&mut project, &args, |project| {
        project.write("ignored.txt", "fun:get\n");
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_script_in_the_place_of_clangs_assembler() {
    let mut project = Project::new("");
    project.write("a.c", "__asm__(\".data; .long LEVEL\");\n");
    let body = format!(
        "exec {} --defsym LEVEL=$LEVEL \"$@\"",
        which("as").display()
    );
    let script = PathBuf::from(project.script("as", &body));
    let target = text(&succeed(&mut project.command("clang", "-dumpmachine")).stdout);
    symlink("as", script.with_file_name(format!("{}-as", target.trim()))).unwrap();
    let directory = script.parent().unwrap().display();
    let args =
        format!("-arch=sm_80 -ccbin clang -Xcompiler -fno-integrated-as,-B{directory} -c a.c");
    // The driver passes `-S` to its compiler proper, which is reason enough.
    for level in ["1", "2"] {
        project.set("LEVEL", level).bypasses(&args, "side output");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_directory_that_clang_searches_only_if_it_exists() {
    let mut project = Project::new("");
    let target = text(&succeed(&mut project.command("gcc", "-dumpmachine")).stdout);
    project.write("root/usr/include/level.h", "#define LEVEL 1\n");
    project.write("a.c", format!("#include <level.h>\n{LEVEL}"));
    let args = "-arch=sm_80 -ccbin clang -Xcompiler --sysroot=root -c a.c";
    project.caches(args);
    notices(&mut project, args, |project| {
        let header = format!("root/usr/include/{}/level.h", target.trim());
        project.write(header, "#define LEVEL 2\n");
    });
}
