//! This file finds the real compiler behind a name or a link. It never chooses nvcache itself,
//! or another launcher that would call nvcache back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::os::{Env, as_bytes, as_path, concat, file_name, is_executable};

/// This variable lists the programs that the call has been handed to so far, one to a line. If
/// one of them calls nvcache back, it is not chosen again.
pub const TRIED_VARIABLE: &str = "NVCACHE_TRIED";
/// Where the mirrors are, under the user's data directory. A mirror is a tree of links to a
/// toolkit in which `bin/nvcc` leads to nvcache.
pub const MIRRORS: &str = "/nvcache/toolkits/";
/// Where the links for C and C++ compilers are, under the user's data directory.
pub const COMPILER_LINKS: &str = "/nvcache/compilers/";
/// The name of a proxy starts with this. A proxy is the script through which a link leads to
/// nvcache. When ccache looks for a compiler on `PATH`, it passes over a link to a file whose name
/// starts with its own, and so it finds the real one.
pub const PROXY_PREFIX: &str = "ccache-skips-";
/// CMake's FindCUDA module looks for nvcc under this directory first.
pub const FIND_CUDA_VARIABLE: &str = "CUDA_TOOLKIT_ROOT";
/// A compiler that nvcache has taken the place of has this extension added to its name.
const RENAMED_EXTENSION: &str = "real";
const HOST_COMPILERS: &[&str] = &[
    "cc",
    "c++",
    "gcc",
    "g++",
    "clang",
    "clang++",
    "amdclang",
    "amdclang++",
    "hipcc",
];
const LAUNCHERS: &[&str] = &["nvcache", "ccache", "sccache", "kache", "buildcache"];

/// Returns whether `name` is that of a compiler cache.
pub fn is_launcher(name: &[u8]) -> bool {
    LAUNCHERS
        .iter()
        .any(|launcher| file_name(name) == *launcher)
}

/// Returns whether `name` is that of nvcc, of a renamed one such as `nvcc.real`, or of a script
/// such as `nvcc_wrapper`. What a program really is shows only in its content.
pub fn is_nvcc(name: &[u8]) -> bool {
    let mut parts = name.split(|byte| b"._-".contains(byte));
    name != b"nvcc.profile" && parts.any(|part| part == b"nvcc")
}

/// Returns whether `name` is that of gcc, of clang, or of AMD's programs in front of clang. It may start
/// with a target and end with a version, as `aarch64-linux-gnu-g++-12` does.
pub fn is_host_compiler(name: &[u8]) -> bool {
    let is_of_version = |character: char| character.is_ascii_digit() || "-.".contains(character);
    let without_version = file_name(name).trim_end_with(is_of_version);
    let last_part = without_version.rsplit_str("-").next().unwrap_or_default();
    // `cc1` is a part of gcc, and no version of `cc`.
    file_name(name) != "cc1"
        && HOST_COMPILERS
            .iter()
            .any(|known| last_part == known.as_bytes())
}

/// Returns the path of the marker for `link`. Beside each link to itself, nvcache puts a second
/// link, the marker, which leads to the real compiler.
pub fn marker_beside(link: &Path) -> PathBuf {
    let link_name = as_bytes(link.file_name().unwrap_or_default());
    let marker_name = concat(&[b".real-", link_name]);
    link.with_file_name(as_path(&marker_name))
}

/// Finds the compiler for `word`, which is a path or a name to look for.
///
/// A path that leads to a cache is treated like a name: the search goes on along `PATH`, and for a
/// program of the toolkit then in its usual places.
pub fn real_compiler(word: &[u8], env: &Env, cwd: &Path) -> Option<PathBuf> {
    let name = file_name(word);
    let roots = toolkit_roots(env).filter(|_| !is_host_compiler(name));
    let in_toolkits = roots.map(|root| cwd.join(root).join("bin").join(as_path(name)));
    let is_other_cache = |path: &Path| {
        path.is_symlink()
            && path
                .canonicalize()
                .is_ok_and(|real| is_launcher(as_bytes(&real)))
    };
    let candidates = candidates(word, env, cwd)?.chain(in_toolkits);
    let mut programs = candidates.filter_map(past_nvcache);
    programs.find(|path| !is_other_cache(path) && !was_tried(path, env))
}

/// Finds the program that would run for `word` if there were no links to nvcache. It may be another
/// cache.
pub fn which(word: &[u8], env: &Env, cwd: &Path) -> Option<PathBuf> {
    let mut programs = candidates(word, env, cwd)?.filter_map(past_nvcache);
    programs.find(|path| !was_tried(path, env))
}

/// Returns `None` if `word` is a path that leads to no program.
fn candidates<'a>(
    word: &'a [u8],
    env: &'a Env,
    cwd: &'a Path,
) -> Option<impl Iterator<Item = PathBuf> + use<'a>> {
    let named_path = word.contains(&b'/').then(|| cwd.join(as_path(word)));
    if named_path.as_ref().is_some_and(|path| !is_executable(path)) {
        return None;
    }
    let on_path = env.candidates("PATH", file_name(word));
    Some(
        named_path
            .into_iter()
            .chain(on_path.map(|path| cwd.join(path))),
    )
}

fn toolkit_roots(env: &Env) -> impl Iterator<Item = &Path> {
    ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(|variable| env.non_empty(variable))
        .map(|root| as_path(root))
        .chain([Path::new("/usr/local/cuda")])
}

/// Returns the program that `candidate` is, or that its marker leads to. It is never nvcache.
pub fn past_nvcache(candidate: PathBuf) -> Option<PathBuf> {
    let is_link = candidate.symlink_metadata().ok()?.is_symlink();
    if is_link && let Ok(real) = fs::read_link(marker_beside(&candidate)) {
        return is_executable(&real).then_some(real);
    }
    if (is_link || is_proxy(&candidate))
        && let Some(real) = behind_proxy(&candidate)
    {
        return is_executable(&real).then_some(real);
    }
    let is_link_to_nvcache = is_link && candidate.canonicalize().ok()?.ends_with("nvcache");
    if is_link_to_nvcache || is_this_program(&candidate) {
        let renamed = candidate.with_added_extension(RENAMED_EXTENSION);
        return is_executable(&renamed).then_some(renamed);
    }
    is_executable(&candidate).then_some(candidate)
}

fn is_proxy(path: &Path) -> bool {
    file_name(as_bytes(path)).starts_with_str(PROXY_PREFIX)
}

/// Returns the compiler of the proxy that `path` is or leads to. A build gets such a path if it
/// resolves one of nvcache's links, or makes a link of its own to one.
pub fn behind_proxy(path: &Path) -> Option<PathBuf> {
    let proxy = path.canonicalize().ok().filter(|it| is_proxy(it))?;
    let real = fs::read_link(marker_beside(&proxy)).ok()?;
    // clang takes its language from the name that it is called by.
    let namesake = real.with_file_name(path.file_name()?);
    let is_same_program = namesake.canonicalize().is_ok_and(|it| it == real);
    Some(if is_same_program { namesake } else { real })
}

fn was_tried(path: &Path, env: &Env) -> bool {
    let tried = env.get(TRIED_VARIABLE).unwrap_or_default();
    tried.lines().any(|line| as_path(line) == path)
}

fn is_this_program(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(path) == identity(Path::new("/proc/self/exe"))
}

/// Turns paths into a mirror into paths into its toolkit, so that no output names the mirror.
pub fn without_mirrors(arg: BString) -> BString {
    // CMake ends a run path with a colon if it will replace that when it installs the program. It
    // fails then unless it finds the very path that it gave.
    if arg.ends_with(b":") {
        return arg;
    }
    match find_mirror(&arg) {
        Some((mirror, toolkit)) => arg.replace(mirror, as_bytes(&toolkit)).into(),
        None => arg,
    }
}

/// Returns the part of `arg` that is the path of a mirror, and the toolkit that it mirrors.
fn find_mirror(arg: &[u8]) -> Option<(&[u8], PathBuf)> {
    let name_start = arg.find(MIRRORS)? + MIRRORS.len();
    let name_length = arg[name_start..]
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
        .count();
    // The path may follow a flag or other paths, as in `-I/path`, so each slash is tried as its
    // start. The right one leads to a marker.
    arg[..name_start].find_iter("/").find_map(|start| {
        let mirror = &arg[start..name_start + name_length];
        let marker = marker_beside(&as_path(mirror).join("bin/nvcc"));
        let real_nvcc = fs::read_link(marker).ok()?;
        let toolkit = real_nvcc.parent()?.parent()?;
        Some((mirror, toolkit.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_compilers_are_known_with_targets_and_versions() {
        let compilers = "cc /bin/c++ gcc-12 clang++-18.1 gcc13 hipcc x86_64-conda-linux-gnu-g++";
        for name in compilers.split(' ') {
            assert!(is_host_compiler(name.as_bytes()), "{name}");
        }
        for name in "nvcc rustc gcc-ar-12 c++filt clang-tidy cc1 gcc/ld".split(' ') {
            assert!(!is_host_compiler(name.as_bytes()), "{name}");
        }
    }
}
