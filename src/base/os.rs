//! This file holds small helpers for the operating system. Paths, arguments and variables need not
//! be UTF-8, so nvcache keeps them as bytes, and converts them here.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bstr::{BStr, BString, ByteSlice};
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};

pub fn as_os_str(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn as_bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &BStr {
    path.as_ref().as_bytes().as_bstr()
}

/// Returns what follows the last slash.
pub fn file_name(path: &[u8]) -> &BStr {
    let start = path.rfind_byte(b'/').map_or(0, |slash| slash + 1);
    path[start..].as_bstr()
}

/// Returns the path without the extension of its last component.
pub fn without_extension(path: &[u8]) -> &[u8] {
    let name = file_name(path);
    let extension_length = name.rfind_byte(b'.').map_or(0, |dot| name.len() - dot);
    &path[..path.len() - extension_length]
}

pub fn concat(parts: &[&[u8]]) -> BString {
    parts.concat().into()
}

/// Resolves each `..` without looking at the disk, where the file may be gone.
pub fn normalized(path: &Path) -> PathBuf {
    let mut normal = Vec::new();
    for component in path.components() {
        let is_below_name = matches!(normal.last(), Some(Component::Normal(_)));
        if component == Component::ParentDir && is_below_name {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal.into_iter().collect()
}

/// Returns whether every system call refuses the path for its length.
pub fn is_too_long(path: &Path) -> bool {
    path.as_os_str().len() >= libc::PATH_MAX as usize
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// Returns whether the file is anything but a compiled program.
pub fn is_script(program: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut magic));
    read.is_err() || magic != *b"\x7fELF"
}

/// Returns whether the path leads to something that a process has open, as `/dev/stdout` does.
pub fn names_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}

/// Prepares to run `program` with exactly this environment. `argv` starts with the name that the
/// program is called by.
pub fn command(program: &Path, argv: &[BString], cwd: &Path, env: &Env) -> Command {
    let mut command = Command::new(program);
    let mut words = argv.iter().map(|word| as_os_str(word));
    command.arg0(words.next().unwrap_or_default());
    command.args(words);
    command.current_dir(cwd);
    command.env_clear().envs(env.pairs());
    command
}

/// Returns the status as a shell reports it: 128 plus the number of the signal, if one killed it.
pub fn shell_status(status: ExitStatus) -> u8 {
    let of_signal = status.signal().map(|signal| 128 + signal);
    status.code().or(of_signal).unwrap_or(1) as u8
}

/// Holds back this thread's signals while it does `work`.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let previous_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // After a panic the shim becomes the compiler, which would inherit the mask.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    previous_mask.thread_set_mask()?;
    result.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Has a write past `ulimit -f` fail with an error, where it would have killed this process.
///
/// The signal is caught and not ignored, because `exec` undoes that. A program that this process
/// runs therefore gets the disposition that this process was given.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_signal: i32) {}
    // SAFETY: The only handler that this installs does nothing.
    unsafe {
        let previous = signal(Signal::SIGXFSZ, SigHandler::Handler(do_nothing));
        if matches!(previous, Ok(SigHandler::SigIgn)) {
            let _ = signal(Signal::SIGXFSZ, SigHandler::SigIgn);
        }
    }
}

/// The system call that reads the umask also sets it, so a second one puts it back.
pub fn current_umask() -> u32 {
    let mask = umask(Mode::empty());
    umask(mask);
    mask.bits()
}

/// Returns whether this process runs under `ulimit -v` or `ulimit -d`.
pub fn has_memory_limit() -> bool {
    let is_limited = |resource| getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY);
    is_limited(Resource::RLIMIT_AS) || is_limited(Resource::RLIMIT_DATA)
}

/// Locks the mutex even if a thread panicked while holding it. A panic in one call must not take
/// the shared state away from the other calls.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The variables of a process, as names and values in their original order.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Env(pub Vec<(BString, BString)>);

impl Env {
    pub fn of_this_process() -> Self {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.into_vec().into(), value.into_vec().into()));
        Self(variables.collect())
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&BStr> {
        self.0
            .iter()
            .find(|(candidate, _)| candidate == name.as_ref())
            .map(|(_, value)| value.as_bstr())
    }

    /// Like `get`, for variables where an empty value means the same as none.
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

    /// Returns the path of `name` in each directory that a variable such as `PATH` lists.
    pub fn candidates<'a>(
        &'a self,
        variable: &str,
        name: &'a [u8],
    ) -> impl Iterator<Item = PathBuf> + use<'a> {
        let list = self.get(variable);
        let directories = list.into_iter().flat_map(|list| list.split_str(":"));
        directories.map(|directory| as_path(directory).join(as_path(name)))
    }

    /// Returns the file that a shell in `cwd` would run for `name`.
    pub fn which(&self, name: &[u8], cwd: &Path) -> Option<PathBuf> {
        if name.contains(&b'/') {
            let path = cwd.join(as_path(name));
            return is_executable(&path).then_some(path);
        }
        self.candidates("PATH", name)
            .map(|path| cwd.join(path))
            .find(|path| is_executable(path))
    }

    /// Returns the XDG base directory that `variable` names, or else its default in the home
    /// directory. The specification says to ignore a relative value.
    pub fn xdg(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        match self.get(variable).map(|value| as_path(value)) {
            Some(path) if path.is_absolute() => Some(path.to_owned()),
            _ => Some(self.home()?.join(under_home)),
        }
    }

    /// Returns `HOME`, or else the home directory of the user's account.
    pub fn home(&self) -> Option<PathBuf> {
        if let Some(home) = self.non_empty("HOME") {
            return Some(as_path(home).to_owned());
        }
        let account = User::from_uid(geteuid()).ok().flatten()?;
        Some(account.dir)
    }
}
