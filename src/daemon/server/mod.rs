//! The server runs the engine for the calls of one cache, and exits when it has been idle for a
//! while. Being one process lets the calls share slots, file digests and network connections.
//!
//! `listener` accepts connections, `connection` talks to one client, and `commands` does what the
//! client asks. `in_process` runs the engine for a call that no server can take.

mod commands;
mod connection;
mod detach;
pub mod in_process;
mod listener;
mod memory;
mod termination;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::logging;
use super::wire::address::Address;
use super::wire::protocol;
use crate::config::Config;
use commands::Server;
pub use detach::detach;

/// Each call blocks a thread for as long as it compiles, so this is the most calls at once.
const MAX_THREADS: usize = 8192;
/// An idle thread counts against the build's limit on processes, so it does not stay long.
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(1);

/// Serves the listening socket that is this process's standard input.
pub fn serve(cache_dir: &Path, address: &Address) -> io::Result<()> {
    detach();
    memory::keep_freed_memory();
    memory::spare_address_space();
    logging::log_panics();
    log_start(cache_dir, address);
    let result = run(cache_dir, address);
    logging::in_every_log(|| match &result {
        Ok(()) => tracing::info!("the server has stopped"),
        Err(error) => tracing::error!("the server has failed: {error}"),
    });
    result
}

/// The starter passes its own `log` setting in the server's environment.
fn log_start(cache_dir: &Path, address: &Address) {
    let mut config = Config::of_this_process();
    config.dir = cache_dir.to_owned();
    config.no_daemon = false;
    if commands::logs_to_callers_descriptor(&config) {
        return;
    }
    let _in_log = logging::server_span(&config).entered();
    tracing::info!(
        version = protocol::BUILD,
        cache = ?cache_dir,
        socket = ?address.0,
        "the server has started, because a client found none"
    );
}

fn run(cache_dir: &Path, address: &Address) -> io::Result<()> {
    let socket = take_socket_from_stdin()?;
    let server = Arc::new(Server::new(cache_dir));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .build()?;
    let result = runtime.block_on(listener::listen(&server, socket, address));
    // The thread of a call that is stuck never ends, so nothing may wait for it.
    runtime.shutdown_background();
    server.release();
    server.drain(Duration::ZERO);
    result
}

fn take_socket_from_stdin() -> io::Result<UnixListener> {
    let socket = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
