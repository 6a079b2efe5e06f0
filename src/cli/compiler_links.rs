//! This file makes the links through which a build's C and C++ compilers reach nvcache, and the
//! stand-ins for other caches. They live beside the mirrors, and last as long.
//!
//! A directory of links is named after the programs that it leads to. So a build directory that
//! recorded a link keeps its compiler, whatever is on `PATH` later.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::mirror::{self, Mirrors};
use crate::digest::Digest;
use crate::os::{Env, as_bytes, as_path, file_name};
use crate::{files, locate};

/// CMake looks for programs with these in their names beside the compiler.
const TOOLS_BESIDE_COMPILERS: &[&str] = &[
    "ar",
    "ranlib",
    "nm",
    "ld",
    "lld",
    "strip",
    "objcopy",
    "objdump",
    "readelf",
    "addr2line",
    "scan",
];

/// Real programs, by the names of their links.
pub type Programs = BTreeMap<BString, PathBuf>;

/// Finds the C and C++ compilers on `PATH`.
pub fn compilers_on_path(env: &Env, cwd: &Path) -> Programs {
    let directories = env.get("PATH").unwrap_or_default().split_str(":");
    let directories = directories.map(as_path).filter(|path| path.is_absolute());
    let mut compilers = Programs::new();
    for child in directories.flat_map(files::children) {
        let name = BString::from(as_bytes(&child.file_name()));
        // The marker beside a link is hidden, and its name looks like that of a cross compiler.
        if locate::is_host_compiler(&name)
            && !name.starts_with(b".")
            && !compilers.contains_key(&name)
            && let Some(real) = locate::real_compiler(&name, env, cwd)
        {
            compilers.insert(name, real);
        }
    }
    compilers
}

/// Makes a directory with a link to nvcache for each of the programs, and returns its path.
pub fn directory_of(mirrors: &Mirrors, programs: &Programs) -> io::Result<PathBuf> {
    let paths = programs.values().map(as_bytes);
    let directory = mirrors.links.join(Digest::of_parts(paths).short());
    for (name, real) in programs {
        mirrors.link_compiler(real, &directory.join(as_path(name)))?;
    }
    Ok(directory)
}

/// Makes a link for a program that the build calls by its path, and returns the link's path.
pub fn of_program(mirrors: &Mirrors, real: &Path) -> io::Result<PathBuf> {
    let name = file_name(as_bytes(real));
    let directory = directory_of(mirrors, &Programs::from([(name.into(), real.into())]))?;
    for sibling in files::children(&real.with_file_name("")) {
        let name = sibling.file_name();
        let mut parts = as_bytes(&name).split(|byte| b"-.".contains(byte));
        if parts.any(|part| {
            TOOLS_BESIDE_COMPILERS
                .iter()
                .any(|tool| part == tool.as_bytes())
        }) {
            mirror::link(&sibling.path(), &directory.join(name))?;
        }
    }
    Ok(directory.join(as_path(name)))
}
