//! This file defines what a driver has at hand while it makes its plan.

use std::path::Path;

use super::identities::Identities;
use crate::base::bypass::Bypass;
use crate::base::os::Env;
use crate::inputs::view::View;
use crate::plan::Call;
use crate::run::process::caller::Caller;
use crate::run::{Answered, Query};

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub call: &'a Call<'a>,
    pub view: View<'a>,
    /// The environment of the tools.
    pub env: &'a Env,
    /// The call's own temporary directory.
    pub scratch: &'a Path,
    pub identities: &'a Identities,
    pub(super) caller: &'a Caller,
}

impl<'a> Site<'a> {
    pub fn with_env(self, env: &'a Env) -> Self {
        Self { env, ..self }
    }

    /// Runs a program in the caller's directory.
    pub fn ask(&self, query: &Query) -> Result<Answered, Bypass> {
        crate::run::ask(self.call, self.caller, query)
    }
}
