//! This file talks to one client. It reads the command, sends heartbeats while another thread
//! works on it, and sends the reply.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::commands::Server;
use crate::wire::protocol::{self, Command, Reply};
use crate::wire::{Content, address, descriptor};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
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
        Content::Packed { file, .. } => {
            let file = file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let send = || descriptor::send(stream, file);
            stream.async_io(Interest::WRITABLE, send).await
        }
    }
}

async fn read_command(stream: &mut UnixStream) -> io::Result<Command> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; protocol::length(header, protocol::MAX_REQUEST_BYTES)?];
    stream.read_exact(&mut body).await?;
    let (build, command): (String, Command) = protocol::parse(&body)?;
    if build != protocol::BUILD {
        return Err(io::Error::other("the client is of another version"));
    }
    Ok(command)
}

/// Returns `None` if the client went away and its work was cancelled.
async fn work_with_heartbeats(
    server: Arc<Server>,
    command: Command,
    client: Pid,
    stream: &mut UnixStream,
) -> io::Result<Option<Reply>> {
    let client_left = Arc::new(AtomicBool::new(false));
    let mut work = tokio::task::spawn_blocking({
        let client_left = client_left.clone();
        move || server.handle_command(command, client, &|| client_left.load(Relaxed))
    });
    let (mut reader, writer) = stream.split();
    loop {
        tokio::select! {
            reply = &mut work => return Ok(reply?),
            // A client sends nothing after its command. So the read ends only when the client
            // does, by Ctrl-C or a kill.
            _ = reader.read_u8(), if !client_left.load(Relaxed) => {
                client_left.store(true, Relaxed);
            }
            () = sleep(HEARTBEAT_INTERVAL) => {
                let _ = writer.try_write(&protocol::frame(&Reply::Heartbeat));
            }
        }
    }
}
