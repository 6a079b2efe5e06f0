//! Gives a reused result of cicc a stub with the right line markers, for a host compile that records
//! them. Only cicc's front end makes the stub, so a probe of the new text gives it.

use super::task::Task;
use crate::base::cancel::Cancelled;
use crate::engine::action::{Action, LineNumbers};
use crate::engine::artifact::Markers;
use crate::engine::outcome::Outcome;
use crate::engine::shortcuts::Decision;
use crate::engine::shortcuts::line_numbers::{self, SHORTCUT};
use crate::engine::stages::probe;
use crate::engine::stop::Stop;

/// `outcome` was found or made for the keyed action `cicc`.
pub fn with_needed_markers(
    task: &mut Task,
    cicc: &Action,
    mut outcome: Outcome,
    is_pointless: Cancelled,
) -> Result<Outcome, Stop> {
    let key = cicc
        .key()
        .filter(|key| key.line_numbers == LineNumbers::IgnoredButForMarkers);
    let mut files = outcome.files.iter_mut();
    let stale = files.find(|(_, artifact)| artifact.markers == Markers::Stale);
    let (Some(key), Some((stub_file, stub))) = (key, stale) else {
        return Ok(outcome);
    };

    let decision = match probe::obstacle(task.context) {
        Some(obstacle) => Decision::Refused(obstacle),
        None => {
            let probed = task.try_unless(&probe::action(task.context, cicc), is_pointless)?;
            let fresh = probed.and_then(|probed| probed.file(*stub_file).cloned());
            line_numbers::judge_fresh_stub(stub, fresh)
        }
    };
    if let Some(fresh) = task.consider(SHORTCUT, decision) {
        *stub = fresh;
        return Ok(outcome);
    }
    let mut exact = key.clone();
    exact.line_numbers = LineNumbers::Exact;
    task.run_unless(&cicc.clone().with_key(exact), is_pointless)
}
