//! This file defines why a request to a service failed.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

/// Why a request failed. Its text goes to the user and the log, so it must hold no credentials.
#[derive(Clone, Debug)]
pub enum NetFailure {
    /// The service did not answer within this time. It is not asked again, which would double the
    /// wait.
    NoAnswer(Duration),
    /// The service is under load, or dropped the connection. It expects to be asked again.
    Passing(String),
    /// The service takes no object of this size, though it takes others.
    TooLarge,
    /// The service takes new objects, but lets this client replace none.
    MayNotReplace,
    /// An executor has lost an input of an action, and expects to be sent it again.
    LacksInput,
    /// What the service returned does not match its name or its checksum.
    Damaged,
    /// The service refused, answered wrongly or cannot be reached, or its settings are not valid.
    Other(String),
    /// A file on this machine could not be read or written, which says nothing about the service.
    Local(String),
}

impl From<io::Error> for NetFailure {
    fn from(error: io::Error) -> Self {
        Self::Local(format!("cannot use a local file: {error}"))
    }
}

impl NetFailure {
    pub fn other(text: impl Into<String>) -> Self {
        Self::Other(text.into())
    }

    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Passing(_))
    }
}

impl fmt::Display for NetFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoAnswer(limit) => {
                let whole_millis = Duration::from_millis(limit.as_millis() as u64);
                let limit = humantime::format_duration(whole_millis);
                write!(formatter, "no answer in {limit}")
            }
            Self::Damaged => formatter.write_str("an entry is damaged"),
            Self::TooLarge => formatter.write_str("an entry is larger than the server allows"),
            Self::MayNotReplace => formatter
                .write_str("replacing an object needs the permission storage.objects.delete"),
            Self::LacksInput => {
                formatter.write_str("the server has lost an input, or cannot run it")
            }
            Self::Passing(text) | Self::Other(text) | Self::Local(text) => {
                formatter.write_str(text)
            }
        }
    }
}

/// Returns the operating system's error behind a library's error, if there is one.
///
/// A library's own message may quote URLs, headers and responses, and so credentials. The operating
/// system's message is safe to show.
pub fn system_cause(error: &(dyn Error + 'static)) -> Option<NetFailure> {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};

    let mut causes = iter::successors(Some(error), |error| (*error).source());
    let io_error = causes.find_map(|cause| cause.downcast_ref::<io::Error>())?;
    let text = io_error.to_string();
    Some(match io_error.kind() {
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => {
            NetFailure::Passing(text)
        }
        _ => NetFailure::Other(text),
    })
}
