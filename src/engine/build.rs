//! What running a call's stages gave, cut down to what nvcc itself would have run.

use super::call::Call;
use super::notes::Notes;
use super::outcome::Outcome;
use super::stop::{CompileError, Stop};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::concat;
use crate::inputs::before::Before;
use crate::nvcc::order::STATUS_WITH_THREADS;
use crate::nvcc::plan::{Plan, Stage, Tool};
use crate::plan::Messages;
use crate::run::process::jobserver;

pub struct Build {
    /// The stages that nvcc would have run, in the order of their messages.
    pub ended: Vec<Ended>,
    pub failure: Option<Failure>,
    pub before: Before,
    pub notes: Notes,
}

/// A stage that ran to its end.
pub struct Ended {
    pub stage: usize,
    pub result: Result<Outcome, CompileError>,
}

/// How nvcc itself ends after a compile error.
pub struct Failure {
    pub status: u8,
    pub messages: Messages,
}

impl Build {
    /// The outcomes of the stages that succeeded, each with the index of its stage.
    pub fn outcomes(&self) -> impl Iterator<Item = (usize, &Outcome)> {
        let ended = self.ended.iter();
        ended.filter_map(|ended| Some((ended.stage, ended.result.as_ref().ok()?)))
    }
}

/// Keeps the results up to the round in which a stage first stopped. Fails with that stage and its
/// stop if that is no compile error.
pub fn keep_nvccs_part(
    results: Vec<Result<Outcome, Stop>>,
    rounds: &[usize],
) -> Result<Vec<Ended>, (usize, Stop)> {
    let mut results: Vec<_> = results.into_iter().enumerate().collect();
    for (stage, result) in &results {
        // This stop has cancelled the earlier stages too.
        if let Err(Stop::NeedsTruePaths(reason)) = result {
            return Err((*stage, Stop::NeedsTruePaths(reason.clone())));
        }
    }
    let stopped = results.iter().filter(|(_, result)| result.is_err());
    if let Some(last_round) = stopped.map(|(stage, _)| rounds[*stage]).min() {
        results.retain(|(stage, _)| rounds[*stage] <= last_round);
        // nvcc prints a stage's messages when it ends. Had another stage of the round ended before
        // the error, nvcc would have started the next.
        results.sort_by_key(|(stage, result)| (rounds[*stage], result.is_ok()));
    }
    let ended = |(stage, result)| {
        let result = match result {
            Ok(outcome) => Ok(outcome),
            Err(Stop::CompileError(error)) => Err(error),
            Err(stop) => return Err((stage, stop)),
        };
        Ok(Ended { stage, result })
    };
    results.into_iter().map(ended).collect()
}

/// `None` if no stage failed. If it is not known how nvcc would end, nvcc must run.
pub fn failure(call: &Call, plan: &Plan, ended: &[Ended]) -> Result<Option<Failure>, Bypass> {
    let Some(error) = ended.iter().find_map(|ended| ended.result.as_ref().err()) else {
        return Ok(None);
    };
    let silent = |status| {
        let messages = Messages::default();
        Ok(Some(Failure { status, messages }))
    };
    // The passes of plain nvcc would have written that depfile, each naming a temporary file.
    let names_depfile =
        |stage: &Stage| stage.tool == Tool::Host && stage.joined_value_of("-MF").is_some();
    if plan.stages.iter().skip(ended.len()).any(names_depfile) {
        return Err(Reason::Rejected.because("a stage failed, and the host compiler is given -MF"));
    }
    if call.threads() == 1 {
        return silent(error.status);
    }
    if jobserver::is_requested(&call.invocation.words) {
        let detail = "a stage failed, and --jobserver decides what nvcc runs beside it";
        return Err(Reason::Rejected.because(detail));
    }

    // With threads, nvcc turns to the depfile even if a pass has failed, and misses that pass's text.
    let has_succeeded = |stage| {
        let mut ended = ended.iter();
        ended.any(|ended| ended.stage == stage && ended.result.is_ok())
    };
    let is_depfile = |stage: &&Stage| stage.tool == Tool::Depfile;
    let depfiles: Vec<_> = plan.stages.iter().filter(is_depfile).collect();
    let mut texts = depfiles.iter().flat_map(|depfile| &depfile.reads);
    let Some(&missing) = texts.find(|&&text| !plan.producer(text).is_some_and(has_succeeded))
    else {
        return silent(STATUS_WITH_THREADS);
    };
    if depfiles.len() > 1 {
        let detail = "a stage failed under --threads before every source had its depfile";
        return Err(Reason::Rejected.because(detail));
    }
    let path = &plan.files[missing].path;
    let message = concat(&[b"fatal   : Could not open input file ", path, b"\n"]);
    Ok(Some(Failure {
        status: 1,
        messages: Messages::new(b"", &message),
    }))
}
