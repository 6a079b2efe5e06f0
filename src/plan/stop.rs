//! This file defines the ways in which a shortcut, a stage or a call can end without a result.

use std::sync::Arc;

use super::artifact::Artifact;
use super::graph::FileId;
use super::messages::Messages;
use crate::base::bypass::Bypass;
use crate::config::shortcuts::{Shortcut, Switches};

/// What a shortcut gives if it is taken, or else why it is refused, in words for `explain`.
pub type Decision<T = ()> = Result<T, String>;

/// Refuses a shortcut that the user has turned off.
pub fn require_on(shortcut: Shortcut, switches: Switches) -> Decision {
    if !switches.is_on(shortcut) {
        return Err("NVCACHE_SHORTCUTS turns it off".into());
    }
    Ok(())
}

/// Why a shortcut that has to run actions gives no result.
pub enum Setback {
    /// The stage goes on without the shortcut.
    Refused(String),
    Stopped(Stop),
}

impl From<String> for Setback {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}

impl From<&str> for Setback {
    fn from(reason: &str) -> Self {
        Self::Refused(reason.into())
    }
}

impl From<Stop> for Setback {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

/// Why a stage ends without its files.
pub enum Stop {
    /// The source does not compile. Only this can fail a build.
    CompileError(CompileError),
    Bypass(Bypass),
    /// The caller went away, or an earlier stage stopped.
    Cancelled,
    /// This stage cannot use what a shortcut gave an earlier one, for this reason. The stages run
    /// again.
    ShortcutFailed(Shortcut, &'static str),
    /// Bases could change the result, for this reason.
    NeedsTruePaths(String),
}

pub struct CompileError {
    pub status: u8,
    pub messages: Messages,
    /// The outputs that the tool did not leave as an earlier build had. `None` means removed.
    pub changed_outputs: Vec<(FileId, Option<Arc<Artifact>>)>,
}

impl<E: Into<Bypass>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}

/// Why the engine does not answer a call in the usual way. None of these can fail a build.
#[derive(Debug)]
pub enum Detour {
    /// The real compiler must run the whole call.
    Bypass(Bypass),
    /// The engine is in a server that cannot act for the caller, so the shim must run an engine itself.
    ToCallersProcess,
    /// Bases could change the result, for this reason. The engine then runs the call without them.
    NeedsTruePaths(String),
}

impl<E: Into<Bypass>> From<E> for Detour {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}
