//! Finds the real compiler behind a name or a link, and never nvcache itself.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::os::{Env, as_bytes, as_path, file_name, is_executable};

/// The programs that calls have been handed to so far. One that calls nvcache back is not chosen again.
pub const TRIED_VARIABLE: &str = "NVCACHE_TRIED";
/// Under the user's data directory.
pub const MIRRORS: &str = "/nvcache/toolkits/";
const LAUNCHERS: &[&str] = &["nvcache", "ccache", "sccache", "kache", "buildcache"];

pub fn is_launcher(name: &[u8]) -> bool {
    LAUNCHERS
        .iter()
        .any(|launcher| file_name(name) == *launcher)
}

/// Beside a link that nvcache made, a second one says what it stands for.
pub fn marker_beside(link: &Path) -> PathBuf {
    link.with_file_name(as_path(
        &[
            b".real-",
            as_bytes(link.file_name().unwrap_or_default()).as_bytes(),
        ]
        .concat(),
    ))
}

/// `word` is how the compiler was named: by a path, or by a name to look for.
pub fn real_compiler(word: &[u8], env: &Env, cwd: &Path) -> Option<PathBuf> {
    let name = file_name(word);
    let given = word.contains(&b'/').then(|| cwd.join(as_path(word)));
    if given.as_ref().is_some_and(|path| !is_executable(path)) {
        return None;
    }
    let in_toolkits = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(|variable| env.non_empty(variable))
        .map(|root| as_path(root));
    let in_toolkits = in_toolkits
        .chain([Path::new("/usr/local/cuda")])
        .map(|root| root.join("bin").join(as_path(name)));
    let searched = env
        .candidates("PATH", name)
        .chain(in_toolkits)
        .map(|path| cwd.join(path));
    let was_tried = |path: &Path| {
        env.get(TRIED_VARIABLE)
            .is_some_and(|tried| tried.lines().any(|line| as_path(line) == path))
    };
    given.into_iter().chain(searched).find_map(|candidate| {
        let is_link = candidate.symlink_metadata().ok()?.is_symlink();
        if is_link && let Ok(real) = std::fs::read_link(marker_beside(&candidate)) {
            return Some(real).filter(|real| is_executable(real));
        }
        let leads_to_launcher = is_link
            && candidate
                .canonicalize()
                .is_ok_and(|target| is_launcher(as_bytes(&target)));
        let is_wrapper = leads_to_launcher || is_this_program(&candidate) || was_tried(&candidate);
        (is_executable(&candidate) && !is_wrapper).then_some(candidate)
    })
}

fn is_this_program(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(path) == identity(Path::new("/proc/self/exe"))
}

/// Paths into a toolkit's mirror become paths into the toolkit, so that no output names the mirror.
pub fn without_mirrors(arg: BString) -> BString {
    let mirror = || {
        let name_at = arg.find(MIRRORS)? + MIRRORS.len();
        let end = name_at
            + arg[name_at..]
                .iter()
                .take_while(|byte| byte.is_ascii_hexdigit())
                .count();
        // The path may follow a flag or other paths; the first start that leads to a marker is its own.
        arg[..name_at].find_iter("/").find_map(|start| {
            let nvcc =
                std::fs::read_link(marker_beside(&as_path(&arg[start..end]).join("bin/nvcc")))
                    .ok()?;
            Some(arg.replace(&arg[start..end], as_bytes(nvcc.parent()?.parent()?)))
        })
    };
    mirror().map_or(arg, Into::into)
}
