//! This file chooses the environment variables that put nvcache into any build. `nvcache env`
//! prints them, and `nvcache run` starts a command with them.
//!
//! Some build systems take a launcher from a variable. The others are pointed at a mirror of the
//! toolkit, in which `nvcc` is a link to nvcache, and at such links for the C and C++ compilers.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::{BStr, BString, ByteSlice};

use super::args::Setup;
use super::compiler_links::{self, Programs};
use super::mirror::Mirrors;
use crate::config::Config;
use crate::locate;
use crate::os::{Env, as_bytes, as_path, concat, file_name, is_executable};
use crate::shim::{self, other_caches};
use crate::wire::Compiler;

const CUDA_LAUNCHERS: &[&str] = &["CMAKE_CUDA_COMPILER_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"];
const HOST_LAUNCHERS: &[&str] = &["CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"];

pub const NVCC_NOT_FOUND: &str = "nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda";

/// Prints the variables as shell commands, or with `github` as lines for `$GITHUB_ENV`.
pub fn print(config: &Config, env: &Env, setup: &Setup, github: bool) -> Result<()> {
    let mut text = Vec::new();
    for (name, value) in variables(config, env, setup)?.0 {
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
        let ptxas = find_ptxas(chosen_ptxas.as_deref(), env, &cwd).context("ptxas is not found")?;
        let link = Mirrors::open(env)?.of_ptxas(&ptxas)?;
        variables.set("TRITON_PTXAS_PATH", as_bytes(&link));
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
        Some(nvcc) if shim::compiler_named(nvcc) == Some(Compiler::Nvcc) => mirror_of(nvcc)?,
        _ => None,
    };
    let Some(default_mirror) = mirror_of(b"nvcc")?.or(users_mirror.clone()) else {
        return Err(io::Error::other(NVCC_NOT_FOUND));
    };

    for name in ["CUDA_HOME", "CUDA_PATH"] {
        if let Some(toolkit) = env.non_empty(name)
            && let Some(mirror) = mirror_of(&nvcc_in(toolkit))?
        {
            variables.set(name, as_bytes(&mirror));
        }
    }
    if env.non_empty("CUDA_HOME").is_none() {
        let home = variables
            .get("CUDA_PATH")
            .unwrap_or(as_bytes(&default_mirror))
            .to_owned();
        variables.set("CUDA_HOME", home);
    }
    // An `NVCC` that names anything else, such as a user's wrapper, is left alone.
    if let Some(mirror) = &users_mirror {
        variables.set("NVCC", nvcc_in(as_bytes(mirror)));
    } else if users_nvcc.is_none() {
        variables.set("NVCC", nvcc_in(as_bytes(&default_mirror)));
    }
    if env.non_empty("PYTORCH_NVCC").is_none()
        && let Some(home) = variables.get("CUDA_HOME")
    {
        variables.set("PYTORCH_NVCC", nvcc_in(home));
    }
    if let Some(nvcc) = env.non_empty("CUDACXX")
        && nvcc.starts_with(b"/")
        && shim::compiler_named(nvcc) == Some(Compiler::Nvcc)
        && let Some(mirror) = mirror_of(nvcc)?
    {
        variables.set("CUDACXX", nvcc_in(as_bytes(&mirror)));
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
