//! This file accepts the server's connections, and decides when the server stops.

use std::io;
use std::os::unix::net::UnixListener as StdListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::commands::Server;
use super::connection::serve_client;
use super::{memory, termination};
use crate::base::cancel::POLL;
use crate::daemon::logging;
use crate::daemon::wire::address::{Address, SocketId};

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(10);
/// Once its calls are done, a server that is stopping waits this long for clients to take their
/// replies. A client that is stopped may never do so, and runs the compiler if it is continued.
const REPLY_PATIENCE: Duration = Duration::from_secs(60);

type Connections = JoinSet<io::Result<()>>;

/// Serves clients until there is a reason to stop, and then finishes with those that it has.
pub async fn listen(
    server: &Arc<Server>,
    socket: StdListener,
    address: &Address,
) -> io::Result<()> {
    let our_socket = address.socket_id();
    let listener = UnixListener::from_std(socket)?;
    let mut connections = Connections::new();
    let mut signals = termination::catch_signals()?;
    let accepting = accept_until_stop(server, &listener, &mut connections, address, our_socket);
    let reason = tokio::select! {
        reason = accepting => reason,
        _ = signals.read_u8() => "a signal asked it to",
    };
    logging::in_every_log(|| tracing::info!("the server is stopping, because {reason}"));

    // Clients that connected before the socket was removed are still served. Later ones start a
    // new server.
    address.remove(our_socket);
    let listener = listener.into_std()?;
    while let Ok((stream, _)) = listener.accept() {
        stream.set_nonblocking(true)?;
        connections.spawn(serve_client(server.clone(), UnixStream::from_std(stream)?));
    }
    drop(listener);
    finish(server, &mut connections).await;
    Ok(())
}

/// Waits for the connections that are left. After a signal, it waits only until the calls have
/// killed their stages and removed their scratch directories.
async fn finish(server: &Server, connections: &mut Connections) {
    let mut last_busy = Instant::now();
    loop {
        if let Ok(None) = timeout(POLL, connections.join_next()).await {
            return;
        }
        if server.calls_in_progress() > 0 {
            last_busy = Instant::now();
            continue;
        }
        // A client that asked the server to stop gets its reply once the uploads are done.
        if server.waiting_uploads() > 0 {
            last_busy = Instant::now();
        }
        if termination::is_requested() || last_busy.elapsed() > REPLY_PATIENCE {
            return;
        }
    }
}

/// Returns the reason to stop, in words for the log.
async fn accept_until_stop(
    server: &Arc<Server>,
    listener: &UnixListener,
    connections: &mut Connections,
    address: &Address,
    our_socket: Option<SocketId>,
) -> &'static str {
    let mut last_busy = Instant::now();
    let mut has_memory_to_release = false;
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_client(server.clone(), stream));
                }
                // Most likely we are out of descriptors. The client keeps its place in the queue.
                Err(_) => sleep(ACCEPT_RETRY_PAUSE).await,
            },
            Some(_) = connections.join_next() => {
                last_busy = Instant::now();
                has_memory_to_release = true;
            }
            () = server.stop_requested.notified() => return "a client asked it to",
            () = server.found_stuck.notified() => return "a call was stuck",
            () = sleep(IDLE_CHECK_INTERVAL), if connections.is_empty() => {
                if last_busy.elapsed() >= server.idle_timeout() && server.waiting_uploads() == 0 {
                    return "it has been idle for its idle_timeout";
                }
                if address.socket_id() != our_socket {
                    return "its socket was removed or replaced";
                }
                if has_memory_to_release && server.waiting_uploads() == 0 {
                    memory::release_memory();
                    has_memory_to_release = false;
                }
            }
        }
    }
}
