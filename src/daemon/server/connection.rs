//! This file talks to one client. It reads the command, sends heartbeats while another thread
//! makes progress on it, and sends the reply.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::commands::Server;
use super::termination;
use crate::base::content::Content;
use crate::base::watchdog::Watchdog;
use crate::daemon::wire::address;
use crate::daemon::wire::protocol::{self, Command, Reply};
use crate::plan::Response;

/// The cause that a warning gives when the watchdog ends a call.
const STUCK: &str = "the server has stopped making progress";
/// How long a client may take to send its command once it has connected.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// After an error the connection is closed, and the client falls back to the compiler.
pub async fn serve_client(server: Arc<Server>, mut stream: UnixStream) -> io::Result<()> {
    let client = address::trusted_peer(&stream)?;
    let command = timeout(COMMAND_TIMEOUT, read_command(&mut stream)).await??;
    let Some(reply) = work_with_heartbeats(server, command, client, &mut stream).await? else {
        return Ok(());
    };
    stream.write_all(&protocol::frame(&reply)).await?;
    for output in reply.outputs() {
        send_content(&mut stream, &output.content).await?;
    }
    Ok(())
}

async fn send_content(stream: &mut UnixStream, content: &Content) -> io::Result<()> {
    match content {
        Content::Held(bytes) => stream.write_all(bytes).await,
        Content::InFile { file, .. } => {
            let file = file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let send = || protocol::send_file(stream, file);
            stream.async_io(Interest::WRITABLE, send).await
        }
    }
}

async fn read_command(stream: &mut UnixStream) -> io::Result<Command> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; protocol::length(header, protocol::MAX_REQUEST_BYTES)?];
    stream.read_exact(&mut body).await?;
    protocol::parse(&body)
}

/// Returns `None` if the work was cancelled, or if a command other than a call got stuck.
async fn work_with_heartbeats(
    server: Arc<Server>,
    command: Command,
    client: Pid,
    stream: &mut UnixStream,
) -> io::Result<Option<Reply>> {
    let compiler = match &command {
        Command::Compile(_, request) => Some(request.compiler),
        _ => None,
    };
    let _ticket = compiler.map(|_| server.call_tickets.clone());
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let (mut watchdog, progress) = Watchdog::new();
    // If no thread can be started, the work waits for one. The watchdog ends that wait too.
    let mut work = tokio::task::spawn_blocking({
        let server = server.clone();
        let is_abandoned = is_abandoned.clone();
        let cancelled = move || is_abandoned.load(Relaxed) || termination::is_requested();
        move || progress.work(|| server.handle_command(command, client, &cancelled))
    });
    let (mut reader, writer) = stream.split();
    loop {
        tokio::select! {
            reply = &mut work => return Ok(reply?),
            // A client sends nothing after its command. So the read ends only when the client
            // does, by Ctrl-C or a kill.
            _ = reader.read_u8(), if !is_abandoned.load(Relaxed) => {
                is_abandoned.store(true, Relaxed);
            }
            () = sleep(Watchdog::INTERVAL) => {
                if watchdog.is_stuck() {
                    break;
                }
                let _ = writer.try_write(&protocol::frame(&Reply::Heartbeat));
            }
        }
    }
    is_abandoned.store(true, Relaxed);
    server.found_stuck.notify_one();
    let response = compiler.map(|compiler| Response::after_fault(STUCK, compiler));
    Ok(response.map(Reply::compiled))
}
