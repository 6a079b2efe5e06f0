//! This file defines what a client and the server say to each other. On each connection the client
//! sends one command, and the server sends any number of heartbeats and then one reply.
//!
//! A message is its length, in 32 bits, and then its encoding. The contents of a call's outputs
//! follow the reply in their order, each as raw bytes or as the descriptor of a stored file.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::Duration;

use bstr::BString;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::codec;
use crate::base::os::Env;
use crate::plan::{Answer, CallId, Output, Receipt, Request, Response};
use crate::report::{Checks, KeptProcess, Running};

/// Identifies this build of nvcache. It is part of the socket's name, so a client meets only a
/// server of the same build, and the messages need no version.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("NVCACHE_BUILD"));
/// This is more than Linux lets a process have as arguments and environment.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
pub const MAX_REPLY_BYTES: usize = codec::LIMIT;

#[derive(PartialEq, Debug, Serialize, Deserialize)]
pub enum Command {
    Compile(CallId, Request),
    Status,
    /// The server replies with its status once the uploads are done, or have taken this long.
    Drain(Duration),
    /// The server waits for its calls, replies as for `Drain`, and exits.
    Stop(Duration),
    /// The shim could not finish a call, for the cause given. The server replies with its status
    /// once it has corrected the call's report.
    Undelivered(Receipt, String),
    /// The server tries what a call with this environment and this working directory would rely on.
    Check(Env, BString),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The server is still working on the command.
    Heartbeat,
    /// The numbers are the lengths of the outputs, whose contents follow this message.
    Compiled(Response, Vec<u64>),
    Status(Status),
    Checked(Checks),
}

impl Reply {
    pub fn compiled(response: Response) -> Self {
        let outputs = outputs_of(&response).iter();
        let lengths = outputs.map(|output| output.content.size()).collect();
        Self::Compiled(response, lengths)
    }

    /// Returns the outputs whose contents follow this message.
    pub fn outputs(&self) -> &[Output] {
        match self {
            Self::Compiled(response, _) => outputs_of(response),
            Self::Heartbeat | Self::Status(_) | Self::Checked(_) => &[],
        }
    }
}

fn outputs_of(response: &Response) -> &[Output] {
    match &response.answer {
        Answer::Deliver(delivery) => &delivery.outputs,
        Answer::RunCompiler | Answer::RunInProcess => &[],
    }
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    /// The number of calls in progress.
    pub calls: usize,
    pub waiting_uploads: usize,
    pub running: Vec<Running>,
    pub kept: Vec<KeptProcess>,
}

/// Encodes a message, with its length in front.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = codec::encode(message);
    // A length that does not fit becomes one that the receiver refuses.
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    [&length.to_le_bytes()[..], &body].concat()
}

/// Returns the length that a message's header announces, or an error if that is above `limit`.
pub fn length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    let length = u32::from_le_bytes(header) as usize;
    if length > limit {
        return Err(io::Error::other("a message is too long"));
    }
    Ok(length)
}

/// Decodes what follows a message's header.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode(body).ok_or_else(|| io::Error::other("a message is not understood"))
}

/// Passes an open file. A descriptor cannot travel alone, so it is attached to a byte of no meaning.
pub fn send_file(socket: &impl AsRawFd, file: &File) -> io::Result<()> {
    let byte = [IoSlice::new(&[0])];
    let descriptors = [file.as_raw_fd()];
    let attached = [ControlMessage::ScmRights(&descriptors)];
    let flags = MsgFlags::MSG_NOSIGNAL;
    socket::sendmsg::<()>(socket.as_raw_fd(), &byte, &attached, flags, None)?;
    Ok(())
}

/// Returns `None` if no descriptor came, as when this process may not open another file.
pub fn receive_file(socket: &impl AsRawFd) -> io::Result<Option<File>> {
    let mut byte = [0];
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let mut space = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = socket::recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let attached = message.cmsgs().ok().and_then(|mut all| all.next());
    let Some(ControlMessageOwned::ScmRights(descriptors)) = attached else {
        return Ok(None);
    };
    // SAFETY: The kernel has just opened the descriptor for this process, and nothing else owns it.
    let own = |descriptor: &RawFd| unsafe { File::from_raw_fd(*descriptor) };
    Ok(descriptors.first().map(own))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::Compiler;

    proptest! {
        #[test]
        fn any_bytes_travel_and_no_part_of_a_message_passes_for_one(
            args: Vec<Vec<u8>>,
            cwd: Vec<u8>,
            cut: prop::sample::Index,
        ) {
            let request = Request {
                compiler: Compiler::Nvcc,
                program: "n".into(),
                args: args.into_iter().map(Into::into).collect(),
                cwd: cwd.into(),
                env: Env::default(),
                umask: 0o22,
                terminal: None,
                stand_in: None,
            };
            let command = Command::Compile(CallId::random(), request);
            let framed = frame(&command);
            let (header, body) = framed.split_first_chunk().unwrap();
            prop_assert_eq!(length(*header, MAX_REQUEST_BYTES).unwrap(), body.len());
            prop_assert_eq!(parse::<Command>(body).unwrap(), command);
            prop_assert!(parse::<Command>(&body[..cut.index(body.len())]).is_err());
        }

        #[test]
        fn noise_is_refused_or_means_what_it_encodes(
            noise in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..24),
        ) {
            if let Ok(command) = parse::<Command>(&noise) {
                prop_assert_eq!(parse::<Command>(&frame(&command)[4..]).unwrap(), command);
            }
        }
    }

    #[test]
    fn a_long_message_is_refused_by_its_header() {
        assert!(length(u32::MAX.to_le_bytes(), MAX_REPLY_BYTES).is_err());
    }
}
