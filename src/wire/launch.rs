//! This file starts a server that shares nothing with the build that happened to start it.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, io};

use nix::unistd;

use super::address::Address;
use crate::config::Config;
use crate::os::{Env, as_os_str};

/// The first argument of the server's process.
pub const FLAG: &str = "--internal-server";

/// The server keeps only the variables that the network libraries read for themselves. A stage
/// gets its caller's environment, never the server's.
const INHERITED_VARIABLES: &[&str] = &[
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

/// Connects to the server at `address`, starting it if no other client has done so by now.
///
/// The starter binds the socket itself and hands it to the server. Clients can therefore connect
/// before the server runs, and none of them has to wait and try again.
pub fn connect_or_start(address: &Address, config: &Config, env: &Env) -> io::Result<UnixStream> {
    let _lock = address.lock()?;
    if let Ok(stream) = UnixStream::connect(&address.0) {
        return Ok(stream);
    }
    // A server that was killed has left its socket behind.
    let _ = fs::remove_file(&address.0);
    let listener = UnixListener::bind(&address.0)?;
    let stream = UnixStream::connect(&address.0)?;
    let mut command = server_command(address, config, env)?;
    command.stdin(OwnedFd::from(listener)).spawn()?;
    Ok(stream)
}

fn server_command(address: &Address, config: &Config, env: &Env) -> io::Result<Command> {
    // If an upgrade has deleted this program's file, only the link in `/proc` still leads to it.
    let program = std::env::current_exe()?.canonicalize();
    let mut command = Command::new(program.unwrap_or("/proc/self/exe".into()));
    command.arg0("nvcache");
    command.arg(FLAG).arg(&config.dir).arg(&address.0);
    command.current_dir("/");
    command.stdout(Stdio::null()).stderr(Stdio::null());

    command.env_clear();
    for name in INHERITED_VARIABLES {
        if let Some(value) = env.get(name) {
            command.env(name, as_os_str(value));
        }
    }
    // The server notes its start in the starter's log.
    let log = config.log.as_ref().map_or(&b"off"[..], |setting| setting);
    command.env("NVCACHE_LOG", as_os_str(log));

    // In a session of its own, the server gets neither the build's Ctrl-C nor its hang-up.
    let leave_session = || {
        unistd::setsid()?;
        Ok(())
    };
    // SAFETY: The closure only makes a system call, as is required after a fork.
    unsafe { command.pre_exec(leave_session) };
    Ok(command)
}
