//! This file defines all that the engine asks of a driver, and what it gives one to plan with.

use std::path::Path;

use bstr::BString;

use super::identities::Identities;
use super::task::Task;
use crate::base::bypass::Bypass;
use crate::base::content::Content;
use crate::base::os::Env;
use crate::inputs::view::View;
use crate::plan::{Call, CommandLine, CompileError, Form, Messages, Outcome, Plan, Request, Stop};
use crate::run::process::caller::Caller;
use crate::run::{Answered, Query};

/// Reads a request's command line. It starts no process.
pub type ChooseDriver = fn(&Request) -> Result<Box<dyn Driver>, Bypass>;

/// One call, as the code that knows its compiler understands it.
pub trait Driver: Sync {
    fn command_line(&self) -> &CommandLine;

    /// Works out the stages, and identifies the program of each.
    fn plan(&self, site: Site) -> Result<Plan, Bypass>;

    /// Does the work of one stage: waits for its inputs, makes its actions, and has them run.
    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop>;

    /// For each stage, the round in which the plain compiler would run it. After an error, the
    /// stages of that round finish and no later ones start.
    fn rounds(&self, _call: &Call, plan: &Plan) -> Vec<usize> {
        (0..plan.stages.len()).collect()
    }

    /// How the plain compiler would end after `error`. If that is not known, it must run.
    fn failure(
        &self,
        _call: &Call,
        _plan: &Plan,
        _ended: &[Ended],
        error: &CompileError,
    ) -> Result<Failure, Bypass> {
        Ok(Failure::silent(error.status))
    }

    /// Whether the command line itself calls for a file at `path`. A record may come from another
    /// machine, so it is not trusted to name any other file.
    fn may_write(&self, path: &[u8]) -> bool {
        self.command_line().outputs().any(|named| named == path)
    }

    /// An output as this caller gets it. `None` if what was stored is not understood.
    fn render(&self, _call: &Call, stored: StoredOutput) -> Option<Content> {
        Some(stored.content)
    }
}

/// An output in the form in which every caller can share it.
pub struct StoredOutput<'a> {
    pub form: Form,
    /// The placeholder of the outcome that the output is from.
    pub placeholder: Option<&'a BString>,
    pub content: Content,
}

/// A stage that ran to its end.
pub struct Ended {
    pub stage: usize,
    pub result: Result<Outcome, CompileError>,
}

impl Ended {
    pub fn error(&self) -> Option<&CompileError> {
        self.result.as_ref().err()
    }
}

/// How the plain compiler ends after a compile error.
pub struct Failure {
    pub status: u8,
    /// What it prints itself, after the messages of its tools.
    pub messages: Messages,
}

impl Failure {
    pub fn silent(status: u8) -> Self {
        let messages = Messages::default();
        Self { status, messages }
    }
}

/// What a driver has at hand while it makes its plan.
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
