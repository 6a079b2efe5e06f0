//! This file reads a configured build directory, to see which of its compiles go through nvcache.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};

use crate::base::os::{Env, as_path, file_name};
use crate::base::{files, locate};
use crate::config::Config;
use crate::daemon::shim;
use crate::plan::Compiler;

/// Builds have a few dozen levels at most. Links are not followed.
const MAX_DEPTH: usize = 40;
/// FindCUDA compiles through generated scripts, which take nvcc from this variable.
const NVCC_OF_FIND_CUDA: &str = "CUDA_NVCC_EXECUTABLE";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Work {
    CudaCompile,
    DeviceLink,
    HostCompile,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Route {
    ThroughNvcache,
    /// The compiler has no path, so `nvcache run` can put its own first on `PATH`.
    OnlyUnderRun,
    /// The command starts this program: the compiler itself, or another cache.
    Around(BString),
}

/// A command of the build that compiles, or links device code.
pub struct BuildCommand {
    pub work: Work,
    pub route: Route,
    pub compiler: Compiler,
    pub cwd: PathBuf,
    /// The compiler and its arguments.
    pub words: Vec<BString>,
}

/// The number of commands that do each kind of work by each route.
pub type Routes = BTreeMap<(Work, Route), u64>;

impl Work {
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::CudaCompile => ("CUDA compile", "CUDA compiles"),
            Self::DeviceLink => ("device link", "device links"),
            Self::HostCompile => ("C or C++ compile", "C and C++ compiles"),
        }
    }
}

fn is_configured(directory: &Path) -> bool {
    let mut files = ["build.ninja", "CMakeCache.txt"].into_iter();
    files.any(|name| directory.join(name).is_file())
}

pub fn routes(directory: &Path, env: &Env) -> Result<Routes> {
    let mut routes = Routes::new();
    for command in commands(directory, env)? {
        *routes.entry((command.work, command.route)).or_default() += 1;
    }
    Ok(routes)
}

pub fn commands(directory: &Path, env: &Env) -> Result<Vec<BuildCommand>> {
    let mut commands = if directory.join("build.ninja").is_file() {
        ninja_commands(directory)?
    } else if is_configured(directory) {
        make_commands(directory, MAX_DEPTH)
    } else {
        bail!("it has neither a build.ninja nor a CMakeCache.txt");
    };
    let script_count = commands.lines().filter(|it| is_of_find_cuda(it)).count();
    if let Some(nvcc) = cmake_variable(directory, NVCC_OF_FIND_CUDA) {
        let line = [b"\n", &*shlex::bytes::try_quote(&nvcc)?, b" -c"].concat();
        commands.extend(line.repeat(script_count));
    }

    let mut found = Vec::new();
    for line in commands.lines() {
        let words = shlex::bytes::split(line).unwrap_or_default();
        let mut cwd = directory.to_owned();
        for command in words.split(|word| word == b"&&") {
            match command {
                [verb, place] if verb == b"cd" => cwd.push(as_path(place)),
                _ => found.extend(classify(command, &cwd, env)),
            }
        }
    }
    Ok(found)
}

/// Returns the likely reason why this command made no call under `nvcache run`.
pub fn why_no_calls(config: &Config, env: &Env, command: &[OsString]) -> String {
    if config.disable {
        return "NVCACHE_DISABLE is set".into();
    }
    let named = command.iter().map(PathBuf::from);
    let mut directories = named.chain([".", "build"].map(PathBuf::from));
    let directory = directories.find(|it| is_configured(it));
    let finding = directory.and_then(|directory| finding_in(&directory, env));
    finding.unwrap_or_else(|| {
        "either nothing had to be compiled, or the build calls a compiler by its full path, as one \
         does that was configured outside `nvcache run`; check with `nvcache doctor BUILD_DIR`"
            .into()
    })
}

fn finding_in(directory: &Path, env: &Env) -> Option<String> {
    let routes = routes(directory, env).ok()?;
    let remedy = how_to_reach_nvcache(directory);
    let directory = std::path::absolute(directory).ok()?;
    let directory = directory.display();
    for (_, route) in routes.keys() {
        if let Route::Around(program) = route {
            return Some(format!("{directory} calls {program} directly; {remedy}"));
        }
    }
    (!routes.is_empty()).then(|| format!("nothing in {directory} had to be compiled"))
}

/// Says what to do about a build directory whose compiles go around nvcache.
pub fn how_to_reach_nvcache(directory: &Path) -> &'static str {
    if cmake_variable(directory, NVCC_OF_FIND_CUDA).is_some() {
        // FindCUDA passes over the mirror if the project names a toolkit, and with conda's.
        "configure it afresh under `nvcache run`; if FindCUDA still finds the real nvcc, run \
         `eval \"$(nvcache env)\"` and configure with -DCUDA_NVCC_EXECUTABLE=\"$NVCC\""
    } else {
        "configure it afresh under `nvcache run`"
    }
}

fn is_of_find_cuda(line: &[u8]) -> bool {
    line.contains_str("generated_file:STRING=")
}

fn ninja_commands(directory: &Path) -> Result<Vec<u8>> {
    let ninja = cmake_variable(directory, "CMAKE_MAKE_PROGRAM").unwrap_or("ninja".into());
    let output = Command::new(as_path(&ninja))
        .args(["-t", "commands"])
        .current_dir(directory)
        .output()
        .with_context(|| format!("cannot run {ninja}"))?;
    let complaint = output.stderr.trim_ascii().as_bstr();
    ensure!(output.status.success(), "{complaint}");
    Ok(output.stdout)
}

/// CMake writes the commands of each target into `build.make`, and its device link into `dlink.txt`.
fn make_commands(directory: &Path, depth: usize) -> Vec<u8> {
    let mut commands = Vec::new();
    for child in files::children(directory) {
        let name = child.file_name();
        if name == "build.make" || name == "dlink.txt" {
            commands.extend(with_flags(
                fs::read(child.path()).unwrap_or_default(),
                directory,
            ));
        } else if depth > 0 && child.file_type().is_ok_and(|kind| kind.is_dir()) {
            commands.extend(make_commands(&child.path(), depth - 1));
        }
    }
    commands
}

/// Expands the variables that hold a target's flags.
fn with_flags(mut commands: Vec<u8>, target_directory: &Path) -> Vec<u8> {
    let flags = fs::read(target_directory.join("flags.make")).unwrap_or_default();
    for (name, value) in flags.lines().filter_map(|line| line.split_once_str(" =")) {
        commands = commands.replace([b"$(", name, b")"].concat(), value);
    }
    commands
}

fn cmake_variable(directory: &Path, name: &str) -> Option<BString> {
    let cache = fs::read(directory.join("CMakeCache.txt")).ok()?;
    let prefix = format!("{name}:");
    let line = cache.lines().find(|line| line.starts_with_str(&prefix))?;
    Some(line.split_once_str("=")?.1.into())
}

/// Returns `None` for a command that compiles nothing.
fn classify(words: &[Vec<u8>], directory: &Path, env: &Env) -> Option<BuildCommand> {
    let mut programs = words.iter().enumerate();
    let (position, compiler) = programs.find_map(|(position, word)| {
        let is_program = !word.starts_with(b"-") && !word.contains(&b'=');
        Some((position, shim::compiler_named(word).filter(|_| is_program)?))
    })?;
    let (programs, args) = words.split_at(position + 1);
    let has = |flags: &[&str]| {
        flags
            .iter()
            .any(|flag| args.iter().any(|it| it == flag.as_bytes()))
    };
    let work = match compiler {
        Compiler::Nvcc if has(&["-dlink", "--device-link"]) => Work::DeviceLink,
        Compiler::Nvcc if has(&["-c", "-dc", "-ptx", "-cubin", "-fatbin"]) => Work::CudaCompile,
        Compiler::Host if has(&["-c"]) => Work::HostCompile,
        _ => return None,
    };

    let is_nvcache = |word: &Vec<u8>| {
        let leads_to_nvcache = |program: PathBuf| {
            locate::behind_proxy(&program).is_some()
                || program
                    .canonicalize()
                    .is_ok_and(|it| it.ends_with("nvcache"))
        };
        file_name(word) == "nvcache" || env.which(word, directory).is_some_and(leads_to_nvcache)
    };
    let other_cache = programs.iter().find(|word| locate::is_launcher(word));
    let first = other_cache.unwrap_or(&programs[position]);
    let route = if programs.iter().any(is_nvcache) {
        Route::ThroughNvcache
    } else if first.contains(&b'/') {
        Route::Around(first[..].into())
    } else {
        Route::OnlyUnderRun
    };
    Some(BuildCommand {
        work,
        route,
        compiler,
        cwd: directory.into(),
        words: words[position..]
            .iter()
            .map(|word| word[..].into())
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_known_by_its_compiler_and_what_stands_before_that() {
        use {Route::*, Work::*};
        let of = |line: &str| {
            let words = shlex::bytes::split(line.as_bytes()).unwrap();
            let command = classify(&words, Path::new("/"), &Env::default())?;
            Some((command.work, command.route))
        };
        assert_eq!(
            of("/b/nvcache /c/nvcc -c a.cu"),
            Some((CudaCompile, ThroughNvcache))
        );
        let device_link = of("/c/nvcc -ccbin g++ -dlink a.o");
        assert_eq!(device_link, Some((DeviceLink, Around("/c/nvcc".into()))));
        let behind_ccache = of("/b/ccache g++ -c a.cc");
        assert_eq!(
            behind_ccache,
            Some((HostCompile, Around("/b/ccache".into())))
        );
        assert_eq!(
            of("env CC=/b/gcc cc -c a.c"),
            Some((HostCompile, OnlyUnderRun))
        );
        assert_eq!(of("/b/g++ a.o -o app"), None);
    }
}
