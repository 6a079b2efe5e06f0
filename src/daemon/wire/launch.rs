//! This file starts a server that shares nothing with the build that happened to start it.

use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;

use super::address::Address;
use crate::base::background;
use crate::base::headroom::Tasks;
use crate::base::os::{Env, as_os_str};
use crate::config::Config;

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
];

/// Connects to the server at `address`, starting it if no other client has done so by now.
///
/// The starter binds the socket, and the server's process listens on it before its program runs.
/// Clients can therefore connect at once, and none of them has to wait and try again.
///
/// The error is `QuotaExceeded` if the build cannot spare the processes that a server takes.
pub fn connect_or_start(address: &Address, config: &Config, env: &Env) -> io::Result<UnixStream> {
    if !Tasks::of_this_process().allow_a_server() {
        return Err(io::Error::new(
            io::ErrorKind::QuotaExceeded,
            Tasks::NEARLY_USED_UP,
        ));
    }
    let _lock = address.lock()?;
    if let Ok(stream) = address.connect() {
        return Ok(stream);
    }
    // A server that was killed has left its socket behind.
    let _ = fs::remove_file(&address.0);
    let socket = address.bind()?;
    server_command(address, config, env)?
        .stdin(socket)
        .spawn()?;
    address.connect()
}

fn server_command(address: &Address, config: &Config, env: &Env) -> io::Result<Command> {
    let mut command = background::command(FLAG)?;
    command.arg(&config.dir).arg(&address.0);

    command.env_clear();
    for name in INHERITED_VARIABLES {
        if let Some(value) = env.get(name) {
            command.env(name, as_os_str(value));
        }
    }
    // The server logs its start to the log of the call that started it.
    let log = config.log.as_ref().map_or(&b"off"[..], |setting| setting);
    command.env("NVCACHE_LOG", as_os_str(log));

    let listen = || {
        // The kernel names the process that called `listen` as each client's peer.
        // SAFETY: The call takes no pointers.
        Errno::result(unsafe { libc::listen(libc::STDIN_FILENO, libc::SOMAXCONN) })?;
        Ok(())
    };
    // SAFETY: The closure only makes a system call, as is required after a fork.
    unsafe { command.pre_exec(listen) };
    Ok(command)
}
