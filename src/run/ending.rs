//! This file says what the end of a program means: an outcome, a compile error, or a reason to leave the
//! call to the real compiler.

use std::os::unix::process::ExitStatusExt;
use std::time::SystemTime;

use bstr::ByteSlice;
use nix::sys::signal::Signal;

use super::process::child::Finished;
use super::session::ProgramRunner;
use super::workspace::Workspace;
use crate::base::bypass::Reason;
use crate::inputs;
use crate::plan::{Action, CompileError, Messages, Outcome, Stop};

pub fn conclude(
    runner: &ProgramRunner,
    action: &Action,
    workspace: &Workspace,
    finished: &Finished,
    started: SystemTime,
) -> Result<Outcome, Stop> {
    if let Some(signal) = killed_by(finished) {
        let news = format!("{} was killed by {signal}", action.name);
        return Err(Reason::Killed.because(news).into());
    }
    let messages = Messages::new(&finished.stdout, &finished.stderr);
    if !finished.status.success() {
        return Err(failure(action, workspace, finished, messages));
    }
    let must_not_write = &runner.plan.tools[action.stage].must_not_write;
    inputs::check_none_was_written(runner.call.cwd(), must_not_write, started)?;
    Ok(workspace.collect(messages)?)
}

/// A failure is a compile error only if the plain compiler would have failed in a way that we can
/// repeat.
fn failure(
    action: &Action,
    workspace: &Workspace,
    finished: &Finished,
    messages: Messages,
) -> Stop {
    let status = finished.status.code().unwrap_or(1) as u8;
    tracing::debug!(status, "{} failed", action.label());
    let ran_out = finished.ran_out_of_something() || workspace.is_short_of_room();
    match workspace.changed_outputs() {
        Some(changed_outputs) if !ran_out => Stop::CompileError(CompileError {
            status,
            messages: workspace.layout.portable_messages(messages),
            changed_outputs,
        }),
        _ => Reason::Rejected
            .because(format!("{} failed", action.name))
            .into(),
    }
}

/// The signal that ended the tool or, by the tool's own report, a program that it ran.
pub fn killed_by(finished: &Finished) -> Option<&'static str> {
    const UNKNOWN: &str = "a signal";
    let status = finished.status;
    // A wrapper's shell reports its child's signal as a status.
    let from_shell = status.code().filter(|code| (129..160).contains(code));
    if let Some(number) = status.signal().or(from_shell.map(|code| code - 128)) {
        return Some(Signal::try_from(number).map_or(UNKNOWN, Signal::as_str));
    }
    let reports = |text: &str| !status.success() && finished.stderr.contains_str(text);
    if reports("Killed signal terminated program") || reports("unable to execute command: Killed") {
        return Some(Signal::SIGKILL.as_str());
    }
    reports("signal terminated program").then_some(UNKNOWN)
}
