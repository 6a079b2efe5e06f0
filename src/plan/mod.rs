//! This layer defines the plain data of a call, from its request to its response.
//!
//! A driver describes its compiler in these types, so the engine and the runner need know no tool.

mod action;
mod artifact;
mod call;
mod command_line;
pub mod configure_checks;
mod context;
mod forking;
mod graph;
mod identity;
mod key;
mod messages;
mod outcome;
mod request;
mod response;
mod stop;
mod tool;
pub mod variables;

#[cfg(test)]
pub mod testing;

pub use action::{Action, Aside, Caching, Paths, Place};
pub use artifact::{Artifact, Fit, OLD_OUTPUT, Piece, WORKSPACE_TOKEN, is_intermediate};
pub use call::{Call, OWN_CWD, is_relative_to_cwd};
pub use command_line::CommandLine;
pub use context::Context;
pub use forking::{Forking, NeutralInput, Sharing};
pub use graph::{
    Arg, CANONICAL_PREFIX, File, FileId, Files, LinkPlan, Plan, Stage, TEMPORARY_PREFIX,
};
pub use identity::{HeaderSearch, Identity};
pub use key::{CheckoutPaths, Key, NewEntry, Proviso, QuotedInto, Quotes, Storing};
pub use messages::{Messages, Stream};
pub use outcome::{Evidence, Outcome, Pass, Run};
pub use request::{CallId, Compiler, Request};
pub use response::{
    Answer, Delivery, INTERNAL_ERROR, Link, LinkCommand, Output, Placement, Receipt, Response,
};
pub use stop::{CompileError, Decision, Detour, Setback, Stop, require_on};
pub use tool::{Cost, Form, Format, InKey, NO_DIRECTORY, RawOutput, Tool, Wholeness};
