//! This file makes a call's own temporary directory, which holds the workspace of each of its actions.
//!
//! A process that is killed cannot remove its directories. So each one names its owner, and later
//! calls remove those whose owner is gone.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

use crate::base::bypass::{Bypass, Reason};
use crate::base::files;
use crate::base::os::{as_bytes, lock};
use crate::base::procfs::{ProcFile, ProcessState};

const PREFIX: &str = "nvcache-";
/// This file holds the owner's process id and realm. A directory without it is never removed,
/// because it may be a user's own.
const OWNER_FILE: &str = ".nvcache-owner";
/// An owner in another realm cannot be asked about. After this long, its call has surely ended.
const LONGEST_CALL: Duration = Duration::from_secs(86_400);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// Names the boot and the PID namespace, within which a process id has a meaning.
static REALM: LazyLock<String> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {}", boot.trim(), namespace.display())
});

/// The directories that this process has swept lately, and when.
static SWEPT: Mutex<Vec<(PathBuf, Instant)>> = Mutex::new(Vec::new());

pub fn make_scratch(parent: &Path) -> Result<TempDir, Bypass> {
    if claim_sweep(parent) {
        remove_abandoned(parent);
    }
    make_owned(parent, Pid::this()).map_err(|error| {
        Reason::Fault.because(format!("cannot write to {}: {error}", parent.display()))
    })
}

fn make_owned(parent: &Path, owner: Pid) -> std::io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    // The directory will hold preprocessed source.
    builder.permissions(fs::Permissions::from_mode(0o700));
    let directory = builder.prefix(PREFIX).rand_bytes(8).tempdir_in(parent)?;
    let owner_line = format!("{owner} {}", *REALM);
    fs::write(directory.path().join(OWNER_FILE), owner_line)?;
    Ok(directory)
}

/// Returns whether a sweep of `parent` is due. If so, it counts as done.
fn claim_sweep(parent: &Path) -> bool {
    let mut swept = lock(&SWEPT);
    swept.retain(|(_, moment)| moment.elapsed() < SWEEP_INTERVAL);
    let is_due = swept.iter().all(|(directory, _)| directory != parent);
    if is_due {
        swept.push((parent.to_owned(), Instant::now()));
    }
    is_due
}

fn remove_abandoned(parent: &Path) {
    let is_our_directory =
        |found: fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw();
    for child in files::children(parent) {
        if as_bytes(&child.file_name()).starts_with(PREFIX.as_bytes())
            && child.metadata().is_ok_and(is_our_directory)
            && is_abandoned(&child.path())
        {
            tracing::debug!("removing {}, whose owner is gone", child.path().display());
            let _ = fs::remove_dir_all(child.path());
        }
    }
}

fn is_abandoned(directory: &Path) -> bool {
    let owner_file = directory.join(OWNER_FILE);
    let owner_line = fs::read_to_string(&owner_file).unwrap_or_default();
    match owner_line.split_once(' ') {
        Some((owner, realm)) if realm == *REALM => owner.parse().is_ok_and(has_ended),
        _ => files::age(&owner_file).is_some_and(|age| age > LONGEST_CALL),
    }
}

fn has_ended(process: i32) -> bool {
    // In a container, often nothing collects a process that has died.
    let process = Pid::from_raw(process);
    let is_zombie = ProcFile::status_of(process).state() == Some(ProcessState::Zombie);
    is_zombie || kill(process, None) == Err(Errno::ESRCH)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_scratch_directory_is_private() {
        let parent = tempfile::tempdir().unwrap();
        let scratch = make_owned(parent.path(), Pid::this()).unwrap();
        assert_eq!(scratch.path().metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn only_directories_whose_owner_is_surely_gone_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let no_process = Pid::from_raw(i32::MAX);
        let owned_by = |owner| make_owned(parent.path(), owner).unwrap().keep();
        let of_another_realm = |age| {
            let directory = owned_by(no_process);
            let owner_file = directory.join(OWNER_FILE);
            fs::write(&owner_file, format!("{no_process} elsewhere")).unwrap();
            let file = fs::File::open(owner_file).unwrap();
            file.set_modified(SystemTime::now() - age).unwrap();
            directory
        };
        let users_own = parent.path().join("nvcache-checkout");
        fs::create_dir(&users_own).unwrap();
        let recent = of_another_realm(Duration::ZERO);
        let kept = [owned_by(Pid::this()), recent, users_own];
        let removed = [owned_by(no_process), of_another_realm(LONGEST_CALL * 2)];

        remove_abandoned(parent.path());
        assert!(kept.iter().all(|directory| directory.exists()));
        assert!(!removed.iter().any(|directory| directory.exists()));
    }
}
