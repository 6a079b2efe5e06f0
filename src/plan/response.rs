//! This file describes what the engine tells the shim to do about a call.

use std::fmt::Display;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::messages::Messages;
use super::request::Compiler;
use crate::base::content::Content;
use crate::base::os::Env;

/// The cause that a warning gives after a panic.
pub const INTERNAL_ERROR: &str = "internal error (NVCACHE_LOG=FILE.log records the details)";

#[derive(Serialize, Deserialize)]
pub struct Response {
    pub answer: Answer,
    /// The first fault of the cache, if there was one.
    pub warning: Option<String>,
    /// Why the engine bypassed the call. Only the server needs this.
    #[serde(skip)]
    pub bypass_reason: Option<&'static str>,
}

impl Response {
    pub const RUN_IN_PROCESS: Self = Self {
        answer: Answer::RunInProcess,
        warning: None,
        bypass_reason: None,
    };

    /// Returns the response that has the shim name `cause` in a warning and run the real compiler.
    pub fn after_fault(cause: impl Display, compiler: Compiler) -> Self {
        let compiler = compiler.name();
        Self {
            answer: Answer::RunCompiler,
            warning: Some(format!("{cause}; running {compiler} without the cache")),
            bypass_reason: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The call is compiled, and the shim puts the results in place.
    Deliver(Delivery),
    /// The shim runs the real compiler.
    RunCompiler,
    /// The server cannot act for this caller, so the shim runs the engine itself.
    RunInProcess,
}

/// Everything that the real compiler would have left behind.
#[derive(Default, Serialize, Deserialize)]
pub struct Delivery {
    pub messages: Messages,
    pub outputs: Vec<Output>,
    /// The exit status.
    pub status: u8,
    pub receipt: Receipt,
    /// A call that links always runs in the shim's process, so this never crosses the socket.
    #[serde(skip)]
    pub link: Option<Link>,
}

/// Names a call in the journal, so that its report can be corrected if its delivery fails.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// When the call began, in microseconds since 1970.
    pub start: u64,
    pub output: String,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub path: BString,
    pub placement: Placement,
    pub content: Content,
}

/// What the real tool does to a file that is already there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    /// The tool makes a new file, as assemblers do.
    Replace,
    /// The tool writes into the file, so links to it and its mode stay.
    Overwrite,
    /// The tool deletes the file and leaves none.
    Remove,
}

/// The commands that follow the compiles, such as the linker.
pub struct Link {
    pub commands: Vec<LinkCommand>,
    pub env: Env,
    /// The status of the call if a command fails, unless it is that command's own.
    pub status_of_failure: Option<u8>,
    /// The directory that holds the objects to link. Dropping it deletes them.
    pub _scratch: tempfile::TempDir,
}

/// One of the commands that follow the compiles.
#[derive(Clone, PartialEq, Debug)]
pub enum LinkCommand {
    /// A program and its arguments.
    Run(Vec<BString>),
    /// `ar`, as the host compiler names it, and the arguments for it.
    Archive {
        compiler: BString,
        args: Vec<BString>,
    },
    /// The deletion of the archive that the next command makes afresh.
    RemoveArchive(BString),
}
