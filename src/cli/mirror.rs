//! Links that stand in for a toolkit, for builds that call `$CUDA_HOME/bin/nvcc` or look for libraries beside it.
//!
//! They live in the user's data directory, not the cache, and lead to a copy of nvcache there. So build directories
//! that recorded them keep working after `clear`, an upgrade, or the removal of the environment that held nvcache.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::digest::Digest;
use crate::files;
use crate::os::{Env, as_bytes};
use crate::shim::locate::{self, marker_beside};

/// A toolkit's `bin` may be a whole system's or conda's, which must not move to the front of `PATH`.
const TOOLKIT_PROGRAMS: &[&str] = &[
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
    root: PathBuf,
    /// The copy of this program.
    pub launcher: PathBuf,
}

impl Mirrors {
    pub fn open(env: &Env) -> io::Result<Self> {
        let data = env
            .xdg("XDG_DATA_HOME", ".local/share")
            .ok_or_else(|| io::Error::other("there is no home directory"))?;
        let this = Self {
            root: data.join(locate::MIRRORS.trim_matches('/')),
            launcher: data.join("nvcache/bin/nvcache"),
        };
        let (program, directory) = (
            File::open("/proc/self/exe")?,
            this.launcher.with_file_name(""),
        );
        let version = |file: fs::Metadata| Ok::<_, io::Error>((file.len(), file.modified()?));
        let ours = version(program.metadata()?)?;
        if this.launcher.metadata().and_then(version).ok() != Some(ours) {
            fs::create_dir_all(&directory)?;
            let mut copy = tempfile::NamedTempFile::new_in(directory)?;
            io::copy(&mut &program, &mut copy)?;
            copy.as_file()
                .set_permissions(program.metadata()?.permissions())?;
            copy.as_file().set_modified(ours.1)?;
            // A file that is open for writing cannot be run.
            copy.into_temp_path().persist(&this.launcher)?;
        }
        Ok(this)
    }

    /// The mirror of the toolkit that `nvcc` is in.
    pub fn of_toolkit(&self, nvcc: &Path) -> io::Result<PathBuf> {
        let nvcc = if nvcc.with_file_name("nvcc.profile").exists() {
            nvcc.into()
        } else {
            nvcc.canonicalize()?
        };
        let (bin, mirror) = (nvcc.with_file_name(""), self.directory_for(&nvcc));
        self.link_compiler(&nvcc, &mirror.join("bin/nvcc"))?;
        for child in
            files::children(bin.parent().unwrap_or(&bin)).filter(|child| child.file_name() != "bin")
        {
            link(&child.path(), &mirror.join(child.file_name()))?;
        }
        for child in files::children(&bin) {
            let name = child.file_name();
            if name != "nvcc"
                && name != "nvcache"
                && TOOLKIT_PROGRAMS
                    .iter()
                    .any(|prefix| as_bytes(&name).starts_with_str(prefix))
            {
                link(&child.path(), &mirror.join("bin").join(name))?;
            }
        }
        Ok(mirror)
    }

    pub fn of_ptxas(&self, ptxas: &Path) -> io::Result<PathBuf> {
        let path = self.directory_for(ptxas).join("bin/ptxas");
        self.link_compiler(ptxas, &path).map(|()| path)
    }

    fn directory_for(&self, compiler: &Path) -> PathBuf {
        self.root.join(Digest::of(as_bytes(compiler)).short())
    }

    fn link_compiler(&self, real: &Path, path: &Path) -> io::Result<()> {
        link(real, &marker_beside(path))?;
        link(&self.launcher, path)
    }
}

/// Other builds may be using the link, or making it.
fn link(target: &Path, path: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory)?;
    Ok(tempfile::Builder::new()
        .make_in(directory, |staged| symlink(target, staged))?
        .persist(path)?)
}
