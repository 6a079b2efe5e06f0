//! Objects that link with plain nvcc link through nvcache, and keep their types apart, although they
//! come from one source and are written to one path.

use std::fs;

use crate::support::*;

/// The source has no external definition, and its type can be seen from outside.
const PLUGIN: &str = "#include <typeinfo>
#include \"size.h\"
void enrol(const std::type_info&, const char*);
template <class T> const char* name() { return __PRETTY_FUNCTION__; }
static __device__ int count;
namespace {
struct Plugin { char data[SIZE]; };
__global__ void k(Plugin* p) { p->data[0] = ++count; }
void* volatile kernel = (enrol(typeid(Plugin), name<Plugin>()), (void*)k);
}
";

/// The program succeeds if it has been given two types with two names.
const MAIN: &str = "#include <cstring>
#include <typeinfo>
static const std::type_info* types[2];
static const char* names[2];
static int count;
void enrol(const std::type_info& type, const char* name) { types[count] = &type; names[count++] = name; }
int main() { return count != 2 || *types[0] == *types[1] || !strcmp(names[0], names[1]); }
";

/// Every object has a label `fatbinData`, so two can be linked only by their machine code.
const WITHOUT_LTO: &str = "-Xcompiler -fno-lto";

/// Compiles `source` once in each repository, with that size, and moves the output away.
fn compile_twice(project: &Project, flags: &str, source: &str, variants: [(&str, u32); 2]) {
    for (number, (repository, size)) in variants.into_iter().enumerate() {
        project.write(format!("{repository}/.git/HEAD"), "");
        project.write(format!("{repository}/a.cu"), source);
        project.write(
            format!("{repository}/size.h"),
            format!("#define SIZE {size}\n"),
        );
        let mut compile = project.launcher(format!("-arch=sm_80 {flags} a.cu -o out"));
        succeed(compile.current_dir(project.path(repository)));
        let output = project.path(format!("{repository}/out"));
        fs::rename(output, project.path(format!("{number}.o"))).unwrap();
    }
}

#[track_caller]
fn assert_two_types(project: &Project, flags: &str) {
    project.write("main.cpp", MAIN);
    let libraries = nvcc().parent().unwrap().with_file_name("lib");
    let link = format!(
        "-arch=sm_80 {flags} 0.o 1.o main.cpp -L{} -o app",
        libraries.display()
    );
    succeed(&mut project.command(nvcc(), link));
    succeed(&mut project.command(project.path("app"), ""));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn equal_objects_and_objects_that_differ_in_a_header() {
    for (mode, link_flags, outcome_of_repeat) in [
        ("-c", "", "hit"),
        ("-dc", "", "hit"),
        ("-g -ccbin clang++ -c", "", "hit"),
        (
            "-Xcompiler -flto,-ffat-lto-objects -dc",
            WITHOUT_LTO,
            "partial",
        ),
        ("-dlto -dc", "-dlto", "bypassed"),
    ] {
        let project = Project::new("");
        compile_twice(&project, mode, PLUGIN, [("one", 1), ("one", 1)]);
        assert_eq!(project.last_call()["outcome"], outcome_of_repeat, "{mode}");
        assert_two_types(&project, link_flags);
        if !mode.contains(' ') {
            compile_twice(&project, mode, PLUGIN, [("one", 1), ("one", 2)]);
            assert_two_types(&project, link_flags);
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn equal_objects_from_two_repositories() {
    // The variable gives nvcc's id a steady ending, but the host linker does not see it.
    let steady = format!("__constant__ int scale = 1;\n{PLUGIN}");
    for (mode, source, link_flags, is_shared) in [
        ("-dc", PLUGIN, "", true),
        ("-c", &steady, "", true),
        (
            "-Xcompiler -flto,-ffat-lto-objects -c",
            &steady,
            WITHOUT_LTO,
            false,
        ),
    ] {
        let mut project = Project::new("");
        project.set("NVCACHE_BASEDIRS", "auto");
        compile_twice(&project, mode, source, [("one", 1), ("two", 1)]);
        assert_eq!(project.ran().is_empty(), is_shared, "{mode}");
        assert_two_types(&project, link_flags);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn equal_relocatable_cubins() {
    let project = Project::new("");
    compile_twice(
        &project,
        "-rdc=true -cubin",
        PLUGIN,
        [("one", 1), ("one", 1)],
    );
    project.assert_direct_hit();
    for number in [0, 1] {
        let [object, cubin] =
            ["o", "cubin"].map(|ending| project.path(format!("{number}.{ending}")));
        fs::rename(object, cubin).unwrap();
    }
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -dlink -cubin 0.cubin 1.cubin"));
}
