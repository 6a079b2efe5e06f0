//! This folder holds what the tests share: sample sources, a project to compile in, the oracle,
//! and servers.

mod dwarf;
mod elf;
mod gate;
mod journal;
pub mod oracle;
mod project;
pub mod services;
mod system;

pub use journal::assert_ran_no_stage;
pub use project::{Project, the_warning};
pub use system::{
    files_under, is_running, nvcache, nvcc, recent_architectures, signal, succeed, text,
    wait_until, which,
};

/// The arguments of the most common call.
pub const OBJECT: &str = "-arch=sm_80 -c a.cu -o a.o";
pub const SM80: &str = "-gencode arch=compute_80,code=sm_80";
pub const SM90: &str = "-gencode arch=compute_90,code=sm_90";

/// The external definitions of this source give it a stable module id, so nvcc repeats itself.
pub const KERNEL: &str = "#ifndef GAIN
#define GAIN 3
#endif
__global__ void amplify(float* v) { v[blockIdx.x] = v[blockIdx.x] * GAIN / 7.f; }
void start(float* v) { amplify<<<8, 1>>>(v); }
";

/// The front end warns about this line.
pub const WARNING: &str = "__device__ void idle() { int never_used; }\n";
