//! The blocking side of the socket.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::unistd::Pid;

use super::address::{self, Address};
use super::launch;
use super::protocol::{self, Command, Reply};
use super::response::Answer;
use crate::config::Config;
use crate::os::Env;

/// The server sends a heartbeat every two seconds.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a silence is excused because the server is waiting for a CPU.
const MAX_EXCUSES: u32 = 12;

pub struct Client {
    stream: UnixStream,
    address: Address,
    server: Pid,
}

impl Client {
    /// `None` if no server is running.
    pub fn connect(config: &Config, env: &Env) -> io::Result<Option<Self>> {
        let address = Address::of(&config.dir, env)?;
        UnixStream::connect(&address.0)
            .ok()
            .map(|stream| Self::new(stream, address))
            .transpose()
    }

    pub fn connect_or_start(config: &Config, env: &Env) -> io::Result<Self> {
        let address = Address::of(&config.dir, env)?;
        let stream = UnixStream::connect(&address.0)
            .or_else(|_| launch::connect_or_start(&address, &config.dir, env))?;
        Self::new(stream, address)
    }

    fn new(stream: UnixStream, address: Address) -> io::Result<Self> {
        let server = address::trusted_peer(&stream)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            stream,
            address,
            server,
        })
    }

    pub fn ask(mut self, command: &Command) -> io::Result<Reply> {
        let inode = self.address.inode();
        self.exchange(command).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                // The next call starts a new server instead of waiting for this one too.
                self.address.remove(inode);
                io::Error::other(format!(
                    "the server was silent for {} s",
                    PATIENCE.as_secs()
                ))
            }
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe => io::Error::other("the server went away"),
            _ => error,
        })
    }

    fn exchange(&mut self, command: &Command) -> io::Result<Reply> {
        self.stream
            .write_all(&protocol::frame(&(protocol::BUILD, command)))?;
        loop {
            let header = self.read_header()?;
            let mut reply = protocol::parse(
                &self.read(protocol::length(header, protocol::MAX_REPLY_BYTES)? as u64)?,
            )?;
            if let Reply::Compiled(response, lengths) = &mut reply
                && let Answer::Deliver(delivery) = &mut response.answer
            {
                for (output, &length) in delivery.outputs.iter_mut().zip(&*lengths) {
                    output.bytes = self.read(length)?;
                }
            }
            if !matches!(reply, Reply::Heartbeat) {
                return Ok(reply);
            }
        }
    }

    /// Among hundreds of compilers, a healthy server can be kept from its heartbeats.
    fn read_header(&mut self) -> io::Result<[u8; 4]> {
        let (mut header, mut excuses) = ([0; 4], 0..MAX_EXCUSES);
        loop {
            match self.stream.read(&mut header) {
                Ok(count) => {
                    return self
                        .stream
                        .read_exact(&mut header[count..])
                        .map(|()| header);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock
                        && is_runnable(self.server)
                        && excuses.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Memory beyond the first megabytes is taken only as the bytes arrive.
    fn read(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(16 << 20) as usize];
        fault_in(&mut bytes);
        self.stream.read_exact(&mut bytes)?;
        (&self.stream)
            .take(length - bytes.len() as u64)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

/// Whether the process is waiting for a CPU or the disk. A stopped or deadlocked one is not.
fn is_runnable(process: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status.contains("State:\tR") || status.contains("State:\tD")
}

/// One call for all of a buffer's pages is several times cheaper than a fault for each.
fn fault_in(buffer: &mut [u8]) {
    let skipped = buffer.as_ptr().align_offset(4096);
    if let Some(pages) = buffer
        .get_mut(skipped..)
        .filter(|pages| pages.len() > 32 << 10)
    {
        // SAFETY: the range is ours, and the advice changes no content. Older kernels refuse it, harmlessly.
        unsafe {
            nix::libc::madvise(
                pages.as_mut_ptr().cast(),
                pages.len(),
                nix::libc::MADV_POPULATE_WRITE,
            )
        };
    }
}
