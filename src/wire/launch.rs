//! Starts a server that shares nothing with the build that happened to start it.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use nix::unistd;

use super::address::Address;
use crate::os::Env;

/// The first argument of the server's process.
pub const FLAG: &str = "--internal-server";

/// What the network libraries read for themselves. Compiles never see the server's environment.
const INHERITED: &[&str] = &[
    "HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

/// The starter binds the socket and hands it over, so clients can connect before the server runs, and none waits.
pub fn connect_or_start(address: &Address, cache_dir: &Path, env: &Env) -> io::Result<UnixStream> {
    let _lock = address.lock()?;
    if let Ok(stream) = UnixStream::connect(&address.0) {
        return Ok(stream);
    }
    let _ = fs::remove_file(&address.0);
    let listener = UnixListener::bind(&address.0)?;
    let stream = UnixStream::connect(&address.0)?;
    let mut command = Command::new(
        std::env::current_exe()?
            .canonicalize()
            .unwrap_or("/proc/self/exe".into()),
    );
    command
        .arg0("nvcache")
        .arg(FLAG)
        .arg(cache_dir)
        .arg(&address.0)
        .current_dir("/");
    command.env_clear().envs(
        env.pairs()
            .filter(|(name, _)| INHERITED.iter().any(|inherited| name == inherited)),
    );
    command
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: `setsid` is a plain system call.
    unsafe { command.pre_exec(|| Ok(unistd::setsid().map(drop)?)) };
    command.spawn().map(|_| stream)
}
