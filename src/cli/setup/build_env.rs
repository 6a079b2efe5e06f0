//! This file chooses the environment variables that put nvcache into any build. `nvcache env`
//! prints them, and `nvcache run` starts a command with them.
//!
//! Some build systems take a launcher from a variable. The others are pointed at a mirror of the
//! toolkit, in which `nvcc` is a link to nvcache, and at such links for the C and C++ compilers.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};

use super::own_directory::{OwnDirectory, is_plain_word};
use super::{compiler_links, mirror, refresh};
use crate::base::locate::{self, FIND_CUDA_VARIABLE};
use crate::base::os::{Env, as_bytes, as_path, concat, file_name, is_executable};
use crate::cli::args::Setup;
use crate::config::Config;
use crate::daemon::shim::{self, other_caches};
use crate::plan::Compiler;

const CUDA_LAUNCHERS: &[&str] = &["CMAKE_CUDA_COMPILER_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"];
const HOST_LAUNCHERS: &[&str] = &[
    "CMAKE_C_COMPILER_LAUNCHER",
    "CMAKE_CXX_COMPILER_LAUNCHER",
    "CMAKE_HIP_COMPILER_LAUNCHER",
];

/// Each of these names a toolkit's directory.
pub const TOOLKIT_VARIABLES: &[&str] = &["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
const PTXAS_VARIABLE: &str = "TRITON_PTXAS_PATH";
/// Triton has a second ptxas, for Blackwell GPUs.
const BLACKWELL_VARIABLE: &str = "TRITON_PTXAS_BLACKWELL_PATH";

pub const NVCC_NOT_FOUND: &str = "nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda";
const ONLY_LAUNCHERS: &str = "only CMake and FlashInfer will have their CUDA compiles cached";

/// Returns the variables to set on top of `env`, and makes the mirrors and links that they name.
/// A failure only leaves more of the build uncached. `command` is the build's command line.
pub fn variables(config: &Config, env: &Env, setup: &Setup, command: &[OsString]) -> Env {
    let takes_host_calls = config.host_compilers && !has_host_launcher(env, command);
    let cwd = std::env::current_dir().unwrap_or_default();
    let ptxas_programs = match &setup.ptxas {
        Some(chosen) => find_ptxas_programs(chosen.as_deref(), env, &cwd),
        None => Vec::new(),
    };
    let linked = OwnDirectory::with(env, |own| {
        refresh::all_links(own);
        let mut variables = Env::default();
        set_path(&mut variables, &directories_on_path(env), env);
        add_toolkit_variables(&mut variables, own, env, &cwd)?;
        add_links(&mut variables, own, takes_host_calls, env, &cwd)?;
        for (name, ptxas) in &ptxas_programs {
            variables.set(name, as_bytes(&mirror::of_ptxas(own, ptxas)?));
        }
        add_launchers(&mut variables, &own.launcher, config, env);
        Ok(variables)
    });

    let chosen = [Compiler::Nvcc, Compiler::Host].map(|kind| other_caches::chosen_for(kind, env));
    for (variable, cache) in chosen.concat() {
        shim::warn(&format!(
            "{variable} names {cache}, so nvcache leaves those calls to it"
        ));
    }
    match linked {
        Ok(variables) => {
            // Triton brings its own ptxas, so its users may well have no nvcc to mirror.
            if setup.ptxas.is_none() && find_default_nvcc(env, &cwd).is_none() {
                shim::warn(&format!("{ONLY_LAUNCHERS}: {NVCC_NOT_FOUND}"));
            }
            variables
        }
        Err(problem) => without_links(&problem, config, env),
    }
}

/// The launcher variables need no links, if they can name this program where it is.
fn without_links(problem: &anyhow::Error, config: &Config, env: &Env) -> Env {
    let mut variables = Env::default();
    match std::env::current_exe() {
        Ok(program) if is_plain_word(&program) && is_executable(&program) => {
            add_launchers(&mut variables, &program, config, env);
            shim::warn(&format!("{ONLY_LAUNCHERS}: {problem:#}"));
        }
        _ => shim::warn(&format!("the build will not be cached: {problem:#}")),
    }
    variables
}

fn add_launchers(variables: &mut Env, launcher: &Path, config: &Config, env: &Env) {
    let host_launchers = HOST_LAUNCHERS.iter().filter(|_| config.host_compilers);
    for name in CUDA_LAUNCHERS.iter().chain(host_launchers) {
        if chosen_launcher(name, env).is_none() && !is_beside_chosen_cache(name, env) {
            variables.set(name, as_bytes(launcher));
        }
    }
}

/// Returns the value of a launcher's variable, unless it is unset or names nvcache.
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
fn has_host_launcher(env: &Env, command: &[OsString]) -> bool {
    let mut launchers = HOST_LAUNCHERS.iter();
    launchers.any(|name| chosen_launcher(name, env).is_some())
        || !other_caches::chosen_for(Compiler::Host, env).is_empty()
        || command
            .iter()
            .any(|word| other_caches::is_named_by_path_in(as_bytes(word)))
}

/// Puts links for the C and C++ compilers and stand-ins for other caches on `PATH`. A variable that
/// names one of those programs by its path gets the path of a link.
fn add_links(
    variables: &mut Env,
    own: &OwnDirectory,
    takes_host_calls: bool,
    env: &Env,
    cwd: &Path,
) -> io::Result<()> {
    let mut path = directories_on_path(variables);
    // The links of an outer run are removed, so that nesting does not grow `PATH`.
    path.retain(|directory| !as_bytes(directory).contains_str(locate::COMPILER_LINKS));
    if takes_host_calls {
        path = compiler_links::before_compilers(own, path, env, cwd)?;
    }
    let names = other_caches::WITH_STAND_INS.iter();
    let caches = names.filter_map(|name| locate::which(name.as_bytes(), env, cwd));
    let caches: Vec<PathBuf> = caches.collect();
    if !caches.is_empty() {
        path.insert(0, compiler_links::stand_ins(own, &caches)?);
    }
    set_path(variables, &path, env);

    // Cargo's `cc` puts the cache that `RUSTC_WRAPPER` names in front of its compilers too.
    let of_compilers = ["CC", "CXX"].into_iter().filter(|_| takes_host_calls);
    for name in of_compilers.chain(["RUSTC_WRAPPER"]) {
        let value = env.get(name).unwrap_or_default();
        let (program, flags) = value.split_at(value.find_byte(b' ').unwrap_or(value.len()));
        let real = locate::which(program, env, cwd).filter(|_| program.starts_with(b"/"));
        let link = match real {
            Some(real) if other_caches::is_stand_in(program) => {
                let directory = compiler_links::stand_ins(own, std::slice::from_ref(&real))?;
                real.file_name().map(|name| directory.join(name))
            }
            Some(real) => compiler_links::of_compiler(own, &real, env, cwd)?,
            None => None,
        };
        if let Some(link) = link {
            variables.set(name, concat(&[as_bytes(&link), flags]));
        }
    }
    Ok(())
}

/// Returns each of Triton's variables that is to get a link, with the ptxas for that.
fn find_ptxas_programs(
    chosen: Option<&Path>,
    env: &Env,
    cwd: &Path,
) -> Vec<(&'static str, PathBuf)> {
    let real = |named: &[u8]| locate::real_compiler(named, env, cwd);
    let beside =
        |program: &Path, name| Some(program.with_file_name(name)).filter(|it| is_executable(it));
    // The user's choice comes first, then Triton's ptxas, and then the toolkit's.
    let ptxas = match chosen.map(as_bytes).or(env.non_empty(PTXAS_VARIABLE)) {
        Some(named) => real(named),
        None => real(b"nvcc").and_then(|nvcc| beside(&nvcc, "ptxas")),
    };
    let for_blackwell = match env.non_empty(BLACKWELL_VARIABLE) {
        Some(named) => real(named),
        None => ptxas.as_ref().and_then(|it| beside(it, "ptxas-blackwell")),
    };
    if ptxas.is_none() && (chosen.is_some() || for_blackwell.is_none()) {
        shim::warn("ptxas is not found, so its calls will not be cached");
    }
    let mut programs = Vec::new();
    programs.extend(ptxas.map(|it| (PTXAS_VARIABLE, it)));
    programs.extend(for_blackwell.map(|it| (BLACKWELL_VARIABLE, it)));
    programs
}

/// Points each variable that names a toolkit at the mirror of that same toolkit. A variable that is
/// unset gets the default toolkit's mirror.
fn add_toolkit_variables(
    variables: &mut Env,
    own: &OwnDirectory,
    env: &Env,
    cwd: &Path,
) -> io::Result<()> {
    let mirror_of = |nvcc: &[u8]| match locate::real_compiler(nvcc, env, cwd) {
        Some(real) => mirror::of_toolkit(own, &real).map(Some),
        None => Ok(None),
    };
    let users_nvcc = env.non_empty("NVCC");
    let users_mirror = match users_nvcc {
        Some(nvcc) if file_name(nvcc) == "nvcc" => mirror_of(nvcc)?,
        _ => None,
    };
    let Some(default_nvcc) = find_default_nvcc(env, cwd) else {
        return Ok(());
    };
    let default_mirror = mirror::of_toolkit(own, &default_nvcc)?;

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
        // A mirror from an outer run may be that of another toolkit, or of another architecture.
        let earlier = env.non_empty("PYTORCH_NVCC");
        if earlier.is_none_or(|it| it.contains_str(locate::MIRRORS) && !it.contains(&b' ')) {
            variables.set("PYTORCH_NVCC", nvcc_in(as_bytes(&home_mirror)));
        }
    }
    if let Some(nvcc) = nvcc_of_find_cuda(env, cwd) {
        let mirror = mirror::for_find_cuda(own, &nvcc)?;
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
    add_to_path(variables, &default_mirror.join("bin"), env);
    Ok(())
}

/// Finds the nvcc that a build gets if it names none, or else the one that `NVCC` names.
fn find_default_nvcc(env: &Env, cwd: &Path) -> Option<PathBuf> {
    let users_nvcc = env.non_empty("NVCC").filter(|it| file_name(it) == "nvcc");
    let by_name = locate::real_compiler(b"nvcc", env, cwd);
    by_name.or_else(|| locate::real_compiler(users_nvcc?, env, cwd))
}

/// Puts a mirror's `bin` right before the first nvcc on `PATH`, or else last. It then hides no
/// program of an earlier directory.
fn add_to_path(variables: &mut Env, bin: &Path, env: &Env) {
    let mut path = directories_on_path(variables);
    let first_nvcc = path.iter().position(|it| is_executable(&it.join("nvcc")));
    let position = first_nvcc.unwrap_or(path.len());
    if path.get(position).is_none_or(|first| first != bin) {
        path.insert(position, bin.into());
    }
    set_path(variables, &path, env);
}

/// Returns the mirror, or the real toolkit if the mirror's headers would break the build.
fn toolkit_to_name(mirror: &Path) -> BString {
    let path = as_bytes(mirror).to_owned();
    if mirror::has_system_headers(mirror) {
        return locate::without_mirrors(path);
    }
    path
}

/// Returns the nvcc that FindCUDA would find by itself, or `None` if the user has named a toolkit.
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

fn directories_on_path(env: &Env) -> Vec<PathBuf> {
    let directories = env.get("PATH").into_iter().flat_map(|it| it.split_str(":"));
    directories.map(|it| as_path(it).into()).collect()
}

/// An unset `PATH` stays unset, because each program then searches a default of its own.
fn set_path(variables: &mut Env, directories: &[PathBuf], env: &Env) {
    if env.get("PATH").is_some() {
        variables.set("PATH", bstr::join(":", directories.iter().map(as_bytes)));
    }
}
