//! This file chooses the environment variables that put nvcache into any build. `nvcache env`
//! prints them, and `nvcache run` starts a command with them.
//!
//! Some build systems take a launcher from a variable. The others are pointed at a mirror of the
//! toolkit, in which `nvcc` is a link to nvcache, and at such links for the C and C++ compilers.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::{BStr, BString, ByteSlice};

use super::args::Setup;
use super::compiler_links::{self, Programs};
use super::mirror::{self, Mirrors};
use crate::config::Config;
use crate::locate::{self, FIND_CUDA_VARIABLE};
use crate::os::{Env, as_bytes, as_path, concat, file_name, is_executable};
use crate::shim::{self, other_caches};
use crate::wire::Compiler;

const CUDA_LAUNCHERS: &[&str] = &["CMAKE_CUDA_COMPILER_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"];
const HOST_LAUNCHERS: &[&str] = &["CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"];

/// Each of these names a toolkit's directory.
pub const TOOLKIT_VARIABLES: &[&str] = &["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
/// Triton has a second ptxas, for Blackwell GPUs.
const BLACKWELL_VARIABLE: &str = "TRITON_PTXAS_BLACKWELL_PATH";
const BLACKWELL_PTXAS: &str = "ptxas-blackwell";

pub const NVCC_NOT_FOUND: &str = "nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda";

/// Prints the variables as shell commands, or with `github` as lines for `$GITHUB_ENV`.
pub fn print(config: &Config, env: &Env, setup: &Setup, github: bool) -> Result<()> {
    let mut text = Vec::new();
    for (name, value) in variables(config, env, setup)?.0 {
        let path_file = env
            .non_empty("GITHUB_PATH")
            .filter(|_| github && name == "PATH");
        if let Some(path_file) = path_file {
            extend_github_path(as_path(path_file), &value)
                .with_context(|| format!("cannot write to {path_file}"))?;
            continue;
        }
        let line = if github {
            ensure!(
                !value.contains(&b'\n'),
                "{name} holds a newline, which $GITHUB_ENV cannot take"
            );
            concat(&[&name, b"=", &value, b"\n"])
        } else {
            let quoted = shlex::bytes::try_quote(&value)?;
            concat(&[b"export ", &name, b"=", &quoted, b"\n"])
        };
        text.extend_from_slice(&line);
    }
    io::stdout().write_all(&text)?;
    Ok(())
}

/// A whole `PATH` in `$GITHUB_ENV` would end up behind what other steps add, and is wrong in an action
/// that has a container of its own. The runner puts each line of this file before the earlier ones.
fn extend_github_path(file: &Path, path: &[u8]) -> io::Result<()> {
    let is_ours = |directory: &&[u8]| {
        directory.contains_str(locate::MIRRORS) || directory.contains_str(locate::COMPILER_LINKS)
    };
    let mut file = OpenOptions::new().append(true).create(true).open(file)?;
    for directory in path.rsplit_str(":").filter(is_ours) {
        file.write_all(&concat(&[directory, b"\n"]))?;
    }
    Ok(())
}

/// Returns the variables to set on top of `env`, and makes the mirrors that they name.
pub fn variables(config: &Config, env: &Env, setup: &Setup) -> Result<Env> {
    let cwd = std::env::current_dir()?;
    let mut variables = Env::default();
    let mut launcher = std::env::current_exe()?;
    let takes_host_calls = config.host_compilers && !has_host_launcher(env);
    let linked = Mirrors::open(env).and_then(|mirrors| {
        launcher = mirrors.launcher.clone();
        add_links(&mut variables, &mirrors, takes_host_calls, env, &cwd)?;
        add_toolkit_variables(&mut variables, &mirrors, env, &cwd)
    });

    let host_launchers = HOST_LAUNCHERS.iter().filter(|_| config.host_compilers);
    for name in CUDA_LAUNCHERS.iter().chain(host_launchers) {
        if chosen_launcher(name, env).is_none() && !is_beside_chosen_cache(name, env) {
            variables.set(name, as_bytes(&launcher));
        }
    }
    let chosen = [Compiler::Nvcc, Compiler::Host].map(|kind| other_caches::chosen_for(kind, env));
    for (variable, cache) in chosen.concat() {
        shim::warn(&format!(
            "{variable} names {cache}, so nvcache leaves those calls to it"
        ));
    }

    if let Some(chosen_ptxas) = &setup.ptxas {
        // Triton brings its own ptxas, so its users may well have no nvcc to mirror.
        let ptxas = find_ptxas(chosen_ptxas.as_deref(), env, &cwd);
        let for_blackwell = find_blackwell_ptxas(ptxas.as_deref(), env, &cwd);
        let is_enough = ptxas.is_some() || (chosen_ptxas.is_none() && for_blackwell.is_some());
        ensure!(is_enough, "ptxas is not found");
        for (name, program) in [
            ("TRITON_PTXAS_PATH", ptxas),
            (BLACKWELL_VARIABLE, for_blackwell),
        ] {
            if let Some(program) = program {
                variables.set(name, as_bytes(&Mirrors::open(env)?.of_ptxas(&program)?));
            }
        }
    } else if let Err(error) = linked {
        // The launcher variables work without a mirror, so the build can go on.
        shim::warn(&format!(
            "only CMake and FlashInfer will have their CUDA compiles cached: {error}"
        ));
    }
    Ok(variables)
}

/// The value of a launcher's variable, unless it is unset or names nvcache.
fn chosen_launcher<'a>(variable: &str, env: &'a Env) -> Option<&'a BStr> {
    env.non_empty(variable)
        .filter(|value| file_name(value) != "nvcache")
}

/// With `CC="ccache gcc"`, CMake would put a launcher for C in front of ccache.
fn is_beside_chosen_cache(variable: &str, env: &Env) -> bool {
    let compiler = match variable {
        "CMAKE_C_COMPILER_LAUNCHER" => "CC",
        "CMAKE_CXX_COMPILER_LAUNCHER" => "CXX",
        _ => return false,
    };
    let mut chosen = other_caches::chosen_for(Compiler::Host, env).into_iter();
    chosen.any(|(variable, _)| variable == compiler)
}

/// A launcher that the user chose for C or C++ must find the real compilers, and no links.
fn has_host_launcher(env: &Env) -> bool {
    let mut launchers = HOST_LAUNCHERS.iter();
    launchers.any(|name| chosen_launcher(name, env).is_some())
        || !other_caches::chosen_for(Compiler::Host, env).is_empty()
}

/// Puts links for the C and C++ compilers and stand-ins for other caches on `PATH`. A variable that
/// names one of those programs by its path gets the path of a link.
fn add_links(
    variables: &mut Env,
    mirrors: &Mirrors,
    takes_host_calls: bool,
    env: &Env,
    cwd: &Path,
) -> io::Result<()> {
    let mut programs = Programs::new();
    for &cache in other_caches::WITH_STAND_INS {
        let real = locate::which(cache.as_bytes(), env, cwd);
        programs.extend(real.map(|real| (cache.into(), real)));
    }
    let mut by_path = Vec::new();
    if takes_host_calls {
        programs.extend(compiler_links::compilers_on_path(env, cwd));
        by_path.extend(["CC", "CXX"]);
    }
    if !programs.is_empty() {
        let directory = compiler_links::directory_of(mirrors, &programs)?;
        variables.set("PATH", path_starting_with(&directory, env));
    }

    // Cargo's `cc` puts the cache that `RUSTC_WRAPPER` names in front of its compilers too.
    for name in by_path.into_iter().chain(["RUSTC_WRAPPER"]) {
        let value = env.get(name).unwrap_or_default();
        let (program, flags) = value.split_at(value.find_byte(b' ').unwrap_or(value.len()));
        let has_link = locate::is_host_compiler(program) || other_caches::is_stand_in(program);
        if program.starts_with(b"/")
            && has_link
            && let Some(real) = locate::which(program, env, cwd)
        {
            let link = compiler_links::of_program(mirrors, &real)?;
            // Builds split the variable into words, each in its own way.
            if !as_bytes(&link).contains(&b' ') {
                variables.set(name, concat(&[as_bytes(&link), flags]));
            }
        }
    }
    Ok(())
}

/// Finds the ptxas that the user chose, or else Triton's, or else the toolkit's.
fn find_ptxas(chosen: Option<&Path>, env: &Env, cwd: &Path) -> Option<PathBuf> {
    if let Some(named) = chosen.map(as_bytes).or(env.non_empty("TRITON_PTXAS_PATH")) {
        return locate::real_compiler(named, env, cwd);
    }
    let beside_nvcc = locate::real_compiler(b"nvcc", env, cwd)?.with_file_name("ptxas");
    is_executable(&beside_nvcc).then_some(beside_nvcc)
}

/// Finds the one that is set, or else the one beside Triton's other ptxas.
fn find_blackwell_ptxas(ptxas: Option<&Path>, env: &Env, cwd: &Path) -> Option<PathBuf> {
    match env.non_empty(BLACKWELL_VARIABLE) {
        Some(named) => locate::real_compiler(named, env, cwd),
        None => Some(ptxas?.with_file_name(BLACKWELL_PTXAS)).filter(|it| is_executable(it)),
    }
}

/// Points each variable that names a toolkit at the mirror of that same toolkit. A variable that is
/// unset gets the default toolkit's mirror.
fn add_toolkit_variables(
    variables: &mut Env,
    mirrors: &Mirrors,
    env: &Env,
    cwd: &Path,
) -> io::Result<()> {
    let mirror_of = |nvcc: &[u8]| match locate::real_compiler(nvcc, env, cwd) {
        Some(real) => mirrors.of_toolkit(&real).map(Some),
        None => Ok(None),
    };
    let users_nvcc = env.non_empty("NVCC");
    let users_mirror = match users_nvcc {
        Some(nvcc) if file_name(nvcc) == "nvcc" => mirror_of(nvcc)?,
        _ => None,
    };
    let Some(default_mirror) = mirror_of(b"nvcc")?.or(users_mirror.clone()) else {
        return Err(io::Error::other(NVCC_NOT_FOUND));
    };

    let mut home_mirror = None;
    for name in TOOLKIT_VARIABLES {
        if let Some(toolkit) = env.non_empty(name)
            && let Some(mirror) = mirror_of(&nvcc_in(toolkit))?
        {
            variables.set(name, toolkit_to_name(&mirror));
            home_mirror = home_mirror.or(Some(mirror).filter(|_| *name != "CUDA_ROOT"));
        }
    }
    let is_home_foreign =
        env.non_empty("CUDA_HOME").is_some() && variables.get("CUDA_HOME").is_none();
    let home_mirror = home_mirror.unwrap_or_else(|| default_mirror.clone());
    if !is_home_foreign {
        variables.set("CUDA_HOME", toolkit_to_name(&home_mirror));
        if env.non_empty("PYTORCH_NVCC").is_none() {
            variables.set("PYTORCH_NVCC", nvcc_in(as_bytes(&home_mirror)));
        }
    }
    if let Some(nvcc) = nvcc_of_find_cuda(env, cwd) {
        let mirror = mirrors.for_find_cuda(&nvcc)?;
        // conda's nvcc names another directory as its toolkit, and only that has the headers.
        let has_headers = mirror.join("include/cuda_runtime.h").exists();
        if has_headers && !mirror::has_system_headers(&mirror) {
            variables.set(FIND_CUDA_VARIABLE, as_bytes(&mirror));
        }
    }
    // An `NVCC` that names anything else, such as a user's wrapper, is left alone.
    if let Some(mirror) = &users_mirror {
        variables.set("NVCC", nvcc_in(as_bytes(mirror)));
    } else if users_nvcc.is_none() {
        variables.set("NVCC", nvcc_in(as_bytes(&default_mirror)));
    }
    for name in ["CUDACXX", "CUDA_NVCC_EXECUTABLE"] {
        if let Some(nvcc) = env.non_empty(name)
            && nvcc.starts_with(b"/")
            && file_name(nvcc) == "nvcc"
            && let Some(mirror) = mirror_of(nvcc)?
        {
            variables.set(name, nvcc_in(as_bytes(&mirror)));
        }
    }
    let with_links = if variables.get("PATH").is_some() {
        &*variables
    } else {
        env
    };
    let path = path_starting_with(&default_mirror.join("bin"), with_links);
    variables.set("PATH", path);
    Ok(())
}

/// A variable names the mirror, unless the mirror's headers would break the build.
fn toolkit_to_name(mirror: &Path) -> BString {
    let path = as_bytes(mirror).to_owned();
    if mirror::has_system_headers(mirror) {
        return locate::without_mirrors(path);
    }
    path
}

/// The nvcc that FindCUDA would find by itself. A toolkit that the user has named for it stays.
fn nvcc_of_find_cuda(env: &Env, cwd: &Path) -> Option<PathBuf> {
    let own_variable = env.non_empty(FIND_CUDA_VARIABLE);
    if own_variable.is_some_and(|toolkit| !toolkit.contains_str(locate::MIRRORS)) {
        return None;
    }
    let named = ["CUDA_PATH", "CUDA_BIN_PATH"]
        .into_iter()
        .flat_map(|it| env.non_empty(it));
    let places = named.flat_map(|it| ["bin/nvcc", "nvcc"].map(|nvcc| as_path(it).join(nvcc)));
    let mut programs = places.filter_map(locate::past_nvcache);
    programs
        .next()
        .or_else(|| locate::real_compiler(b"nvcc", env, cwd))
}

fn nvcc_in(toolkit: &[u8]) -> BString {
    concat(&[toolkit, b"/bin/nvcc"])
}

/// Returns `PATH` with `first` at its front and nowhere else, so that nesting does not grow it.
fn path_starting_with(first: &Path, env: &Env) -> Vec<u8> {
    let mut directories = vec![as_bytes(first).as_bytes()];
    if let Some(path) = env.get("PATH") {
        directories.extend(path.split_str(":").filter(|other| as_path(other) != first));
    }
    bstr::join(":", directories)
}
