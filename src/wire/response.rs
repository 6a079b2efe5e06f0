//! What the engine tells the shim to do about a call.

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::messages::Messages;
use crate::os::Env;

#[derive(Serialize, Deserialize)]
pub struct Response {
    pub answer: Answer,
    /// The first fault of the cache, if there was one.
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Deliver(Delivery),
    RunCompiler,
    /// The server cannot stand in for this caller.
    RunInProcess,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Delivery {
    pub messages: Messages,
    pub outputs: Vec<Output>,
    pub status: u8,
    #[serde(skip)]
    pub link: Option<Link>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub path: BString,
    pub placement: Placement,
    /// Sent after the message, so that it is not copied into it.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// What the real tool does to a file that is already there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    /// Makes a new file, as assemblers do.
    Replace,
    /// Writes through links, and keeps the mode.
    Overwrite,
    Remove,
}

/// The commands that follow the compiles. They find their objects in `scratch`.
pub struct Link {
    pub commands: Vec<LinkCommand>,
    pub env: Env,
    pub _scratch: tempfile::TempDir,
}

/// One of the commands that follow the compiles.
#[derive(PartialEq, Debug)]
pub enum LinkCommand {
    /// A program and its arguments.
    Run(Vec<BString>),
    /// `ar`, as the host compiler names it, and the arguments for it.
    Archive {
        compiler: BString,
        args: Vec<BString>,
    },
}
