//! Runs an action on the remote executor, if there is one and the action can travel.

use super::layout::Layout;
use super::shared::Shared;
use crate::base::cancel::Cancelled;
use crate::base::os::Env;
use crate::engine::action::{Action, Place};
use crate::engine::board::State;
use crate::engine::notes::Notes;
use crate::engine::outcome::Outcome;
use crate::inputs::stamp::Stamp;
use crate::nvcc::plan::Tool;
use crate::plan::Messages;
use crate::plan::variables::{OF_MESSAGES, OF_TOOLS};
use crate::report::StageOutcome;
use crate::run::executor::{Ending, RemoteJob, WORK_DIRECTORY};
use crate::run::process::jobserver;
use crate::store::RemoteFault;

/// Under the policy `auto`, a stage that last took less than this is not worth the trip.
const SHORT_MILLIS: u64 = 1000;

/// `None` whenever the action should run here instead, which includes every failure of the executor.
pub fn execute(
    shared: &Shared,
    action: &Action,
    cancelled: Cancelled,
    notes: &mut Notes,
) -> Option<Outcome> {
    if !should_travel(shared, action) {
        return None;
    }
    let call = shared.call;
    let executor = shared.resources.executors.get(call.config)?;
    let tool = &shared.planned.tools[action.stage];
    let plan = &shared.planned.plan;
    let layout = Layout::new(action, plan, call, WORK_DIRECTORY.as_bytes());
    let outputs = action.kept_files(plan).into_iter();
    let job = RemoteJob {
        program: &action.program,
        data_files: &tool.data_files,
        args: layout.argv().split_off(1),
        local_env: &shared.planned.env,
        env: environment(shared),
        inputs: layout.inputs().collect(),
        outputs: outputs.map(|file| layout.path(file)).collect(),
        digest_of: &|path| call.view().digests.of(path, Stamp::of(path)?),
    };

    tracing::debug!("sending {} to the executor", action.label());
    shared.set_state(action.stage, State::Running);
    let (result, timing) = shared.timed(action, "remote", || executor.run(&job, cancelled));
    shared.set_state(action.stage, State::READY);
    let mut finished = match result {
        Ok(Some(Ending::Succeeded(finished))) => finished,
        Ok(Some(Ending::Failed)) => {
            notes.failed_remotely += 1;
            return None;
        }
        Ok(None) | Err(RemoteFault::Resting) => return None,
        Err(RemoteFault::New(fault)) => {
            notes.warn(fault.clone());
            notes.executor_fault = Some(fault);
            return None;
        }
    };

    // The executor has no terminal, so a front end's messages lack the colours that they need.
    let messages = Messages::new(&finished.stdout, &finished.stderr);
    let wants_colours = call.terminal.is_some() && action.command.tool != Tool::Ptxas;
    if wants_colours && !messages.is_empty() {
        return None;
    }
    let collected = layout.collect(messages, |path| finished.outputs.remove(path));
    let mut outcome = collected.ok()?;
    outcome.run = Some(shared.note_run(action, StageOutcome::Remote, timing, 0, notes));
    Some(outcome)
}

fn should_travel(shared: &Shared, action: &Action) -> bool {
    let planned = shared.planned;
    let needs_local_files =
        planned.tools[action.stage].names_files || planned.env.get("LD_PRELOAD").is_some();
    let last_cost = shared.hints.last_cost(&planned.plan.stages[action.stage]);
    let is_short = last_cost.is_some_and(|cost| cost.millis < SHORT_MILLIS);
    // A tool may need these variables, but they can be secret, and executors log what they get.
    let mut extra_env = shared.call.config.extra_env.iter();
    let has_private_variables = extra_env.any(|name| planned.env.get(name).is_some());
    action.place == Place::Anywhere
        && !has_private_variables
        && !needs_local_files
        && !jobserver::is_requested(&shared.call.invocation.words)
        && !jobserver::is_requested(&shared.call.request.args)
        && (!is_short || shared.call.config.executor_always)
}

/// The variables that can change what a tool writes or prints.
fn environment(shared: &Shared) -> Env {
    let mut env = Env::default();
    for name in OF_TOOLS.iter().chain(OF_MESSAGES) {
        if let Some(value) = shared.planned.env.get(name) {
            env.set(name, value);
        }
    }
    env
}
