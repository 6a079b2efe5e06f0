//! This file defines why a request to a remote service failed.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

/// Why a request failed. Its text goes to the user and the log, so it must hold no credentials.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The service did not answer within this time. Asking again would mean waiting again.
    NoAnswer(Duration),
    /// The service refused, answered wrongly or cannot be reached, or its settings are not valid.
    Other(String),
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self::Other(text.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoAnswer(limit) => {
                let limit = humantime::format_duration(*limit);
                write!(formatter, "no answer in {limit}")
            }
            Self::Other(text) => formatter.write_str(text),
        }
    }
}

/// Returns the operating system's error behind a library's error, if there is one.
///
/// A library's own message may quote URLs, headers and responses, and so credentials. The operating
/// system's message is safe to show.
pub fn system_cause(error: &(dyn Error + 'static)) -> Option<Failure> {
    let mut causes = iter::successors(Some(error), |error| (*error).source());
    let io_error = causes.find_map(|cause| cause.downcast_ref::<io::Error>())?;
    Some(Failure::Other(io_error.to_string()))
}
