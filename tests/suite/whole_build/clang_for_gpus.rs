//! HIP, and CUDA under clang, are cached as whole calls.

use crate::support::oracle::notices;
use crate::support::*;

/// It needs no header of a toolkit, and so compiles in a moment.
const SOURCE: &str = "#ifdef __gfx90a__
#include \"second.h\"
#else
#define GAIN 1
#endif
extern \"C\" int hipLaunchKernel(...);
__attribute__((device)) int gain() { return GAIN; }
__attribute__((device, used)) int (*pointer)() = gain;
";

#[test]
#[ignore = "needs hipcc: run integration/test"]
fn every_pass_and_the_device_libraries_count() {
    let mut project = Project::for_compiler("clang++-15");
    project.write("a.hip", SOURCE);
    project.write("second.h", "#define GAIN 2\n");
    let args = "--offload-arch=gfx906 --offload-arch=gfx90a -nogpuinc -nogpulib -MD -c a.hip";
    project.caches(args);
    notices(&mut project, args, |project| {
        project.write("second.h", "#define GAIN 3\n")
    });

    let make_library = |project: &Project, value: u32| {
        project.write(
            "library.c",
            format!("int from_library(void) {{ return {value}; }}\n"),
        );
        let flags = "-x c -target amdgcn-amd-amdhsa -mcpu=gfx906 -nogpulib -emit-llvm -c library.c -o library.bc";
        succeed(&mut project.command(&project.nvcc, flags));
        project.write("settled", "");
    };
    make_library(&project, 1);
    let user = "extern \"C\" __attribute__((device)) int from_library();\n";
    project.write(
        "a.hip",
        format!(
            "{user}{}",
            SOURCE.replace("return GAIN", "return from_library()")
        ),
    );
    let args = "--offload-arch=gfx906 -nogpuinc --hip-device-lib-path=. --hip-device-lib=library.bc -c a.hip";
    notices(&mut project, args, |project| make_library(project, 2));
    assert!(project.stats()["calls_by_language"]["HIP"]["hit"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs hipcc: run integration/test"]
fn hipcc_is_asked_for_its_command_each_time() {
    let mut project = Project::for_compiler("hipcc");
    project.write(
        "a.hip",
        "#include <hip/hip_runtime.h>\n__global__ void k(float* v) { *v = GAIN; }\n",
    );
    project.set("HIPCC_COMPILE_FLAGS_APPEND", "-DGAIN=1");
    let args = "--offload-arch=gfx906 '-DTEXT=\"a b\"' -c a.hip -o a.o";
    notices(&mut project, args, |project| {
        project.set("HIPCC_COMPILE_FLAGS_APPEND", "-DGAIN=2");
    });
    project.write("a.hip", "broken\n");
    project.fails_the_same(args);
    project.bypasses("--version", "not a compile");
    assert!(project.cli("env").contains("CMAKE_HIP_COMPILER_LAUNCHER"));
}

#[test]
#[ignore = "needs a CUDA toolkit and clang: run integration/test"]
fn cuda_runs_the_toolkits_programs() {
    let mut project = Project::for_compiler("clang++-15");
    let ptxas = nvcc().with_file_name("ptxas");
    let source = "#ifdef __CUDA_ARCH__\n#include \"device.h\"\n#endif\n";
    project.write("a.cu", source);
    project.write("device.h", "__attribute__((device)) int gain = 1;\n");
    let flags = "--cuda-gpu-arch=sm_80 -nocudainc -nocudalib --cuda-device-only";
    let args = format!(
        "{flags} --ptxas-path={} -c a.cu -o a.cubin",
        ptxas.display()
    );
    notices(&mut project, &args, |project| {
        project.write("device.h", "__attribute__((device)) int gain = 2;\n");
    });

    // A script could run any ptxas.
    let script = project.script("ptxas", &format!("true\nexec {} \"$@\"", ptxas.display()));
    project.bypasses(
        format!("{flags} --ptxas-path={script} -c a.cu -o a.cubin"),
        "unknown compiler",
    );
}
