//! This file finds a place for the mirrors and links that a build is pointed at, and keeps a copy
//! of nvcache there for them to lead to.
//!
//! The place is the user's data directory, and not the cache. A build directory that recorded a
//! link therefore keeps working after `clear`, an upgrade, or the removal of the environment that
//! held nvcache. Machines of different architectures can share it, since each has its own names.

use std::env::consts::ARCH;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nix::unistd::geteuid;

use crate::base::digest::Digest;
use crate::base::files;
use crate::base::locate::{COMPILER_LINKS, MIRRORS};
use crate::base::os::{Env, as_bytes, as_path};
use crate::daemon::wire::address::ensure_private;

const THIS_PROGRAM: &str = "/proc/self/exe";
/// Before Linux 5.1, the `#!` line of a proxy has room for no longer path.
const MAX_LAUNCHER_BYTES: usize = 125;
/// Where an ELF header says which processor the program is for.
const ELF_MACHINE_OFFSET: u64 = 18;

pub struct OwnDirectory {
    /// The directory that holds `nvcache/`.
    place: PathBuf,
    /// The copy of this program that all links lead to.
    pub launcher: PathBuf,
}

impl OwnDirectory {
    /// Has `work` make its links in the data directory. If that cannot serve a build, `work` starts
    /// again under `/var/tmp`, which also outlasts a restart. The error is that of the first place.
    pub fn with<T>(env: &Env, work: impl Fn(&Self) -> io::Result<T>) -> Result<T> {
        let work_in = |place: &Path| {
            let done = Self::open(place).and_then(|own| Ok(work(&own)?));
            done.with_context(|| format!("cannot use {}", place.display()))
        };
        let data = env.xdg("XDG_DATA_HOME", ".local/share");
        let in_data = data.context("there is no home directory").and_then(|data| {
            let _ = update_copy_for_earlier_links(&data);
            work_in(&data)
        });
        in_data.or_else(|problem| {
            let spare = PathBuf::from(format!("/var/tmp/nvcache-{}", geteuid()));
            let in_spare = ensure_private(&spare).then(|| work_in(&spare).ok());
            in_spare.flatten().ok_or(problem)
        })
    }

    /// Returns the own directory that holds `link`, if the link is one for this architecture.
    pub fn holding(link: &Path) -> Option<Self> {
        let link = as_bytes(link);
        let mut kinds = [MIRRORS, COMPILER_LINKS].into_iter();
        let start = kinds.find_map(|kind| link.rfind(format!("{kind}{ARCH}-")))?;
        Some(Self::at(as_path(&link[..start]))).filter(|own| own.place.is_absolute())
    }

    fn at(place: &Path) -> Self {
        Self {
            place: place.into(),
            launcher: place.join("nvcache/bin").join(ARCH).join("nvcache"),
        }
    }

    /// Brings the copy of this program up to date, and makes sure that a build can run it.
    fn open(place: &Path) -> Result<Self> {
        let own = Self::at(place);
        ensure!(
            is_plain_word(&own.launcher),
            "builds cannot take such a path"
        );
        ensure!(
            as_bytes(&own.launcher).len() <= MAX_LAUNCHER_BYTES,
            "the path is too long"
        );
        copy_this_program(&own.launcher)?;
        let trial = Command::new(&own.launcher).arg("--version").output();
        ensure!(
            trial.is_ok_and(|trial| trial.status.success()),
            "programs there do not run"
        );
        Ok(own)
    }

    /// Returns the path of a directory that is named after `identity`. `kind` is [`MIRRORS`] or
    /// [`COMPILER_LINKS`].
    pub fn directory_for(&self, kind: &str, identity: &[&[u8]]) -> PathBuf {
        let name = format!("{ARCH}-{}", Digest::of_parts(identity).short());
        self.place.join(kind.trim_matches('/')).join(name)
    }

    /// Lists the directories of one kind, whichever build they were made for.
    pub fn directories(&self, kind: &str) -> impl Iterator<Item = PathBuf> + use<> {
        files::children(&self.place.join(kind.trim_matches('/'))).map(|child| child.path())
    }
}

/// Whether a build can paste the path into a command, a Makefile or a list without any quoting.
pub fn is_plain_word(path: &Path) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-@".contains(character);
    path.is_absolute() && path.to_str().is_some_and(|text| text.chars().all(is_plain))
}

/// Build directories may have recorded links of 0.1.0 and 0.2.0. Those all lead to one copy, which
/// belongs to the architecture that wrote it last.
fn update_copy_for_earlier_links(data: &Path) -> io::Result<()> {
    let machine_of = |program: &Path| -> io::Result<[u8; 2]> {
        let mut machine = [0; 2];
        File::open(program)?.read_exact_at(&mut machine, ELF_MACHINE_OFFSET)?;
        Ok(machine)
    };
    let copy = data.join("nvcache/bin/nvcache");
    if machine_of(&copy)? == machine_of(Path::new(THIS_PROGRAM))? {
        copy_this_program(&copy)?;
    }
    Ok(())
}

/// Copies the running program to `destination`, unless a file of its size and mtime is there.
fn copy_this_program(destination: &Path) -> io::Result<()> {
    let mut program = File::open(THIS_PROGRAM)?;
    let original = program.metadata()?;
    let modified = original.modified()?;
    if let Ok(existing) = destination.metadata()
        && existing.len() == original.len()
        && existing.modified().ok() == Some(modified)
    {
        return Ok(());
    }
    install(&mut program, modified, destination)
}

/// Writes a program in one step, because other builds may be running it.
pub fn install(content: &mut impl io::Read, modified: SystemTime, path: &Path) -> io::Result<()> {
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory)?;
    let mut staged = tempfile::NamedTempFile::new_in(directory)?;
    io::copy(content, &mut staged)?;
    let file = staged.as_file();
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.set_modified(modified)?;
    // A file server may report a full disk no earlier than this.
    file.sync_data()?;
    // The file is closed before it gets its name, since one that is open for writing cannot run.
    staged.into_temp_path().persist(path)?;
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
