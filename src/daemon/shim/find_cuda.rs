//! This file leads CMake's FindCUDA module to a mirror.
//!
//! Unless the project has chosen a toolkit, FindCUDA looks for nvcc under `CUDA_TOOLKIT_ROOT`, asks
//! that for its toolkit, and then uses the nvcc in there. So `nvcache run` points the variable at a
//! mirror of its own, which names itself when it is asked. Setting `CUDA_NVCC_EXECUTABLE` would be
//! simpler, but would replace the compiler of a project that chose another toolkit.

use std::io::{self, Write};

use bstr::{BString, ByteSlice};

use crate::base::locate::{FIND_CUDA_VARIABLE, MIRRORS};
use crate::base::os::{Env, as_path, concat};

/// With these arguments, FindCUDA asks nvcc where its toolkit is.
const QUESTION: [&str; 2] = ["-v", "__cmake_determine_cuda"];

/// Names the mirror if the call is FindCUDA's question. The real nvcc answers afterwards, but CMake
/// takes the first answer.
pub fn answer_question(named: &[u8], args: &[BString], env: &Env) {
    if args == QUESTION
        && let Some(mirror) = env.get(FIND_CUDA_VARIABLE)
        && mirror.contains_str(MIRRORS)
        && as_path(named) == as_path(mirror).join("bin/nvcc")
    {
        let _ = io::stderr().write_all(&concat(&[b"#$ TOP=", mirror, b"\n"]));
    }
}
