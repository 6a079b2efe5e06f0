//! A device link is cached, and depends on every object and library that nvlink reads.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::oracle::notices;
use crate::support::*;

const CALLER: &str = "__device__ int value();\n__global__ void k(int* out) { *out = value(); }\n";

fn compile(project: &Project, flags: &str, name: &str, source: &str) {
    project.write(format!("{name}.cu"), source);
    succeed(&mut project.command(nvcc(), format!("{flags} -dc {name}.cu -o {name}.o")));
}

fn define_value(project: &Project, flags: &str, value: u32) {
    let source = format!("__device__ int value() {{ return {value}; }}\n");
    compile(project, flags, "value", &source);
}

fn project(flags: &str) -> Project {
    let project = Project::new("");
    compile(&project, flags, "caller", CALLER);
    define_value(&project, flags, 1);
    project
}

fn archive(project: &Project, options: &str, path: &str) {
    project.write(path, "");
    fs::remove_file(project.path(path)).unwrap();
    succeed(&mut project.command("ar", format!("{options} {path} value.o")));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn every_form_of_output_is_a_hit() {
    let architectures = format!("{SM80} {SM90}");
    let project = project(&architectures);
    for flags in [
        "",
        "-o link.o -shared -Xcompiler -fPIC -g -t2",
        "-fatbin",
        "-Xnvlink -v",
    ] {
        project.caches(format!("{architectures} -dlink caller.o value.o {flags}"));
    }
    project.caches("-arch=sm_80 -dlink -cubin caller.o value.o");
    project.fails_the_same("-arch=sm_80 -dlink caller.o");
    project.fails_the_same("-arch=sm_80 -dlink caller.o missing.o");
    // The compiles of a link's own sources are cached, and the link itself then runs.
    project.same("-arch=sm_80 -dlink -rdc=true caller.cu value.o");
    project.same("-arch=sm_80 -dlink -rdc=true caller.cu value.o");
    assert!(project.reused().contains(&"cicc".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_lto_a_new_object_or_a_new_timestamp_is_seen() {
    let flags = "-arch=sm_80 -dlto -lineinfo";
    let mut project = project(flags);
    let args = format!("{flags} -dlink caller.o value.o");
    project.caches(&args);
    notices(&mut project, &args, |project| {
        define_value(project, flags, 2)
    });
    // CUDA 12 writes a source's timestamp into the line table.
    let source = fs::File::open(project.path("value.cu")).unwrap();
    source
        .set_modified(SystemTime::now() - Duration::from_secs(999))
        .unwrap();
    project.same(&args);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_library_is_followed_wherever_nvlink_finds_it() {
    let flags = "-arch=sm_80";
    let mut project = project(flags);
    let mut value = 1;
    let mut replace = |project: &Project, options: &str, path: &str| {
        value += 1;
        define_value(project, flags, value);
        archive(project, options, path);
    };
    replace(&project, "rcs", "last/libvalue.a");
    project.set("LIBRARY_PATH", "last");
    let args = "-arch=sm_80 -dlink caller.o -Lfirst -Lsecond -lvalue -lmissing";
    for path in ["last/libvalue.a", "second/libvalue.a", "first/libvalue.a"] {
        notices(&mut project, args, |project| replace(project, "rcs", path));
    }
    // nvlink passes over an archive that has nothing for it.
    project.write("first/libvalue.a", "!<arch>\n");
    notices(&mut project, args, |project| {
        replace(project, "rcs", "second/libvalue.a")
    });
    // nvlink takes a shared library before any archive, and reads nothing of it.
    project.write("last/libvalue.so", "");
    project.fails_the_same(args);

    archive(&project, "rcsT", "thin.a");
    notices(
        &mut project,
        "-arch=sm_80 -dlink caller.o thin.a",
        |project| {
            define_value(project, flags, 9);
        },
    );
}
