//! A host compile can fail on an input with stale line markers. If its error names such a line, the
//! stages have to run again. This file keeps that rare, and spares the first compile where it can.

use bstr::BString;

use super::task::Task;
use crate::base::digest::Digest;
use crate::engine::action::Action;
use crate::engine::artifact::Markers;
use crate::engine::shortcuts::line_numbers;
use crate::engine::stop::{CompileError, Stop};
use crate::nvcc::plan::Kind;

const WRONG_LINE: &str = "an error would name the wrong line";

/// Gives the shortcut up at once if the source is stale, and is the one that failed last time.
pub fn foresee(task: &Task, compile: &Action) -> Result<(), Stop> {
    if let Some((digest, Markers::Stale)) = identify(task, compile)
        && task
            .runner
            .hints()
            .take_host_failure(digest, task.context.call.config)
    {
        return Err(line_numbers::failed(WRONG_LINE));
    }
    Ok(())
}

/// Returns the error if it is the one that nvcc would give.
pub fn judge(task: &Task, compile: &Action, error: CompileError) -> Stop {
    if line_numbers::names_stale_line(compile, &error.messages) {
        return line_numbers::failed(WRONG_LINE);
    }
    if let Some((digest, _)) = identify(task, compile) {
        let config = task.context.call.config;
        task.runner.hints().record_host_failure(digest, config);
    }
    Stop::CompileError(error)
}

/// A digest of the source that cudafe++ wrote and of the stage's flags, and that source's markers.
fn identify(task: &Task, compile: &Action) -> Option<(Digest, Markers)> {
    let context = task.context;
    let source = compile.input_of_kind(context.plan, Kind::HostSource)?;
    let mut parts: Vec<BString> = context.stage().texts().cloned().collect();
    parts.push(source.digest.0.into());
    Some((Digest::of_parts(parts), source.markers))
}
