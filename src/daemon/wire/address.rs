//! This file says where the server for a cache listens: on a socket in a directory that only its
//! user can enter.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, getsockopt};
use nix::unistd::{Pid, geteuid};

use super::protocol;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::files::{self, Locked};
use crate::base::os::{Env, as_bytes, as_path};

/// A server that is silent for this long counts as hung. It sends a heartbeat every two seconds.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// The longest path that fits into a `sockaddr_un`.
const MAX_PATH_BYTES: usize = 107;

/// The path of a server's socket.
#[derive(Clone)]
pub struct Address(pub PathBuf);

/// The inode and the mtime of a socket, which tell it from a later one at the same path. The inode
/// alone would not do, because file systems reuse its number.
pub type SocketId = (u64, SystemTime);

impl Address {
    pub fn of(cache_dir: &Path, env: &Env) -> io::Result<Self> {
        let name = socket_name(cache_dir)?;
        let preferred = env
            .get("XDG_RUNTIME_DIR")
            .map(|directory| as_path(directory).join("nvcache"))
            .filter(|directory| directory.is_absolute());
        let fallback = PathBuf::from(format!("/tmp/nvcache-{}", geteuid()));
        for directory in preferred.iter().chain([&fallback]) {
            let socket = directory.join(&name);
            if socket.as_os_str().len() <= MAX_PATH_BYTES && ensure_private(directory) {
                return Ok(Self(socket));
            }
        }
        Err(io::Error::other(format!(
            "{} is not a private directory of this user",
            fallback.display()
        )))
    }

    /// Connects to the server. The stream's writes give up after `SILENCE_LIMIT`.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let stream = UnixStream::from(new_socket()?);
        // This also ends the wait for room in the queue of a server that accepts nobody.
        stream.set_write_timeout(Some(SILENCE_LIMIT))?;
        match socket::connect(stream.as_raw_fd(), &UnixAddr::new(&self.0)?) {
            Ok(()) => Ok(stream),
            Err(Errno::EAGAIN) => {
                self.remove(self.socket_id());
                Err(io::ErrorKind::TimedOut.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Makes the socket. It refuses clients until some process listens on it.
    pub fn bind(&self) -> io::Result<OwnedFd> {
        let socket = new_socket()?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new(&self.0)?)?;
        Ok(socket)
    }

    /// Takes the lock that a process holds while it makes or removes a socket.
    ///
    /// A holder that is stopped would delay every later call, so its lock file is replaced. At
    /// worst two servers then start, and the one whose socket is gone exits.
    pub fn lock(&self) -> io::Result<Locked> {
        let path = self.0.with_file_name("lock");
        files::open_locked(&path).or_else(|_| {
            let _ = fs::remove_file(&path);
            files::open_locked(&path)
        })
    }

    /// Identifies the socket that is at this address now, if there is one.
    pub fn socket_id(&self) -> Option<SocketId> {
        let socket = self.0.symlink_metadata().ok()?;
        Some((socket.ino(), socket.modified().ok()?))
    }

    /// Removes the `expected` socket, unless another server's has taken its place.
    pub fn remove(&self, expected: Option<SocketId>) {
        let _lock = self.lock();
        if self.socket_id() == expected {
            let _ = fs::remove_file(&self.0);
        }
    }
}

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC;
    socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)
}

/// Returns a name made from all that must be equal for two callers to share a server.
fn socket_name(cache_dir: &Path) -> io::Result<String> {
    // The server must see the same files as the caller, so a container or a chroot gets its own.
    let root = fs::metadata("/")?;
    let mount_namespace = fs::read_link("/proc/self/ns/mnt").unwrap_or_default();
    let identity = (
        geteuid().as_raw(),
        nix::unistd::gethostname()?,
        as_bytes(cache_dir),
        protocol::BUILD,
        as_bytes(&mount_namespace),
        (root.dev(), root.ino()),
    );
    Ok(Digest::of(&codec::encode(&identity)).short())
}

/// Makes the directory if it is missing. Returns whether it is ours and closed to other users.
pub fn ensure_private(directory: &Path) -> bool {
    let found = directory.symlink_metadata().or_else(|_| {
        let _ = DirBuilder::new().mode(0o700).create(directory);
        directory.symlink_metadata()
    });
    let Ok(found) = found else {
        return false;
    };
    let is_ours = found.uid() == geteuid().as_raw();
    let is_closed_to_others = found.mode() & 0o077 == 0;
    found.is_dir() && is_ours && is_closed_to_others
}

/// Returns the process at the other end of the socket, or an error if it is another user's.
pub fn trusted_peer(socket: &impl AsFd) -> io::Result<Pid> {
    let peer = getsockopt(socket, PeerCredentials)?;
    if peer.uid() != geteuid().as_raw() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the other end of the socket belongs to another user",
        ));
    }
    Ok(Pid::from_raw(peer.pid()))
}
