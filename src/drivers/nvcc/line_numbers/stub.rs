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
use crate::plan::{Action, Artifact, FileId, Fit, Outcome, Setback, Stop};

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
    let fresh = fresh_stub(task, cicc, *stub_file, stub, is_pointless);
    if let Some(fresh) = task.conclude(SHORTCUT, fresh)? {
        *stub = fresh;
        return Ok(outcome);
    }
    let mut exact = cicc.clone();
    let text = cicc.input_in(task.context.plan, PREPROCESSED);
    if let Some((key, text)) = exact.key_mut().zip(text) {
        key.proviso = Some(Arc::new(Rule::for_front_end(text, LineNumbers::Exact)));
    }
    task.run_unless(&exact, is_pointless)
}

/// Has a probe make the stub again. The new one must differ from `stale` only in its line numbers.
fn fresh_stub(
    task: &mut Task,
    cicc: &Action,
    file: FileId,
    stale: &Artifact,
    is_pointless: Cancelled,
) -> Result<Arc<Artifact>, Setback> {
    probe::check(task.context)?;
    let probed = task.try_unless(&probe::action(task.context, cicc), is_pointless)?;
    let code = |stub: &Artifact| positions::without_line_numbers(stub.bytes(), LineBreaks::Kept);
    match probed.as_ref().and_then(|probed| probed.file(file)) {
        Some(fresh) if code(fresh) == code(stale) => Ok(fresh.clone()),
        _ => Err("the probe did not give the same stub".into()),
    }
}
