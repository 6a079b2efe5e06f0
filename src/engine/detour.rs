//! This file defines why the engine does not answer a call in the usual way.

use crate::base::bypass::Bypass;

/// None of these can fail a build.
#[derive(Debug)]
pub enum Detour {
    /// The real compiler must run the whole call.
    Bypass(Bypass),
    /// This engine is in a server that cannot stand in for the caller, so the shim must run its own.
    ToCallersProcess,
    /// Bases could change the result, for this reason. The engine then runs the call without them.
    NeedsTruePaths(String),
}

impl<E: Into<Bypass>> From<E> for Detour {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}
