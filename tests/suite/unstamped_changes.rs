//! A record ends with a change that shows in no timestamp, or in no file that the call names.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use crate::support::oracle::notices;
use crate::support::*;

const COMPILE: &str = "-c a.c";

fn project(compiler: &str, source: &str) -> Project {
    let mut project = Project::without_toolkit();
    project.nvcc = which(compiler);
    project.write("a.c", format!("{source}\nint n = N;\n"));
    project
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_write_through_a_mapping() {
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    for directory in [None, Some(in_memory.path())] {
        let mut project = project("gcc", "#include <n.h>");
        let directory = directory.map_or(project.dir.clone(), Into::into);
        let header = directory.join("n.h");
        project.write(header.to_str().unwrap(), "#define N 0\n");
        // The program puts the first character of each line in place of the value, and echoes it.
        project.write(
            "../writer.c",
            "#include <fcntl.h>\n#include <stdio.h>\n#include <sys/mman.h>\n#include <unistd.h>
            int main(int count, char** words) {
                int file = open(words[1], O_RDWR);
                char line[9], *text = mmap(0, 12, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
                close(file);
                while (fgets(line, 9, stdin)) { text[10] = line[0]; fputs(line, stdout); fflush(stdout); }
            }\n",
        );
        succeed(&mut project.command("gcc", "../writer.c -o ../writer"));
        let mut writer = project.command(project.path("../writer"), "");
        let writer = writer
            .arg(header)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut writer = writer.spawn().unwrap();
        let mut echoes = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut values = writer.stdin.take().unwrap();
        let mut put = |project: &Project, value: u32| {
            writeln!(values, "{value}").unwrap();
            echoes.next().unwrap().unwrap();
            project.write("../tick", "");
        };

        put(&project, 1);
        let args = format!("-I{} {COMPILE}", directory.display());
        notices(&mut project, &args, |project| put(project, 2));
        drop(values);
        writer.wait().unwrap();
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_link_that_only_a_macro_names() {
    let by_macro = "#define NAME <current.h>\n#include NAME";
    // In the second source, `#pragma once` hides that the macro's header is read at all.
    for source in [by_macro.into(), format!("#include <1.h>\n{by_macro}")] {
        for compiler in ["gcc", "clang"] {
            let mut project = project(compiler, &source);
            for number in [1, 2] {
                let header = format!("#pragma once\n#undef N\n#define N {number}\n");
                project.write(format!("include/{number}.h"), header);
            }
            let link = project.path("include/current.h");
            symlink("1.h", &link).unwrap();
            project.write("../tick", "");
            let args = format!("-isystem {} {COMPILE}", project.path("include").display());
            project.caches(&args);
            notices(&mut project, &args, |_| {
                fs::remove_file(&link).unwrap();
                symlink("2.h", &link).unwrap();
            });
        }
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_spec_file_anywhere_below_the_library_path() {
    let ask = |flag| text(&succeed(std::process::Command::new("gcc").arg(flag)).stdout);
    let (machine, version) = (ask("-dumpmachine"), ask("-dumpversion"));
    let specs = ask("-dumpspecs").replace("*cpp:\n", "*cpp:\n-DN=2 ");
    for below in [".".into(), format!("{}/{}", machine.trim(), version.trim())] {
        let mut project = project("gcc", "#ifndef N\n#define N 1\n#endif");
        project.write(format!("lib/{below}/keep"), "");
        project.set("LIBRARY_PATH", project.path("lib"));
        notices(&mut project, COMPILE, |project| {
            project.write(format!("lib/{below}/specs"), &specs);
        });
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_preloaded_library_is_replaced() {
    for name in ["../preload.so", "preload.so"] {
        let mut project = project("gcc", "#include <n.h>");
        let make_library = |project: &Project, number: u32| {
            project.write(format!("{number}/n.h"), format!("#define N {number}\n"));
            let code = format!("setenv(\"CPATH\", \"{number}\", 1);");
            let start = format!("__attribute__((constructor)) static void start() {{ {code} }}");
            project.write("../preload.c", format!("#include <stdlib.h>\n{start}\n"));
            succeed(&mut project.command("gcc", "-shared -fPIC ../preload.c -o ../new.so"));
            fs::rename(project.path("../new.so"), project.path("../preload.so")).unwrap();
            project.write("../tick", "");
        };
        make_library(&project, 1);
        let preload = if name.contains('/') {
            project.path(name)
        } else {
            name.into()
        };
        let home = project.path("..");
        project
            .set("LD_LIBRARY_PATH", home)
            .set("LD_PRELOAD", preload);
        notices(&mut project, COMPILE, |project| make_library(project, 2));
    }
}
