//! This file lets nvcache work where ccache or sccache is installed too.
//!
//! Meson, ggml, vLLM and others put such a cache in front of the compiler if they find it on `PATH`.
//! So `nvcache run` puts a *stand-in* first on `PATH`: a link of that name to nvcache. A stand-in
//! caches what nvcache can, and hands every other call to the real cache.

use bstr::{BStr, BString};

use crate::base::locate;
use crate::base::os::{Env, as_path, file_name, is_executable};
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
    "CMAKE_HIP_COMPILER_LAUNCHER",
    "CC",
    "CXX",
];
/// Each of these asks its cache for what nvcache would not do: to run another compiler or a further
/// launcher, or to compile afresh.
const SPECIAL_REQUESTS: &[&str] = &[
    "CCACHE_CC",
    "CCACHE_COMPILER",
    "CCACHE_DISABLE",
    "CCACHE_EXTRAFILES",
    "CCACHE_PATH",
    "CCACHE_PREFIX",
    "CCACHE_RECACHE",
    "SCCACHE_RECACHE",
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

/// Returns the variable, if there is one, by which the user wants a stand-in's call to reach the real cache.
pub(super) fn variable_asking_for(
    stand_in: &BString,
    compiler: Compiler,
    env: &Env,
) -> Option<&'static str> {
    let cache = file_name(stand_in);
    let mut choices = chosen_for(compiler, env).into_iter();
    let choice = choices.find_map(|(variable, chosen)| (chosen == cache).then_some(variable));
    let is_asked = |variable: &&str| {
        variable.as_bytes().starts_with(&cache.to_ascii_uppercase())
            && env.non_empty(variable).is_some()
    };
    choice.or_else(|| SPECIAL_REQUESTS.iter().copied().find(is_asked))
}
