//! The server: takes connections, runs the engine for each, and exits when it has been idle for a while.

mod detach;
pub mod in_process;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::compile::Engine;
use crate::config::Config;
use crate::logging;
use crate::os::as_path;
use crate::wire::address::{self, Address};
use crate::wire::protocol::{self, Command, Reply, Status};
use crate::wire::{Answer, Request, Response};

const HEARTBEAT: Duration = Duration::from_secs(2);
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// For a client to send its request once it has connected.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);

struct Server {
    engine: Engine,
    calls: AtomicUsize,
    /// As the latest call asked.
    idle_millis: AtomicU64,
    stop: Notify,
}

/// Serves the listening socket that is this process's standard input.
pub fn serve(cache_dir: &Path, address: &Address) -> io::Result<()> {
    detach::detach();
    keep_freed_memory();
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    listener.set_nonblocking(true)?;
    let server = Arc::new(Server {
        engine: Engine::new(cache_dir),
        calls: AtomicUsize::new(0),
        idle_millis: AtomicU64::new(600_000),
        stop: Notify::new(),
    });
    // Each call blocks a thread for as long as it compiles.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(8192)
        .build()?;
    runtime.block_on(accept(&server, listener, address))?;
    server.engine.remotes.drain();
    Ok(())
}

async fn accept(
    server: &Arc<Server>,
    listener: std::os::unix::net::UnixListener,
    address: &Address,
) -> io::Result<()> {
    let (inode, listener, mut connections) = (
        address.inode(),
        UnixListener::from_std(listener)?,
        JoinSet::new(),
    );
    let (mut last_busy, mut is_trimmed) = (Instant::now(), true);
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(server.clone(), stream)),
                // Out of descriptors, most likely. The client keeps its place in the queue.
                Err(_) => sleep(Duration::from_millis(10)).await,
            },
            Some(_) = connections.join_next() => (last_busy, is_trimmed) = (Instant::now(), false),
            () = server.stop.notified() => break,
            () = sleep(IDLE_CHECK), if connections.is_empty() => {
                let is_idle = last_busy.elapsed().as_millis() >= server.idle_millis.load(Relaxed).into();
                if is_idle || address.inode() != inode {
                    break;
                }
                if !is_trimmed && server.engine.remotes.waiting_uploads() == 0 {
                    release_memory();
                    is_trimmed = true;
                }
            }
        }
    }
    // Clients that connected before the socket went are served; later ones start a new server.
    address.remove(inode);
    let listener = listener.into_std()?;
    while let Ok((stream, _)) = listener.accept() {
        stream.set_nonblocking(true)?;
        connections.spawn(converse(server.clone(), UnixStream::from_std(stream)?));
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    Ok(())
}

/// Faulting a hit's buffers in anew each time costs more than filling them. But `malloc_trim` cannot shorten a
/// thread's arena, so an idle server keeps up to the trim threshold for each.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (nix::libc::M_MMAP_THRESHOLD, 1 << 20),
        (nix::libc::M_TRIM_THRESHOLD, 2 << 20),
        (nix::libc::M_ARENA_MAX, 8),
    ] {
        // SAFETY: only sets a number, before there are other threads.
        unsafe { nix::libc::mallopt(parameter, value) };
    }
}

fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: only returns free pages to the kernel.
    unsafe {
        nix::libc::malloc_trim(0)
    };
}

async fn converse(server: Arc<Server>, mut stream: UnixStream) -> io::Result<()> {
    let peer = address::trusted_peer(&stream)?;
    let command = timeout(REQUEST_PATIENCE, read_command(&mut stream)).await??;
    let (cancelled, worker) = (Arc::new(AtomicBool::new(false)), server.clone());
    let is_cancelled = cancelled.clone();
    let mut work = tokio::task::spawn_blocking(move || worker.obey(command, peer, &is_cancelled));
    let (mut reader, mut writer) = stream.split();
    let (reply, outputs) = loop {
        tokio::select! {
            done = &mut work => break done?.ok_or(io::ErrorKind::Interrupted)?,
            // The client says nothing more, so this is its end: Ctrl-C, or a kill.
            _ = reader.read_u8(), if !cancelled.load(Relaxed) => cancelled.store(true, Relaxed),
            () = sleep(HEARTBEAT) => drop(writer.try_write(&protocol::frame(&Reply::Heartbeat))),
        }
    };
    writer.write_all(&protocol::frame(&reply)).await?;
    for output in outputs {
        writer.write_all(&output).await?;
    }
    Ok(())
}

async fn read_command(stream: &mut UnixStream) -> io::Result<Command> {
    let length = protocol::length(
        stream.read_u32_le().await?.to_le_bytes(),
        protocol::MAX_REQUEST_BYTES,
    )?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    let (build, command): (String, Command) = protocol::parse(&body)?;
    if build == protocol::BUILD {
        Ok(command)
    } else {
        Err(io::Error::other("the client is of another version"))
    }
}

struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Server {
    fn obey(
        &self,
        command: Command,
        peer: nix::unistd::Pid,
        cancelled: &AtomicBool,
    ) -> Option<(Reply, Vec<Vec<u8>>)> {
        match command {
            Command::Compile(request) => return self.compile(&request, peer, cancelled),
            Command::Status => {}
            Command::Drain => self.engine.remotes.drain(),
            Command::Stop => {
                self.stop.notify_one();
                while self.calls.load(Relaxed) > 0 {
                    std::thread::sleep(crate::exec::POLL);
                }
                self.engine.remotes.drain();
            }
        }
        let (calls, waiting_uploads) = (
            self.calls.load(Relaxed),
            self.engine.remotes.waiting_uploads(),
        );
        Some((
            Reply::Status(Status {
                pid: std::process::id(),
                calls,
                waiting_uploads,
                running: self.engine.running(),
            }),
            Vec::new(),
        ))
    }

    fn compile(
        &self,
        request: &Request,
        peer: nix::unistd::Pid,
        cancelled: &AtomicBool,
    ) -> Option<(Reply, Vec<Vec<u8>>)> {
        self.calls.fetch_add(1, Relaxed);
        let _counted = Counted(&self.calls);
        let config = Config::load(&request.env, as_path(&request.cwd));
        logging::configure(&config, true);
        self.idle_millis.store(
            config
                .idle_timeout
                .as_millis()
                .try_into()
                .unwrap_or(u64::MAX),
            Relaxed,
        );
        let mut response = match peer.as_raw() {
            // A caller in another PID namespace has no number here.
            0 => Response {
                answer: Answer::RunInProcess,
                warning: None,
            },
            _ => self
                .engine
                .compile(request, &config, peer, &|| cancelled.load(Relaxed))?,
        };
        let outputs: Vec<Vec<u8>> = match &mut response.answer {
            Answer::Deliver(delivery) => delivery
                .outputs
                .iter_mut()
                .map(|output| std::mem::take(&mut output.bytes))
                .collect(),
            _ => Vec::new(),
        };
        Some((
            Reply::Compiled(
                response,
                outputs.iter().map(|bytes| bytes.len() as u64).collect(),
            ),
            outputs,
        ))
    }
}
