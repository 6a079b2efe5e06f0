//! Paths, arguments and environments as the bytes that they are.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bstr::{BStr, BString, ByteSlice};
use nix::libc;
use serde::{Deserialize, Serialize};

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn as_bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &BStr {
    path.as_ref().as_bytes().as_bstr()
}

pub fn file_name(path: &[u8]) -> &BStr {
    path[path.rfind_byte(b'/').map_or(0, |slash| slash + 1)..].as_bstr()
}

/// The path without the extension of its last component.
pub fn without_extension(path: &[u8]) -> &[u8] {
    let name = file_name(path);
    name.rfind_byte(b'.')
        .map_or(path, |dot| &path[..path.len() - name.len() + dot])
}

pub fn concat(parts: &[&[u8]]) -> BString {
    parts.concat().into()
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// Whether the file is anything but a compiled program.
pub fn is_script(program: &Path) -> bool {
    let mut magic = [0; 4];
    std::fs::File::open(program)
        .and_then(|mut file| file.read_exact(&mut magic))
        .is_err()
        || magic != *b"\x7fELF"
}

/// The width of the terminal on this process's standard error, if it is one.
pub fn terminal_width() -> Option<u16> {
    let mut size = nix::pty::Winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request writes a `winsize`, and `size` is one.
    (unsafe { libc::ioctl(libc::STDERR_FILENO, libc::TIOCGWINSZ, &mut size) } == 0)
        .then_some(size.ws_col)
}

/// A panic in one call must not take the shared state away from the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Env(pub Vec<(BString, BString)>);

impl Env {
    pub fn of_this_process() -> Self {
        Self(
            std::env::vars_os()
                .map(|(name, value)| (name.into_vec().into(), value.into_vec().into()))
                .collect(),
        )
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&BStr> {
        self.0
            .iter()
            .find(|(candidate, _)| candidate == name.as_ref())
            .map(|(_, value)| value.as_bstr())
    }

    /// For variables where an empty value means the same as none.
    pub fn non_empty(&self, name: &str) -> Option<&BStr> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.retain(|(candidate, _)| candidate != name.as_ref());
        self.0.push((name.as_ref().into(), value.as_ref().into()));
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0
            .iter()
            .map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)))
    }

    /// `name` in each directory of a list such as `PATH`.
    pub fn candidates<'a>(
        &'a self,
        list: &str,
        name: &'a [u8],
    ) -> impl Iterator<Item = PathBuf> + use<'a> {
        let directories = self
            .get(list)
            .into_iter()
            .flat_map(|list| list.split_str(":"));
        directories.map(|directory| as_path(directory).join(as_path(name)))
    }

    /// The file that a shell in `cwd` would run for `name`.
    pub fn which(&self, name: &[u8], cwd: &Path) -> Option<PathBuf> {
        if name.contains(&b'/') {
            return Some(cwd.join(as_path(name))).filter(|path| is_executable(path));
        }
        self.candidates("PATH", name)
            .map(|path| cwd.join(path))
            .find(|path| is_executable(path))
    }

    /// An XDG base directory; the specification has relative values ignored.
    pub fn xdg(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        let named = self
            .get(variable)
            .map(|path| as_path(path))
            .filter(|path| path.is_absolute());
        named
            .map(Path::to_owned)
            .or_else(|| Some(self.home()?.join(under_home)))
    }

    pub fn home(&self) -> Option<PathBuf> {
        let from_account = || {
            Some(
                nix::unistd::User::from_uid(nix::unistd::geteuid())
                    .ok()??
                    .dir,
            )
        };
        self.non_empty("HOME")
            .map(|home| as_path(home).to_owned())
            .or_else(from_account)
    }
}
