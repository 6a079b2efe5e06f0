//! This file defines the ways in which a stage can end without a result.

use std::sync::Arc;

use super::artifact::Artifact;
use super::graph::FileId;
use super::messages::Messages;
use crate::base::bypass::Bypass;
use crate::config::shortcuts::Shortcut;

/// Why a stage ends without its files.
pub enum Stop {
    /// The source does not compile. Only this can fail a build.
    CompileError(CompileError),
    Bypass(Bypass),
    /// The caller went away, or an earlier stage stopped.
    Cancelled,
    /// A shortcut of an earlier stage has turned out not to do, for this reason. The stages run again.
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
