//! The ways in which a call or a stage can end without a result.

use std::sync::Arc;

use super::artifact::Artifact;
use crate::base::bypass::Bypass;
use crate::nvcc::plan::FileId;
use crate::plan::Messages;

/// Why the engine does not answer a call in the usual way. None of these can fail a build.
#[derive(Debug)]
pub enum Detour {
    /// The real compiler must run the whole call.
    Bypass(Bypass),
    /// This engine is in a server that cannot stand in for the caller, so the shim must run its own.
    ToCallersProcess,
    /// Bases could change the result, for this reason. The engine then runs the call without them.
    NeedsTruePaths(String),
}

/// Why a stage ends without its files.
pub enum Stop {
    /// The source does not compile. Only this can fail a build.
    CompileError(CompileError),
    Bypass(Bypass),
    /// The caller went away, or an earlier stage stopped.
    Cancelled,
    /// A reused front end's line markers will not do, for this reason, so the stages must run again.
    StaleMarkers(&'static str),
    /// Bases could change the result, for this reason.
    NeedsTruePaths(String),
}

pub struct CompileError {
    pub status: u8,
    pub messages: Messages,
    /// The outputs that the tool did not leave as an earlier build had. `None` means removed.
    pub changed_outputs: Vec<(FileId, Option<Arc<Artifact>>)>,
}

impl<E: Into<Bypass>> From<E> for Detour {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}

impl<E: Into<Bypass>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}
