//! This file makes mirrors. A mirror is a directory of links that looks like a toolkit, except that
//! its `nvcc` leads to nvcache. It serves builds that call `$CUDA_HOME/bin/nvcc`, or look for
//! libraries beside it.
//!
//! Mirrors live in the user's data directory, not in the cache, and lead to a copy of nvcache
//! there. A build directory that recorded one therefore keeps working after `clear`, an upgrade, or
//! the removal of the environment that held nvcache.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::digest::Digest;
use crate::files;
use crate::locate::{self, marker_beside};
use crate::os::{Env, as_bytes, concat};

/// A mirror's `bin` gets only the names that start like these. The real `bin` may be a whole
/// system's or conda's, and its other programs must not move to the front of `PATH`.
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

pub struct Mirrors {
    /// The directory that holds all mirrors.
    root: PathBuf,
    /// The directory that holds the links for C and C++ compilers.
    pub links: PathBuf,
    /// The copy of this program that mirrors lead to.
    pub launcher: PathBuf,
}

impl Mirrors {
    /// Finds the user's mirrors, and brings the copy of this program up to date.
    pub fn open(env: &Env) -> io::Result<Self> {
        let data = env
            .xdg("XDG_DATA_HOME", ".local/share")
            .ok_or_else(|| io::Error::other("there is no home directory"))?;
        let launcher = data.join("nvcache/bin/nvcache");
        copy_this_program(&launcher)?;
        Ok(Self {
            root: data.join(locate::MIRRORS.trim_matches('/')),
            links: data.join(locate::COMPILER_LINKS.trim_matches('/')),
            launcher,
        })
    }

    /// Makes or updates the mirror of the toolkit that `nvcc` is in, and returns its root.
    pub fn of_toolkit(&self, nvcc: &Path) -> io::Result<PathBuf> {
        self.make(nvcc, "", &["bin"])
    }

    /// Makes a second mirror, whose nvcc can tell by its path that FindCUDA is calling.
    pub fn for_find_cuda(&self, nvcc: &Path) -> io::Result<PathBuf> {
        // In a cross build, FindCUDA would prefer a toolkit with `targets` to the project's choice.
        self.make(nvcc, "FindCUDA", &["bin", "targets"])
    }

    fn make(&self, nvcc: &Path, purpose: &str, not_linked: &[&str]) -> io::Result<PathBuf> {
        // Without its profile beside it, this nvcc is a link into the real toolkit.
        let nvcc = if nvcc.with_file_name("nvcc.profile").exists() {
            nvcc.into()
        } else {
            nvcc.canonicalize()?
        };
        let bin = nvcc.with_file_name("");
        let toolkit = bin.parent().unwrap_or(&bin);
        let mirror = self.directory_for(&concat(&[as_bytes(&nvcc), purpose.as_bytes()]));
        self.link_compiler(&nvcc, &mirror.join("bin/nvcc"))?;
        for child in files::children(toolkit) {
            if not_linked.iter().all(|name| child.file_name() != *name) {
                link(&child.path(), &mirror.join(child.file_name()))?;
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

    /// Makes a link that runs this ptxas through the cache, and returns its path.
    pub fn of_ptxas(&self, ptxas: &Path) -> io::Result<PathBuf> {
        let path = self.directory_for(as_bytes(ptxas)).join("bin/ptxas");
        self.link_compiler(ptxas, &path)?;
        Ok(path)
    }

    fn directory_for(&self, compiler: &[u8]) -> PathBuf {
        self.root.join(Digest::of(compiler).short())
    }

    /// Makes `path` lead to nvcache. A marker beside it tells the shim the real compiler.
    pub fn link_compiler(&self, real: &Path, path: &Path) -> io::Result<()> {
        link(real, &marker_beside(path))?;
        link(&self.launcher, path)
    }
}

fn is_linked_as_it_is(program: &[u8]) -> bool {
    let belongs_to_toolkit = TOOLKIT_PROGRAM_PREFIXES
        .iter()
        .any(|prefix| program.starts_with_str(prefix));
    belongs_to_toolkit && program != b"nvcc" && program != b"nvcache"
}

/// Whether the toolkit's headers are among the system's, as Debian's are. Builds know not to pass
/// `/usr/include` as `-isystem`, where it breaks `#include_next`, but would pass the mirror's.
pub fn has_system_headers(mirror: &Path) -> bool {
    let headers = mirror.join("include").canonicalize();
    headers.is_ok_and(|headers| headers == Path::new("/usr/include"))
}

/// Copies the running program to `destination`, unless a file of its size and mtime is there.
fn copy_this_program(destination: &Path) -> io::Result<()> {
    let mut program = File::open("/proc/self/exe")?;
    let original = program.metadata()?;
    let modified = original.modified()?;
    if let Ok(existing) = destination.metadata()
        && existing.len() == original.len()
        && existing.modified().ok() == Some(modified)
    {
        return Ok(());
    }
    let directory = destination.with_file_name("");
    fs::create_dir_all(&directory)?;
    let mut copy = tempfile::NamedTempFile::new_in(directory)?;
    io::copy(&mut program, &mut copy)?;
    copy.as_file().set_permissions(original.permissions())?;
    copy.as_file().set_modified(modified)?;
    // The copy is closed before it gets its name, since a file that is open for writing cannot run.
    copy.into_temp_path().persist(destination)?;
    Ok(())
}

/// Makes `path` a link to `target` in one step, because other builds may be using or making it.
pub fn link(target: &Path, path: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory)?;
    let staged = tempfile::Builder::new().make_in(directory, |name| symlink(target, name))?;
    staged.persist(path)?;
    Ok(())
}
