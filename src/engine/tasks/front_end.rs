//! The task of cudafe++ or cicc. What it does depends on its part in agreeing on the module id.

use bstr::ByteSlice;

use super::draft::Draft;
use super::task::Task;
use super::{device_code, stub};
use crate::base::cancel::Cancelled;
use crate::base::fields::Label;
use crate::engine::action::Action;
use crate::engine::artifact::Artifact;
use crate::engine::board::State;
use crate::engine::outcome::Outcome;
use crate::engine::shortcuts::{
    Decision, late_module_id, line_numbers, predict_module_id, swap_module_id,
};
use crate::engine::stages::module_id::{self, Role};
use crate::engine::stages::{Context, front_end};
use crate::engine::stop::Stop;
use crate::nvcc::plan::{FileId, Kind};

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    let role = module_id::role(context);
    let inputs = match role {
        Role::Reads(id_file) => task.wait_for_all_but(id_file)?,
        Role::Generates(_) | Role::None => task.wait_for(&context.stage().reads)?,
    };

    let is_source = |file: FileId| context.plan.files[file].kind == Kind::Preprocessed;
    let source = inputs.iter().find(|(file, _)| is_source(*file));
    let text = source.map(|(_, source)| &source.bytes[..]);
    let choice = line_numbers::for_front_end(context, text, task.switches, task.marker_failure);
    task.consider(line_numbers::SHORTCUT, choice.decision);
    let draft = Draft {
        context,
        action: front_end::action(context, inputs, choice.line_numbers),
        line_numbers: choice.line_numbers,
        asking_files: choice.asking_files,
    };

    match role {
        Role::Generates(id_file) => generate_id(task, &draft, id_file),
        Role::Reads(id_file) => read_id(task, &draft, id_file),
        Role::None => run(task, &draft, &draft.keyed(draft.action.clone())),
    }
}

fn run<'a>(task: &mut Task<'a>, draft: &Draft<'a>, action: &Action) -> Result<Outcome, Stop> {
    run_unless(task, draft, action, &|| false)
}

fn run_unless<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    action: &Action,
    is_pointless: Cancelled,
) -> Result<Outcome, Stop> {
    let mut outcome = device_code::run(task, draft, action, is_pointless)?;
    // It is large, and no later stage reads it.
    outcome.device_source = Vec::new();
    stub::with_needed_markers(task, action, outcome, is_pointless)
}

/// Runs the front end that makes the id, and replaces an id that would not repeat.
fn generate_id<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    id_file: FileId,
) -> Result<Outcome, Stop> {
    let context = task.context;
    let repeatable = Artifact::new(module_id::repeatable(context));
    let mut key = draft.key(&draft.action);
    if module_id::is_hidden(context) {
        // The id cannot be replaced, so each output keeps the one that it was first given.
        key.fields
            .text(Label::Input, "the module id", &repeatable.bytes);
    }
    let outcome = run(task, draft, &draft.action.clone().with_key(key))?;

    let generated = module_id::generated(&outcome, id_file);
    if !generated.is_empty() {
        task.runner.hints().record_module_id(generated);
    }
    if !module_id::is_unstable(context, &outcome, id_file) {
        return Ok(outcome);
    }

    tracing::debug!("repeatable module id {}", repeatable.bytes.as_bstr());
    let new = &repeatable.bytes;
    let swapped = swap_module_id::decide(context, &outcome, generated, new, task.switches);
    if let Some(files) = task.consider(swap_module_id::SHORTCUT, swapped) {
        return Ok(Outcome { files, ..outcome });
    }
    // The id is settled, so the other front ends need not wait for the second run of this one.
    task.board.publish(id_file, &repeatable);
    let mut action = draft.action.clone();
    module_id::read_instead(&mut action, id_file, repeatable);
    run(task, draft, &draft.keyed(action))
}

/// Runs a front end that reads the id: beside the one that makes it if possible, or else after it.
fn read_id<'a>(task: &mut Task<'a>, draft: &Draft<'a>, id_file: FileId) -> Result<Outcome, Stop> {
    if let Some(generator) = wait_for_running_generator(task, id_file)
        && let Some(outcome) = overlap(task, draft, generator, id_file)?
    {
        return Ok(outcome);
    }
    let id = task.wait_for(&[id_file])?;
    run(task, draft, &draft.with_id(id_file, &id[0].1.bytes))
}

/// `None` if the id comes first. A stored id comes within moments, so there is something to gain
/// only while the id is being made.
fn wait_for_running_generator<'a>(task: &Task<'a>, id_file: FileId) -> Option<Context<'a>> {
    let generator = task.context.plan.producer(id_file)?;
    let has_id = || task.board.file(id_file).is_some();
    task.set_state(State::Needs(vec![id_file]));
    let has_news = |states: &[State]| has_id() || states[generator] == State::Running;
    task.board.wait_until(has_news, &task.cancelled());
    task.set_state(State::READY);
    (!has_id()).then(|| task.context.at(generator))
}

/// Starts before the id is known. `None` if the stage has still to run on the real id.
fn overlap<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    generator: Context,
    id_file: FileId,
) -> Result<Option<Outcome>, Stop> {
    let last_id = task.runner.hints().module_id();
    let last_id = last_id.or_else(|| device_code::last_module_id(task, draft));
    if last_id.is_none() {
        let has_leases = || task.runner.can_feed_late_inputs(task.context.index);
        let decision = late_module_id::decide(task.context.call.config, task.switches, has_leases);
        if task.consider(late_module_id::SHORTCUT, decision).is_some() {
            return start_without_id(task, draft, id_file);
        }
    }
    let decision = predict_module_id::decide(generator, last_id, task.switches);
    match task.consider(predict_module_id::SHORTCUT, decision) {
        Some(predicted) => start_on_prediction(task, draft, id_file, &predicted),
        None => Ok(None),
    }
}

fn start_on_prediction<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    id_file: FileId,
    predicted: &[u8],
) -> Result<Option<Outcome>, Stop> {
    let board = task.board;
    let is_refuted = || board.file(id_file).is_some_and(|id| id.bytes != predicted);
    let result = run_unless(task, draft, &draft.with_id(id_file, predicted), &is_refuted);
    let real = task.wait_for(&[id_file])?;
    match predict_module_id::confirm(predicted, &real[0].1.bytes) {
        Decision::Taken(()) => result.map(Some),
        refused => {
            task.consider(predict_module_id::SHORTCUT, refused);
            Ok(None)
        }
    }
}

fn start_without_id<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    id_file: FileId,
) -> Result<Option<Outcome>, Stop> {
    let board = task.board;
    let index = task.context.index;
    // Once the id is known, a run that has not begun should look in the store instead.
    let is_pointless = || board.file(id_file).is_some() && !board.is_running(index);
    let action = late_module_id::without_id(draft.action.clone(), id_file);
    let action = device_code::keeping_device_source(action);
    let result = task.run_unless(&action, &is_pointless);
    let id = task.wait_for(&[id_file])?;
    // Whatever went wrong, the usual run will do better or will say it in nvcc's words.
    let Ok(outcome) = result else { return Ok(None) };
    let keyed = draft.with_id(id_file, &id[0].1.bytes);
    let mut outcome = task.store(&keyed, outcome);
    device_code::add_baseline(task, draft, &keyed, &outcome);
    outcome.device_source = Vec::new();
    Ok(Some(outcome))
}
