//! `predict-stub`: the host compile starts beside cicc, on the stub that cicc wrote for this output last time.
//! The stub has the code that launches and registers the kernels, and most edits leave it alone.
//!
//! This is sound because the early compile only stores its result, under the key of what it really read. The
//! compile on the true stub then finds that result in the usual way, or runs.

use std::sync::{Arc, LazyLock, OnceLock};

use crate::base::digest::Digest;
use crate::config::shortcuts::Shortcut;
use crate::cpp::positions::{self, LineBreaks};
use crate::drivers::gcc::compile::Prepared;
use crate::drivers::nvcc::line_numbers::host_compile;
use crate::drivers::nvcc::tools::{CICC, HOST_SOURCE};
use crate::engine::Task;
use crate::inputs::memo::Memo;
use crate::plan::{Artifact, Context, FileId, Files, Fit, Stop};
use crate::run::Activity;

const SHORTCUT: Shortcut = Shortcut::PredictStub;
/// An early compile costs one more run of the preprocessor, so the compile must be this slow.
const LEAST_COMPILE_MILLIS: u64 = 2000;
const MAX_REMEMBERED_BYTES: usize = 8 << 20;

/// The latest stub of each output whose host compile is slow.
static LAST_STUBS: LazyLock<Memo<Digest, Arc<Artifact>>> =
    LazyLock::new(|| Memo::new(MAX_REMEMBERED_BYTES));

/// Compiles on a predicted stub if that may pay, and returns what it has done. `prepare` keys the compile of
/// the stage's inputs, all but the fatbin.
pub fn compile_early(
    task: &Task,
    fatbin: FileId,
    prepare: impl FnOnce(&mut Task, Files) -> Option<Prepared>,
) -> Result<Activity, Stop> {
    let (board, context) = (task.board, task.context);
    let predicted = LAST_STUBS.get(&context.call.output_identity());
    let Some((stub, predicted)) = stub_of(context)
        .zip(predicted)
        .filter(|_| is_possible(task))
    else {
        return Ok(Activity::default());
    };
    let mut others = context.stage().reads.clone();
    others.retain(|file| ![stub, fatbin].contains(file));
    let mut inputs = task.wait_for(&others)?;
    // If cicc does not run yet, the call has had no second CPU.
    let cicc = context.plan.producer(stub);
    if !cicc.is_some_and(|cicc| board.is_running(cicc)) {
        return Ok(Activity::default());
    }
    inputs.push((stub, predicted.clone()));

    let code = |stub: &Artifact| positions::without_line_numbers(stub.bytes(), LineBreaks::Kept);
    let differs = OnceLock::new();
    let is_refuted = || {
        let real = board.file(stub);
        real.is_some_and(|real| *differs.get_or_init(|| code(real) != code(&predicted)))
    };
    let mut early = task.on_guess(&is_refuted);
    if let Some(prepared) = prepare(&mut early, inputs) {
        // An error may well come from the prediction. If it does not, the true compile has it too.
        let _ = host_compile::run(&mut early, prepared);
    }
    Ok(early.activity)
}

/// Keeps the stage's stub for the next call, if its compile is slow.
pub fn remember(task: &Task) {
    let stub = stub_of(task.context).and_then(|stub| task.board.file(stub));
    if let Some(stub) = stub.filter(|_| pays(task)) {
        let output = task.context.call.output_identity();
        // By the next call the kernels may stand on other lines, so no result may depend on these markers.
        let copy = Artifact::with_fit(stub.bytes().to_vec(), Fit::StaleMarkers);
        LAST_STUBS.insert(output, copy, stub.bytes().len());
    }
}

fn stub_of(context: Context) -> Option<FileId> {
    let mut of_cicc = context.plan.stages_of(CICC).flat_map(|cicc| &cicc.writes);
    let is_stub = |file: &&FileId| {
        context.format_of(**file) == HOST_SOURCE && context.stage().reads.contains(file)
    };
    of_cicc.find(is_stub).copied()
}

/// The early result reaches the true compile through the store, and must hold for a stub whose lines have moved.
fn is_possible(task: &Task) -> bool {
    let shortcuts = task.mode.shortcuts;
    shortcuts.is_on(SHORTCUT)
        && shortcuts.is_on(Shortcut::LineNumbers)
        && task.mode.may_reuse
        && task.mode.failed.is_none()
        && !task.context.call.config.readonly
}

fn pays(task: &Task) -> bool {
    let last = task.hints.last_cost(task.context.stage());
    task.mode.shortcuts.are_forced() || last.is_some_and(|it| it.millis >= LEAST_COMPILE_MILLIS)
}
