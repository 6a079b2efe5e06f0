//! Headers are parsed once: by front ends that are kept and forked, and into precompiled headers.

mod forks;
mod keeping;
mod precompiled;

use crate::support::*;

/// cicc needs the module id while it parses `early`, and puts it into the PTX for the anonymous namespace.
const HEADER: &str = "#pragma once
namespace {
__device__ int counter;
struct Hidden { __device__ float operator()(float x) const { __shared__ float s[4]; s[threadIdx.x] = x; __syncthreads(); return s[counter]; } };
}
template <class T> struct Box { T item; __host__ __device__ T get() const { return item; } };
static __device__ __noinline__ float early(float x) { struct Local { float f; }; static Box<Local> last; last.item.f += x; return last.get().f; }
template <class F> __global__ void apply(float* v, F f) { *v = f(*v) + early(*v); }
";
const FIRST: &str = "#include \"common.h\"
void start(float* v) { apply<<<1, 1>>>(v, Hidden()); }
";
/// This source has a longer name, and comes to the header in another way.
const SECOND: &str = "// A licence,
// on two lines.

#include \"b_with_own_header.h\"
__global__ void place(const char** name, int* line) { *name = __FILE__; *line = __LINE__ * 3; }
void other(float* v) { apply<<<2, 1>>>(v, Hidden()); }
";

/// A project with two sources that share a header, in which both shortcuts are taken wherever they can be.
fn project() -> Project {
    let mut project = Project::new(FIRST);
    project.write("common.h", HEADER);
    project.write(
        "b_with_own_header.h",
        "#pragma once\n#include \"common.h\"\nint own();\n",
    );
    project.write("b_with_own_header.cu", SECOND);
    project.set("NVCACHE_SHORTCUTS", "always,-device-fingerprint");
    project
}

fn first(flags: &str) -> String {
    format!("-arch=sm_80 {flags} a.cu -o a.o")
}

fn second(flags: &str) -> String {
    format!("-arch=sm_80 {flags} b_with_own_header.cu -o b.o")
}

#[track_caller]
fn assert_spared(project: &Project, tools: &[&str]) {
    assert_eq!(project.spared(), tools, "{}", project.cli("explain"));
}

#[track_caller]
fn assert_explained(project: &Project, reason: &str) {
    let output = project.last_call()["output"].as_str().unwrap().to_owned();
    let explanation = project.cli(&format!("explain {output}"));
    assert!(explanation.contains(reason), "{explanation}");
}
