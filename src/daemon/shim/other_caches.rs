//! This file lets nvcache work where ccache or sccache is installed too.
//!
//! Meson, ggml, vLLM and others put such a cache in front of the compiler if they find it on `PATH`.
//! So `nvcache run` puts a *stand-in* first on `PATH`: a link of that name to nvcache. A stand-in
//! caches the compilers that nvcache knows, and hands all else to the real cache.

use bstr::{BStr, BString};

use crate::base::locate;
use crate::base::os::{Env, as_path, file_name, is_executable};
use crate::config::Config;
use crate::plan::Compiler;

/// The caches that build systems look for.
pub const WITH_STAND_INS: &[&str] = &["ccache", "sccache"];

const CHOOSING_FOR_CUDA: &[&str] = &[
    "CMAKE_CUDA_COMPILER_LAUNCHER",
    "CUDACXX",
    "FLASHINFER_NVCC_LAUNCHER",
    "NVCC",
    "PYTORCH_NVCC",
];
const CHOOSING_FOR_HOST: &[&str] = &[
    "CMAKE_C_COMPILER_LAUNCHER",
    "CMAKE_CXX_COMPILER_LAUNCHER",
    "CC",
    "CXX",
];

pub fn is_stand_in(program: &[u8]) -> bool {
    WITH_STAND_INS.iter().any(|name| file_name(program) == name)
}

/// Returns whether the text holds the path of another cache, as `-DCMAKE_C_COMPILER_LAUNCHER=/bin/ccache` does.
pub fn is_named_by_path_in(text: &[u8]) -> bool {
    let mut words = text.split(|byte| b" =;'\"".contains(byte));
    words.any(|word| word.starts_with(b"/") && is_stand_in(word) && is_executable(as_path(word)))
}

/// Returns each variable in which the user has put another cache before this compiler, with that
/// cache's name.
pub fn chosen_for(compiler: Compiler, env: &Env) -> Vec<(&'static str, &BStr)> {
    let variables = match compiler {
        Compiler::Host => CHOOSING_FOR_HOST,
        Compiler::Nvcc | Compiler::Ptxas => CHOOSING_FOR_CUDA,
    };
    let mut chosen = Vec::new();
    for &variable in variables {
        // CMake's lists have semicolons between their words.
        let value = env.get(variable).unwrap_or_default();
        let mut names = value.split(|byte| b" ;".contains(byte)).map(file_name);
        let cache = names.find(|name| locate::is_launcher(name) && *name != "nvcache");
        chosen.extend(cache.map(|cache| (variable, cache)));
    }
    chosen
}

/// Returns whether a call of a stand-in is for nvcache to cache.
pub(super) fn is_ours(stand_in: &BString, compiler: Compiler, config: &Config, env: &Env) -> bool {
    let mut chosen = chosen_for(compiler, env).into_iter();
    let is_chosen = chosen.any(|(_, cache)| cache == file_name(stand_in));
    let is_left_to_others = compiler == Compiler::Host && !config.caches_host_compilers();
    !config.disable && !is_chosen && !is_left_to_others
}
