//! What the shim and the server say to each other: one request, heartbeats, one reply.
//!
//! A message is its length in 32 bits and its encoding. The outputs of a call follow its reply as they are.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::request::Request;
use super::response::Response;
use crate::codec;

/// Part of the socket's name, and checked again in each request.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("NVCACHE_BUILD"));
/// Above what Linux lets a process have as arguments and environment.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
pub const MAX_REPLY_BYTES: usize = codec::LIMIT;

#[derive(PartialEq, Debug, Serialize, Deserialize)]
pub enum Command {
    Compile(Request),
    Status,
    /// Answered when the uploads are done.
    Drain,
    /// Answered when the calls and the uploads are done.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Heartbeat,
    /// With the length of each output.
    Compiled(Response, Vec<u64>),
    Status(Status),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub calls: usize,
    pub waiting_uploads: usize,
    pub running: Vec<Running>,
}

/// A stage in progress, for `nvcache top`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub source: String,
    pub stage: String,
    pub place: String,
    pub start: u64,
}

pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = codec::encode(message);
    [
        &u32::try_from(body.len()).unwrap_or(u32::MAX).to_le_bytes()[..],
        &body,
    ]
    .concat()
}

/// The length that a message's first bytes announce, unless it is past `limit`.
pub fn length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    Some(u32::from_le_bytes(header) as usize)
        .filter(|&length| length <= limit)
        .ok_or_else(|| io::Error::other("a message is too long"))
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode(body).ok_or_else(|| io::Error::other("a message is not understood"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::os::Env;
    use crate::wire::request::Compiler;

    proptest! {
        #[test]
        fn any_bytes_travel_and_no_part_of_a_message_passes_for_one(args: Vec<Vec<u8>>, cwd: Vec<u8>, cut: prop::sample::Index) {
            let args = args.into_iter().map(Into::into).collect();
            let request = Request { compiler: Compiler::Nvcc, program: "n".into(), args, cwd: cwd.into(), env: Env::default(), umask: 0o22, terminal: None };
            let command = Command::Compile(request);
            let framed = frame(&command);
            let (header, body) = framed.split_first_chunk().unwrap();
            prop_assert_eq!(length(*header, MAX_REQUEST_BYTES).unwrap(), body.len());
            prop_assert_eq!(parse::<Command>(body).unwrap(), command);
            prop_assert!(parse::<Command>(&body[..cut.index(body.len())]).is_err());
        }

        #[test]
        fn noise_is_refused_or_means_what_it_encodes(noise in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..24)) {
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
