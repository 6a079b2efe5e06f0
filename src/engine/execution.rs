//! This file cuts the results of a call's stages down to those that the plain compiler would have
//! run. What is left is an *execution*.

use super::driver::{Ended, Failure};
use crate::inputs::before::Before;
use crate::plan::{Outcome, Stop};
use crate::run::Activity;

pub struct Execution {
    /// The stages that the plain compiler would have run, in the order of their messages.
    pub ended: Vec<Ended>,
    pub failure: Option<Failure>,
    pub before: Before,
    pub activity: Activity,
}

impl Execution {
    pub fn status(&self) -> u8 {
        self.failure.as_ref().map_or(0, |failure| failure.status)
    }

    /// The outcomes of the stages that succeeded.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.ended
            .iter()
            .filter_map(|ended| ended.result.as_ref().ok())
    }
}

/// Keeps the results up to the round in which a stage first stopped. If a stage of those rounds
/// stopped for anything but a compile error, the error names that stage and its stop.
pub fn keep_plain_part(
    results: Vec<Result<Outcome, Stop>>,
    rounds: &[usize],
) -> Result<Vec<Ended>, (usize, Stop)> {
    let mut results: Vec<_> = results.into_iter().enumerate().collect();
    for (stage, result) in &results {
        // This stop cancels the earlier stages too, so their stops would hide it.
        if let Err(Stop::NeedsTruePaths(reason)) = result {
            return Err((*stage, Stop::NeedsTruePaths(reason.clone())));
        }
    }
    let stopped = results.iter().filter(|(_, result)| result.is_err());
    if let Some(last_round) = stopped.map(|(stage, _)| rounds[*stage]).min() {
        results.retain(|(stage, _)| rounds[*stage] <= last_round);
        // A compiler prints a stage's messages when the stage ends. The error comes first in its
        // round, because a stage that ended before it would have let the next round begin.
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
