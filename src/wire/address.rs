//! Where the server for a cache listens: a socket in a directory that only its user can enter.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, geteuid};

use super::protocol;
use crate::codec;
use crate::digest::Digest;
use crate::files::{self, Locked};
use crate::os::{Env, as_bytes, as_path};

/// The room in `sockaddr_un`.
const MAX_PATH_BYTES: usize = 107;

#[derive(Clone)]
pub struct Address(pub PathBuf);

impl Address {
    pub fn of(cache_dir: &Path, env: &Env) -> io::Result<Self> {
        let user = geteuid().as_raw();
        // The server must see the files that the caller sees.
        let root = fs::metadata("/").map(|root| (root.dev(), root.ino()))?;
        let mounts = fs::read_link("/proc/self/ns/mnt").unwrap_or_default();
        let identity = (
            user,
            nix::unistd::gethostname()?,
            as_bytes(cache_dir),
            protocol::BUILD,
            as_bytes(&mounts),
            root,
        );
        let name = Digest::of(&codec::encode(&identity)).short();
        let runtime = env
            .get("XDG_RUNTIME_DIR")
            .map(|directory| as_path(directory).join("nvcache"))
            .filter(|directory| directory.is_absolute());
        let fallback = PathBuf::from(format!("/tmp/nvcache-{user}"));
        let is_usable = |directory: &PathBuf| {
            directory.as_os_str().len() + 1 + name.len() <= MAX_PATH_BYTES && is_private(directory)
        };
        let directory = runtime
            .into_iter()
            .chain([fallback.clone()])
            .find(is_usable);
        let unusable = || {
            io::Error::other(format!(
                "{} is not a private directory of this user",
                fallback.display()
            ))
        };
        directory
            .map(|directory| Self(directory.join(&name)))
            .ok_or_else(unusable)
    }

    /// Held while a socket is made or removed.
    pub fn lock(&self) -> io::Result<Locked> {
        files::open_locked(&self.0.with_file_name("lock"))
    }

    /// Tells one server's socket from its successor's.
    pub fn inode(&self) -> Option<(u64, i64, i64)> {
        self.0
            .symlink_metadata()
            .ok()
            .map(|socket| (socket.ino(), socket.mtime(), socket.mtime_nsec()))
    }

    /// Removes the socket, unless another server's has taken its place.
    pub fn remove(&self, inode: Option<(u64, i64, i64)>) {
        let _lock = self.lock();
        if self.inode() == inode {
            let _ = fs::remove_file(&self.0);
        }
    }
}

fn is_private(directory: &Path) -> bool {
    let found = directory.symlink_metadata().or_else(|_| {
        let _ = DirBuilder::new().mode(0o700).create(directory);
        directory.symlink_metadata()
    });
    found.is_ok_and(|found| {
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0
    })
}

/// The process at the other end, if it is this user's.
pub fn trusted_peer(socket: &impl AsFd) -> io::Result<Pid> {
    let peer = getsockopt(socket, PeerCredentials)?;
    match peer.uid() == geteuid().as_raw() {
        true => Ok(Pid::from_raw(peer.pid())),
        false => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the other end of the socket belongs to another user",
        )),
    }
}
