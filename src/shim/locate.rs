//! This file finds the real compiler behind a name or a link. It never chooses nvcache itself,
//! or another launcher that would call nvcache back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::os::{Env, as_bytes, as_path, concat, file_name, is_executable};

/// This variable lists the programs that the call has been handed to so far, one to a line. If
/// one of them calls nvcache back, it is not chosen again.
pub const TRIED_VARIABLE: &str = "NVCACHE_TRIED";
/// Where the mirrors are, under the user's data directory. A mirror is a tree of links to a
/// toolkit in which `bin/nvcc` leads to nvcache.
pub const MIRRORS: &str = "/nvcache/toolkits/";
const LAUNCHERS: &[&str] = &["nvcache", "ccache", "sccache", "kache", "buildcache"];

/// Returns whether `name` is that of a compiler cache.
pub fn is_launcher(name: &[u8]) -> bool {
    LAUNCHERS
        .iter()
        .any(|launcher| file_name(name) == *launcher)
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
/// A path that leads to a wrapper is treated like a name: the search goes on along `PATH`, and
/// then in the usual places of a toolkit.
pub fn real_compiler(word: &[u8], env: &Env, cwd: &Path) -> Option<PathBuf> {
    let named_path = word.contains(&b'/').then(|| cwd.join(as_path(word)));
    if named_path.as_ref().is_some_and(|path| !is_executable(path)) {
        return None;
    }
    let name = file_name(word);
    let on_path = env.candidates("PATH", name);
    let in_toolkits = toolkit_roots(env).map(|root| root.join("bin").join(as_path(name)));
    let searched = on_path.chain(in_toolkits).map(|path| cwd.join(path));
    named_path
        .into_iter()
        .chain(searched)
        .find_map(|candidate| compiler_at(candidate, env))
}

fn toolkit_roots(env: &Env) -> impl Iterator<Item = &Path> {
    ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(|variable| env.non_empty(variable))
        .map(|root| as_path(root))
        .chain([Path::new("/usr/local/cuda")])
}

/// Returns the real compiler that `candidate` is, or that its marker leads to.
fn compiler_at(candidate: PathBuf, env: &Env) -> Option<PathBuf> {
    if candidate.symlink_metadata().ok()?.is_symlink() {
        if let Ok(real) = fs::read_link(marker_beside(&candidate)) {
            return is_executable(&real).then_some(real);
        }
        let target = candidate.canonicalize();
        if target.is_ok_and(|target| is_launcher(as_bytes(&target))) {
            return None;
        }
    }
    let is_wrapper = is_this_program(&candidate) || was_tried(&candidate, env);
    (is_executable(&candidate) && !is_wrapper).then_some(candidate)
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
        .take_while(|byte| byte.is_ascii_hexdigit())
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
