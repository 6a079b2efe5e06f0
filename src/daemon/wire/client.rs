//! This file is the client's side of the socket. It uses blocking calls, because starting an
//! asynchronous runtime would slow down every hit.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use nix::unistd::Pid;

use super::address::{self, Address, SILENCE_LIMIT};
use super::launch;
use super::protocol::{self, Command, Reply, Status};
use crate::base::content::Content;
use crate::base::os::{Env, as_bytes};
use crate::base::procfs::{ProcFile, ProcessState};
use crate::config::Config;
use crate::plan::{Answer, CallId, Request, Response};
use crate::report::Checks;

/// How many silences in a row are excused if the server is only waiting for a CPU.
const MAX_EXCUSED_SILENCES: u32 = 12;
/// A length in a message may be wrong, so no more than this is allocated before the bytes arrive.
const MAX_PREALLOCATION: u64 = 16 << 20;
const NOT_UNDERSTOOD: &str = "the server's answer is not understood";

/// A connection to the server, which is good for one command.
pub struct ServerClient {
    stream: UnixStream,
    address: Address,
    server: Pid,
}

impl ServerClient {
    /// Returns `None` if no server is running.
    pub fn connect(config: &Config, env: &Env) -> io::Result<Option<Self>> {
        let address = Address::of(&config.dir, env)?;
        let stream = address.connect().ok();
        stream.map(|stream| Self::new(stream, address)).transpose()
    }

    pub fn connect_or_start(config: &Config, env: &Env) -> io::Result<Self> {
        let address = Address::of(&config.dir, env)?;
        let start = |_| launch::connect_or_start(&address, config, env);
        let stream = address.connect().or_else(start)?;
        Self::new(stream, address)
    }

    fn new(stream: UnixStream, address: Address) -> io::Result<Self> {
        let server = address::trusted_peer(&stream)?;
        stream.set_read_timeout(Some(SILENCE_LIMIT))?;
        Ok(Self {
            stream,
            address,
            server,
        })
    }

    /// Has the server handle a call.
    pub fn compile(self, id: CallId, request: &Request) -> io::Result<Response> {
        match self.send(&Command::Compile(id, request.clone()))? {
            Reply::Compiled(response, _) => Ok(response),
            _ => Err(io::Error::other(NOT_UNDERSTOOD)),
        }
    }

    pub fn check(self, config: &Config, env: &Env) -> io::Result<Checks> {
        match self.send(&Command::Check(env.clone(), as_bytes(&config.cwd).into()))? {
            Reply::Checked(checks) => Ok(checks),
            _ => Err(io::Error::other(NOT_UNDERSTOOD)),
        }
    }

    /// Sends any other command. The server answers those with its status.
    pub fn ask(self, command: &Command) -> io::Result<Status> {
        match self.send(command)? {
            Reply::Status(status) => Ok(status),
            _ => Err(io::Error::other(NOT_UNDERSTOOD)),
        }
    }

    /// Sends the command and waits for the reply. The text of an error is fit for a warning.
    fn send(mut self, command: &Command) -> io::Result<Reply> {
        let socket = self.address.socket_id();
        self.exchange(command).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                // Without the socket, the next call starts a new server and does not wait too.
                self.address.remove(socket);
                let seconds = SILENCE_LIMIT.as_secs();
                io::Error::other(format!("the server was silent for {seconds} s"))
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                io::Error::other("the server went away")
            }
            _ => error,
        })
    }

    fn exchange(&mut self, command: &Command) -> io::Result<Reply> {
        self.stream.write_all(&protocol::frame(command))?;
        let mut reply = self.read_message()?;
        while matches!(reply, Reply::Heartbeat) {
            reply = self.read_message()?;
        }
        if let Reply::Compiled(response, lengths) = &mut reply
            && let Answer::Deliver(delivery) = &mut response.answer
        {
            for (output, &length) in delivery.outputs.iter_mut().zip(lengths.iter()) {
                match &mut output.content {
                    Content::Held(bytes) => *bytes = self.read_bytes(length)?.into(),
                    Content::InFile { file, .. } => {
                        *file = protocol::receive_file(&self.stream)?.map(Into::into)
                    }
                }
            }
        }
        Ok(reply)
    }

    fn read_message(&mut self) -> io::Result<Reply> {
        let header = self.read_header()?;
        let length = protocol::length(header, protocol::MAX_REPLY_BYTES)?;
        protocol::parse(&self.read_bytes(length as u64)?)
    }

    /// Waits for the next message. Among hundreds of compilers, a healthy server may not get the
    /// CPU time to send its heartbeats, so its silence is excused for as long as it is runnable.
    fn read_header(&mut self) -> io::Result<[u8; 4]> {
        let mut header = [0; 4];
        let mut excuses_left = MAX_EXCUSED_SILENCES;
        let received = loop {
            match self.stream.read(&mut header) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if excuses_left > 0 && self.is_only_slow(&error) => excuses_left -= 1,
                result => break result?,
            }
        };
        self.stream.read_exact(&mut header[received..])?;
        Ok(header)
    }

    /// A server that is stopped or deadlocked is not runnable.
    fn is_only_slow(&self, error: &io::Error) -> bool {
        error.kind() == ErrorKind::WouldBlock
            && ProcFile::status_of(self.server).state() == Some(ProcessState::Runnable)
    }

    fn read_bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let first_part = length.min(MAX_PREALLOCATION);
        let mut bytes = vec![0; first_part as usize];
        populate_pages(&mut bytes);
        self.stream.read_exact(&mut bytes)?;

        let mut rest = (&self.stream).take(length - first_part);
        rest.read_to_end(&mut bytes)?;
        if bytes.len() as u64 != length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }
}

/// Asks the kernel for all of a fresh buffer's pages at once. That is several times cheaper than
/// one page fault for each.
fn populate_pages(buffer: &mut [u8]) {
    const PAGE_BYTES: usize = 4096;
    const SMALLEST_WORTH_A_CALL: usize = 32 << 10;

    let first_page = buffer.as_ptr().align_offset(PAGE_BYTES);
    let pages = buffer.get_mut(first_page..).unwrap_or_default();
    if pages.len() > SMALLEST_WORTH_A_CALL {
        let advice = nix::libc::MADV_POPULATE_WRITE;
        // SAFETY: The range is ours, and the advice changes no content. An older kernel refuses
        // it, which does no harm.
        unsafe { nix::libc::madvise(pages.as_mut_ptr().cast(), pages.len(), advice) };
    }
}
