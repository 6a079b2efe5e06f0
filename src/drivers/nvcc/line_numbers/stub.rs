//! This file gives a reused result of cicc a stub with the right line markers, for a host compile that
//! records them. Only cicc's front end makes the stub, so a probe of the new text gives it.

use std::sync::Arc;

use super::LineNumbers;
use super::rule::{Rule, SHORTCUT};
use crate::base::cancel::Cancelled;
use crate::cpp::positions::{self, LineBreaks};
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::drivers::nvcc::probe;
use crate::engine::Task;
use crate::plan::{Action, Artifact, Decision, Fit, Outcome, Stop};

/// `outcome` was found or made for `cicc`, whose key ignores line numbers but for the markers.
pub fn with_true_markers(
    task: &mut Task,
    cicc: &Action,
    mut outcome: Outcome,
    is_pointless: Cancelled,
) -> Result<Outcome, Stop> {
    let mut files = outcome.files.iter_mut();
    let Some((stub_file, stub)) = files.find(|(_, file)| file.fit == Fit::StaleMarkers) else {
        return Ok(outcome);
    };
    let decision = match probe::obstacle(task.context) {
        Some(obstacle) => Decision::Refused(obstacle),
        None => {
            let probed = task.try_unless(&probe::action(task.context, cicc), is_pointless)?;
            let fresh = probed.and_then(|probed| probed.file(*stub_file).cloned());
            judge_fresh_stub(stub, fresh)
        }
    };
    if let Some(fresh) = task.consider(SHORTCUT, decision) {
        *stub = fresh;
        return Ok(outcome);
    }
    let mut exact = cicc.clone();
    if let Some((key, text)) = exact
        .key_mut()
        .zip(cicc.input_in(task.context.plan, PREPROCESSED))
    {
        key.proviso = Some(Arc::new(Rule::for_front_end(text, LineNumbers::Exact)));
    }
    task.run_unless(&exact, is_pointless)
}

/// Whether the stub that a probe has made may take the place of one with stale markers.
fn judge_fresh_stub(stale: &Artifact, fresh: Option<Arc<Artifact>>) -> Decision<Arc<Artifact>> {
    let code = |stub: &Artifact| positions::without_line_numbers(stub.bytes(), LineBreaks::Kept);
    match fresh {
        Some(fresh) if code(&fresh) == code(stale) => Decision::Taken(fresh),
        _ => Decision::refused("the probe did not give the same stub"),
    }
}
