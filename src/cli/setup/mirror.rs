//! This file makes mirrors. A mirror is a directory of links that looks like a toolkit, except that
//! its `nvcc` leads to nvcache. It serves builds that call `$CUDA_HOME/bin/nvcc`, or look for
//! libraries beside it.

use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::own_directory::{OwnDirectory, link};
use super::proxy;
use crate::base::files;
use crate::base::locate::MIRRORS;
use crate::base::os::as_bytes;

/// A mirror's `bin` gets only the names that start like these. The real `bin` may be a whole
/// system's or conda's, and its other programs must go on being found under their own paths.
const TOOLKIT_PROGRAM_PREFIXES: &[&str] = &[
    "nv",
    "__nv",
    "cuda",
    "cuobjdump",
    "cu++filt",
    "ptxas",
    "fatbinary",
    "bin2c",
    "crt",
    "tileir",
    "compute-sanitizer",
    "ncu",
    "nsys",
];

/// Makes or updates the mirror of the toolkit that `nvcc` is in, and returns its root.
pub fn of_toolkit(own: &OwnDirectory, nvcc: &Path) -> io::Result<PathBuf> {
    make(own, nvcc, "", &["bin"])
}

/// Makes a second mirror, whose nvcc can tell by its path that FindCUDA is calling.
pub fn for_find_cuda(own: &OwnDirectory, nvcc: &Path) -> io::Result<PathBuf> {
    // In a cross build, FindCUDA would prefer a toolkit with `targets` to the project's choice.
    make(own, nvcc, "FindCUDA", &["bin", "targets"])
}

/// Makes a link that runs this ptxas through the cache, and returns its path.
pub fn of_ptxas(own: &OwnDirectory, ptxas: &Path) -> io::Result<PathBuf> {
    let mirror = own.directory_for(MIRRORS, &[as_bytes(ptxas)]);
    let path = mirror.join("bin/ptxas");
    link_with_proxy(own, ptxas, &path)?;
    Ok(path)
}

fn make(
    own: &OwnDirectory,
    nvcc: &Path,
    purpose: &str,
    not_linked: &[&str],
) -> io::Result<PathBuf> {
    // An nvcc without `nvcc.profile` beside it is a link into the real toolkit.
    let nvcc = if nvcc.with_file_name("nvcc.profile").exists() {
        nvcc.into()
    } else {
        nvcc.canonicalize()?
    };
    let bin = nvcc.with_file_name("");
    let toolkit = bin.parent().unwrap_or(&bin);
    let mirror = own.directory_for(MIRRORS, &[as_bytes(&nvcc), purpose.as_bytes()]);
    link_with_proxy(own, &nvcc, &mirror.join("bin/nvcc"))?;
    // CMake looks for packages beside each `bin` on `PATH`. It must not find the system's there.
    let is_system = has_system_headers(toolkit);
    for child in files::children(toolkit) {
        let name = child.file_name();
        let is_wanted = !is_system || name == "include";
        if is_wanted && not_linked.iter().all(|other| name != *other) {
            link(&child.path(), &mirror.join(name))?;
        }
    }
    for program in files::children(&bin) {
        let name = program.file_name();
        if is_linked_as_it_is(as_bytes(&name)) {
            link(&program.path(), &mirror.join("bin").join(name))?;
        }
    }
    Ok(mirror)
}

/// The proxy is beside the link, so a build that resolves the link finds itself in the mirror.
fn link_with_proxy(own: &OwnDirectory, real: &Path, path: &Path) -> io::Result<()> {
    let proxy = proxy::make(own, real, &path.with_file_name(""))?;
    proxy::link_compiler(real, &proxy, path)
}

fn is_linked_as_it_is(program: &[u8]) -> bool {
    let belongs_to_toolkit = TOOLKIT_PROGRAM_PREFIXES
        .iter()
        .any(|prefix| program.starts_with_str(prefix));
    belongs_to_toolkit && program != b"nvcc" && program != b"nvcache"
}

/// Whether the toolkit's headers are among the system's, as Debian's are. Builds know not to pass
/// `/usr/include` as `-isystem`, where it breaks `#include_next`, but would pass the mirror's.
pub fn has_system_headers(toolkit: &Path) -> bool {
    let headers = toolkit.join("include").canonicalize();
    headers.is_ok_and(|headers| headers == Path::new("/usr/include"))
}
