//! After an upgrade, the current program reuses the stages that a release's program stored. Its
//! records of whole calls are unsound, and are not used.

use std::path::Path;

use super::fixture::{RELEASE_0_2, released_program};
use crate::support::oracle::{Observation, assert_same, assert_succeeded};
use crate::support::services::{Kind, Service};
use crate::support::*;

const EVERY_COMPILER: [&str; 4] = ["cicc", "cudafe++", "host compile", "ptxas"];

/// Each build of nvcache has a server of its own, so the one that goes out of use is stopped.
fn switch_to(project: &mut Project, program: &Path) {
    project.cli("--stop-server");
    project.program = program.to_owned();
}

#[track_caller]
fn compile(project: &Project, args: &str) -> Observation {
    let facts = project.observe(&mut project.launcher(args));
    assert_succeeded(&facts);
    facts
}

/// Writes the sources into a checkout, enters it, and returns the arguments that compile them.
fn enter_checkout(project: &mut Project, name: &str) -> String {
    project.dir = project.home.path().join(name);
    project.write("a.cu", format!("#include <idle.h>\n{KERNEL}"));
    project.write("inc/idle.h", "__device__ void idle() {}\n");
    let checkout = project.dir.display();
    format!("-arch=sm_80 -MD -DUNUSED -I{checkout}/inc -c {checkout}/a.cu -o a.o")
}

/// The current program finds each stage of a call, before and after an edit.
fn assert_reused(mut project: Project, later_checkout: &str) {
    switch_to(&mut project, &released_program());
    let args = enter_checkout(&mut project, "first");
    compile(&project, &args);
    assert_eq!(project.ran(), EVERY_COMPILER);
    let args = enter_checkout(&mut project, later_checkout);
    let expected = compile(&project, &args);

    switch_to(&mut project, &nvcache());
    assert_same(&expected, &compile(&project, &args), "the same call");
    assert_eq!(project.last_call()["direct"], false);
    assert_eq!(project.reused(), EVERY_COMPILER);

    project.write("a.cu", format!("// New.\n#include <idle.h>\n{KERNEL}"));
    assert_same(&expected, &compile(&project, &args), "the comment edit");
    assert_eq!(project.reused(), EVERY_COMPILER);
    assert!(project.ran().is_empty(), "{}", project.last_call());
}

#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.1.0: run integration/test"]
fn in_one_directory() {
    assert_reused(Project::new(""), "first");
}

#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.1.0: run integration/test"]
fn across_checkouts_with_base_directories() {
    let mut project = Project::new("");
    project.write("../first/.git/HEAD", "");
    project.write("../second/.git/HEAD", "");
    project.set("NVCACHE_BASEDIRS", "auto");
    assert_reused(project, "second");
}

/// Line numbers and paths enter these keys, so a comment edit would miss.
#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.1.0: run integration/test"]
fn with_debug_information() {
    for bases in ["", "auto"] {
        let mut project = Project::new(KERNEL);
        project.write(".git/HEAD", "");
        project.set("NVCACHE_BASEDIRS", bases);
        project.write("a.cu", format!("{KERNEL}{WARNING}"));
        // Under bases, a relocatable object has other digits in its module id than the release gave it.
        let mode = if bases.is_empty() { "-dc" } else { "-c" };
        let args = &format!("-arch=sm_80 -g -lineinfo {mode} a.cu");
        switch_to(&mut project, &released_program());
        let expected = compile(&project, args);

        switch_to(&mut project, &nvcache());
        assert_same(&expected, &compile(&project, args), "the same call");
        assert_eq!(project.reused(), EVERY_COMPILER, "bases: {bases:?}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.2.0: run integration/test"]
fn the_device_code_of_release_0_2_is_reused() {
    let without_definition = "template <int N> __global__ void k(int* p) { *p = N; }
        template __global__ void k<1>(int*);\n";
    let with_thrust = format!("#include <thrust/device_ptr.h>\n{KERNEL}");
    for (source, flags, bases) in [
        (without_definition, "-c", ""),
        (KERNEL, "-ptx", ""),
        (KERNEL, "-g -lineinfo -dc", "auto"),
        (&with_thrust, "-c", ""),
        (&with_thrust, "-c", "auto"),
    ] {
        let mut project = Project::new(source);
        project.set("NVCACHE_BASEDIRS", bases);
        let args = format!("-arch=sm_80 {flags} a.cu");
        switch_to(&mut project, &RELEASE_0_2.program());
        compile(&project, &args);

        switch_to(&mut project, &nvcache());
        compile(&project, &args);
        let ran = project.ran();
        let is_device_compiler = |tool: &String| tool == "cicc" || tool == "ptxas";
        assert!(
            !ran.iter().any(is_device_compiler),
            "{args} {bases}: {ran:?}"
        );
        assert!(project.reused().contains(&"cicc".into()), "{args} {bases}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and the program of release 0.1.0: run integration/test"]
fn ptxas_called_directly() {
    let mut project = Project::new(KERNEL);
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -ptx a.cu"));
    project.nvcc = nvcc().with_file_name("ptxas");
    let args = "-v -arch=sm_80 a.ptx -o a.cubin";
    switch_to(&mut project, &released_program());
    let expected = compile(&project, args);

    switch_to(&mut project, &nvcache());
    assert_same(&expected, &compile(&project, args), args);
    assert_eq!(project.last_call()["outcome"], "hit");
}

/// The release reached Redis through another library, which chose the names of the keys.
#[test]
#[ignore = "needs a CUDA toolkit, servers and the program of release 0.1.0: run integration/test"]
fn through_redis() {
    let service = Service::start(Kind::Redis);
    let on_fresh_machine = |program: &Path| {
        let mut project = Project::new(KERNEL);
        let base = project.dir.clone();
        service.serve(project.set("NVCACHE_BASEDIRS", base));
        switch_to(&mut project, program);
        (compile(&project, OBJECT), project.reused())
    };
    let (expected, _) = on_fresh_machine(&released_program());
    let (got, reused) = on_fresh_machine(&nvcache());
    assert_same(&expected, &got, "the release's entries");
    assert_eq!(reused, EVERY_COMPILER);
}
