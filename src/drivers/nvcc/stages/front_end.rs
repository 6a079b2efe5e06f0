//! This file is the task of cudafe++ or cicc. It differs by whether the tool makes the module id or
//! reads it.

use std::sync::Arc;

use bstr::ByteSlice;

use crate::base::cancel::Cancelled;
use crate::base::fields::Label;
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::drivers::nvcc::draft::{self, Draft};
use crate::drivers::nvcc::line_numbers::{self, LineNumbers, choice, stub};
use crate::drivers::nvcc::module_id::{IdRole, late, predict, swap};
use crate::drivers::nvcc::{fingerprint, module_id, parsed_headers, probe};
use crate::engine::Task;
use crate::plan::{Action, Artifact, Context, FileId, Outcome, Stop};
use crate::run::State;

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    let role = module_id::role(context);
    let inputs = match role {
        IdRole::Reads(id_file) => task.wait_for_all_but(id_file)?,
        IdRole::Generates(_) | IdRole::None => task.wait_for_inputs()?,
    };

    let is_source = |file: FileId| context.format_of(file) == PREPROCESSED;
    let source = inputs.iter().find(|(file, _)| is_source(*file));
    let choice = choice::for_front_end(context, source.map(|(_, text)| text.bytes()), task.mode);
    task.consider(line_numbers::SHORTCUT, choice.decision);
    let mut action = draft::action(context, inputs, choice.line_numbers);
    let decision = parsed_headers::decide(context, &action, task.mode);
    action.forking = task.consider(parsed_headers::SHORTCUT, decision);
    let draft = Draft {
        context,
        action,
        line_numbers: choice.line_numbers,
        asking_files: choice.asking_files,
    };

    match role {
        IdRole::Generates(id_file) => generate_id(task, &draft, id_file),
        IdRole::Reads(id_file) => read_id(task, &draft, id_file),
        IdRole::None => run(task, &draft, &draft.keyed(draft.action.clone())),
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
    let mut outcome = fingerprint::run(task, draft, action, is_pointless)?;
    // The device source is large, and no later stage reads it.
    outcome.aside = None;
    if draft.line_numbers != LineNumbers::IgnoredButForMarkers {
        return Ok(outcome);
    }
    stub::with_true_markers(task, action, outcome, is_pointless)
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
            .text(Label::Input, "the module id", repeatable.bytes());
    }
    let outcome = run(task, draft, &draft.action.clone().with_key(key))?;

    let generated = module_id::generated(&outcome, id_file);
    if !generated.is_empty() {
        task.hints.record_guess(generated);
    }
    if !module_id::is_unstable(context, &outcome, id_file) {
        return Ok(outcome);
    }

    tracing::debug!("repeatable module id {}", repeatable.bytes().as_bstr());
    let new = repeatable.bytes();
    let swapped = swap::decide(context, &outcome, generated, new, task.mode.shortcuts);
    if let Some(files) = task.consider(swap::SHORTCUT, swapped) {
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
    let id = task.wait_for_one(id_file)?;
    run(task, draft, &draft.with_id(id_file, id.bytes()))
}

/// Waits until the front end that makes the id runs, and returns it. `None` if the id arrives
/// before that, as a stored one does. Starting early then gains nothing.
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
    let last_id = task.hints.guess();
    let last_id = last_id.or_else(|| fingerprint::last_module_id(task, draft));
    if last_id.is_none() {
        let has_leases = || task.runner.can_feed_late_inputs(task.context.index);
        let decision = late::decide(task.context.call.config, task.mode.shortcuts, has_leases);
        if task.consider(late::SHORTCUT, decision).is_some() {
            return start_without_id(task, draft, id_file);
        }
    }
    let decision = predict::decide(generator, last_id, task.mode.shortcuts);
    match task.consider(predict::SHORTCUT, decision) {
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
    let is_other = |id: &Arc<Artifact>| id.bytes() != predicted;
    let is_refuted = || board.file(id_file).is_some_and(is_other);
    let result = run_unless(task, draft, &draft.with_id(id_file, predicted), &is_refuted);
    if is_other(&task.wait_for_one(id_file)?) {
        let refusal = Err("the module id is not the predicted one".into());
        return Ok(task.consider(predict::SHORTCUT, refusal));
    }
    result.map(Some)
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
    let action = late::without_id(draft.action.clone(), id_file);
    let action = probe::keeping_device_source(task.context.plan, action);
    let result = task.run_unless(&action, &is_pointless);
    let id = task.wait_for_one(id_file)?;
    // After any failure, the usual run either succeeds or reports the error as nvcc would.
    let Ok(outcome) = result else { return Ok(None) };
    let keyed = draft.with_id(id_file, id.bytes());
    let mut outcome = task.store(&keyed, outcome);
    fingerprint::add_baseline(task, draft, &keyed, &outcome);
    outcome.aside = None;
    Ok(Some(outcome))
}
