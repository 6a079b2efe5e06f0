//! This file makes the links through which a build's C and C++ compilers reach nvcache, and the
//! stand-ins for other caches.
//!
//! Tools such as clang-scan-deps and clang-tidy do not run the compiler that they are given. They
//! find its headers and settings from its path, as CMake finds its archiver. So a link stands among
//! links to its compiler's *surroundings*, and its proxy among those of the compiler's resolved path.
//!
//! A directory of links is named after the programs that it leads to. So a build directory that
//! recorded a link keeps its compiler, whatever is on `PATH` later.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::own_directory::{OwnDirectory, link};
use super::proxy;
use crate::base::files;
use crate::base::locate::{self, COMPILER_LINKS};
use crate::base::os::{Env, as_bytes, as_path, file_name};

/// The name of the directory that holds the links. CMake would take the parent of a `bin` on `PATH`
/// for a place with packages, and then pass the link to `/usr/include` as `-isystem`.
pub const PROGRAMS: &str = "programs";

/// A file beside a compiler belongs to its toolchain if its name has one of these parts. The other
/// programs there, such as a Python, must go on being found under their own paths.
const TOOLCHAIN_NAMES: &[&str] = &[
    "addr2line",
    "ar",
    "cfg",
    "clang",
    "cpp",
    "gcov",
    "hipconfig",
    "ld",
    "llc",
    "lld",
    "llvm",
    "nm",
    "objcopy",
    "objdump",
    "opt",
    "ranlib",
    "readelf",
    "scan",
    "size",
    "strip",
];

/// Real programs, by the names of their links.
type Programs = BTreeMap<BString, PathBuf>;

/// Returns the directories of `PATH`, with links right before each that brings a further compiler.
/// Every name then leads to the same program as before.
pub fn before_compilers(
    own: &OwnDirectory,
    path: Vec<PathBuf>,
    env: &Env,
    cwd: &Path,
) -> io::Result<Vec<PathBuf>> {
    let mut with_links = Vec::new();
    let mut seen = BTreeSet::new();
    for directory in path {
        let compilers = compilers_in(&directory, env, cwd);
        if compilers.keys().any(|name| !seen.contains(name)) {
            with_links.push(links_for(own, &directory, &compilers)?);
        }
        seen.extend(compilers.into_keys());
        with_links.push(directory);
    }
    Ok(with_links)
}

/// Makes a link for a compiler that the build calls by its path, and returns the link's path.
pub fn of_compiler(
    own: &OwnDirectory,
    compiler: &Path,
    env: &Env,
    cwd: &Path,
) -> io::Result<Option<PathBuf>> {
    let name = file_name(as_bytes(compiler));
    let directory = compiler.parent().unwrap_or(compiler);
    let compilers = compilers_in(directory, env, cwd);
    if !compilers.contains_key(name) {
        return Ok(None);
    }
    let links = links_for(own, directory, &compilers)?;
    Ok(Some(links.join(as_path(name))))
}

/// Makes a directory with a stand-in for each of these caches, and returns its path.
pub fn stand_ins(own: &OwnDirectory, caches: &[PathBuf]) -> io::Result<PathBuf> {
    let identity: Vec<&[u8]> = caches.iter().map(|it| as_bytes(it).as_bytes()).collect();
    let directory = own.directory_for(COMPILER_LINKS, &identity);
    for cache in caches {
        let stand_in = directory.join(cache.file_name().unwrap_or_default());
        proxy::link_compiler(cache, &own.launcher, &stand_in)?;
    }
    Ok(directory)
}

/// A relative directory on `PATH` is another one for each step of a build, so it has no compilers.
fn compilers_in(directory: &Path, env: &Env, cwd: &Path) -> Programs {
    let mut compilers = Programs::new();
    for child in files::children(directory).filter(|_| directory.is_absolute()) {
        let name = BString::from(as_bytes(&child.file_name()));
        // The marker beside a link is hidden, and its name looks like that of a cross compiler.
        if locate::is_host_compiler(&name)
            && !name.starts_with(b".")
            && let Some(real) = locate::real_compiler(as_bytes(&child.path()), env, cwd)
        {
            compilers.insert(name, real);
        }
    }
    compilers
}

/// Makes the links for the compilers of `directory`, and returns the directory that holds them.
fn links_for(own: &OwnDirectory, directory: &Path, compilers: &Programs) -> io::Result<PathBuf> {
    let mut identity = vec![as_bytes(directory).as_bytes()];
    identity.extend(compilers.values().map(|real| as_bytes(real).as_bytes()));
    let links = own.directory_for(COMPILER_LINKS, &identity).join(PROGRAMS);
    link_surroundings(directory, &links)?;
    let with_path = |(name, real): (&BString, _)| (links.join(as_path(name)), real);
    let reals = compilers.iter().map(|(name, real)| (name, real.as_path()));
    link_compilers(own, &reals.map(with_path).collect::<Vec<_>>())?;
    Ok(links)
}

/// Makes each path a link that runs the compiler beside it through nvcache.
pub fn link_compilers(own: &OwnDirectory, links: &[(PathBuf, &Path)]) -> io::Result<()> {
    let mut surrounded = BTreeSet::new();
    for (path, real) in links {
        let resolved = real.canonicalize()?;
        let directory = resolved.with_file_name("");
        let root = own.directory_for(COMPILER_LINKS, &[as_bytes(&directory), b"proxies"]);
        let proxies = root.join(PROGRAMS);
        if surrounded.insert(proxies.clone()) {
            link_surroundings(&directory, &proxies)?;
        }
        let proxy = proxy::make(own, &resolved, &proxies)?;
        proxy::link_compiler(real, &proxy, path)?;
    }
    Ok(())
}

/// Has `links` look like `directory`: the toolchain is in it, and the same directories are beside it.
fn link_surroundings(directory: &Path, links: &Path) -> io::Result<()> {
    let directory = directory.canonicalize()?;
    for sibling in files::children(&directory) {
        let name = sibling.file_name();
        if is_of_toolchain(as_bytes(&name)) {
            link(&sibling.path(), &links.join(name))?;
        }
    }
    for neighbour in directory.parent().into_iter().flat_map(files::children) {
        let name = neighbour.file_name();
        // The type comes from the listing, because `stat` would hang on the mount of a dead server.
        let is_file = neighbour.file_type().is_ok_and(|kind| kind.is_file());
        if name != PROGRAMS && !is_file {
            link(&neighbour.path(), &links.with_file_name(name))?;
        }
    }
    Ok(())
}

fn is_of_toolchain(name: &[u8]) -> bool {
    let mut parts = name.split(|byte| b"-.".contains(byte));
    let has_known_part = parts.any(|part| TOOLCHAIN_NAMES.iter().any(|it| part == it.as_bytes()));
    has_known_part && !locate::is_host_compiler(name)
}
