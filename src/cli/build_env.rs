//! This file chooses the environment variables that put nvcache into any build. `nvcache env`
//! prints them, and `nvcache run` starts a command with them.
//!
//! Some build systems take a launcher from a variable. The others are pointed at a mirror of the
//! toolkit, in which `nvcc` is a link to nvcache.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};

use super::args::Setup;
use super::mirror::Mirrors;
use crate::os::{Env, as_bytes, as_path, concat, is_executable};
use crate::shim::{self, locate};

const LAUNCHER_VARIABLES: &[&str] = &["CMAKE_CUDA_COMPILER_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"];

pub const NVCC_NOT_FOUND: &str = "nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda";

/// Prints the variables as shell commands, or with `github` as lines for `$GITHUB_ENV`.
pub fn print(env: &Env, setup: &Setup, github: bool) -> Result<()> {
    let mut text = Vec::new();
    for (name, value) in variables(env, setup)?.0 {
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
pub fn variables(env: &Env, setup: &Setup) -> Result<Env> {
    let cwd = std::env::current_dir()?;
    let mut variables = Env::default();
    let mut launcher = std::env::current_exe()?;
    let mirrored = Mirrors::open(env).and_then(|mirrors| {
        launcher = mirrors.launcher.clone();
        add_toolkit_variables(&mut variables, &mirrors, env, &cwd)
    });
    for name in LAUNCHER_VARIABLES {
        variables.set(name, as_bytes(&launcher));
    }
    if let Some(chosen_ptxas) = &setup.ptxas {
        // Triton brings its own ptxas, so its users may well have no nvcc to mirror.
        let ptxas = find_ptxas(chosen_ptxas.as_deref(), env, &cwd).context("ptxas is not found")?;
        let link = Mirrors::open(env)?.of_ptxas(&ptxas)?;
        variables.set("TRITON_PTXAS_PATH", as_bytes(&link));
    } else if let Err(error) = mirrored {
        // The launcher variables work without a mirror, so the build can go on.
        shim::warn(&format!(
            "only CMake and FlashInfer builds will be cached: {error}"
        ));
    }
    Ok(variables)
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
        Some(nvcc) if shim::compiler_named(nvcc).is_some() => mirror_of(nvcc)?,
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
    variables.set("PATH", path_starting_with(&default_mirror.join("bin"), env));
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
