//! This file leads a script that calls nvcc to a mirror of the toolkit, by changing the variables
//! from which it finds nvcc. The script gets the same nvcc as before, through the cache.

use std::io;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::build_env::TOOLKIT_VARIABLES;
use super::mirror;
use super::own_directory::OwnDirectory;
use crate::base::locate;
use crate::base::os::{Env, as_bytes, as_path, file_name, is_executable};
use crate::base::words::is_identifier_byte;

/// Returns the variables to set for `script`, whose text is `code`. Returns `None` if its calls of
/// nvcc cannot be reached.
pub fn variables(script: &Path, code: &[u8], env: &Env) -> Option<Env> {
    let variables = OwnDirectory::with(env, |own| variables_in(own, script, code, env)).ok()?;
    (!variables.0.is_empty() || code.contains_str("nvcache")).then_some(variables)
}

fn variables_in(own: &OwnDirectory, script: &Path, code: &[u8], env: &Env) -> io::Result<Env> {
    let mirror_of = |nvcc: PathBuf| {
        let real = locate::past_nvcache(nvcc).filter(|real| real != script);
        real.map(|real| mirror::of_toolkit(own, &real)).transpose()
    };

    let mut variables = Env::default();
    for (name, value) in &env.0 {
        if !value.starts_with(b"/") || !has_word(code, name) {
            continue;
        }
        let replacement = if TOOLKIT_VARIABLES.iter().any(|known| name == known) {
            mirror_of(as_path(value).join("bin/nvcc"))?
        } else if file_name(value) == "nvcc" {
            mirror_of(as_path(value).into())?.map(|mirror| mirror.join("bin/nvcc"))
        } else {
            None
        };
        if let Some(replacement) = replacement {
            variables.set(name, as_bytes(&replacement));
        }
    }
    if has_word(code, b"nvcc")
        && let Some(path) = path_with_mirrors(env, mirror_of)?
    {
        variables.set("PATH", path);
    }
    Ok(variables)
}

/// Each mirror goes right before its toolkit, so the order of the toolkits stays.
fn path_with_mirrors(
    env: &Env,
    mirror_of: impl Fn(PathBuf) -> io::Result<Option<PathBuf>>,
) -> io::Result<Option<Vec<u8>>> {
    let mut directories: Vec<BString> = Vec::new();
    let mut has_mirror = false;
    for directory in env.get("PATH").unwrap_or_default().split_str(":") {
        let nvcc = as_path(directory).join("nvcc");
        if nvcc.is_absolute()
            && is_executable(&nvcc)
            && let Some(mirror) = mirror_of(nvcc)?
        {
            has_mirror = true;
            directories.push(as_bytes(&mirror.join("bin")).into());
        }
        directories.push(directory.into());
    }
    Ok(has_mirror.then(|| bstr::join(":", directories)))
}

/// Whether the code has `word` by itself, and not as a part of a longer name or of a path.
fn has_word(code: &[u8], word: &[u8]) -> bool {
    code.find_iter(word).any(|start| {
        let before = code[..start].last();
        let after = code.get(start + word.len());
        !before.is_some_and(|byte| is_identifier_byte(byte) || *byte == b'/')
            && !after.is_some_and(|byte| is_identifier_byte(byte) || *byte == b'.')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_no_part_of_a_name_or_a_path() {
        let code = b"\"${CUDA_HOME}/bin/nvcc\" $MY_CUDA_ROOT nvcc_args nvcc.real";
        assert!(has_word(code, b"CUDA_HOME"));
        assert!(!has_word(code, b"CUDA_ROOT") && !has_word(code, b"nvcc"));
        assert!(has_word(b"compiler=nvcc\n", b"nvcc"));
    }
}
