//! This file runs an action on the executor, if there is one and the action needs no local file.

use bstr::BString;

use super::activity::Activity;
use super::board::{Board, State};
use super::executor::{Job, JobEnding, WORK_DIRECTORY};
use super::layout::Layout;
use super::session::{HeaderUse, ProgramRunner};
use crate::base::cancel::Cancelled;
use crate::base::content::Content;
use crate::base::os::Env;
use crate::inputs::stamp::Stamp;
use crate::plan::variables::{OF_MESSAGES, OF_TOOLS};
use crate::plan::{Action, Artifact, Messages, Outcome, Place};
use crate::report::StageOutcome;

/// Under the policy `auto`, a stage that last took less than this is quicker to run here.
const SHORT_MILLIS: u64 = 1000;

/// `None` whenever the action should run here instead, which includes every failure of the executor.
pub fn run(
    runner: &ProgramRunner,
    action: &Action,
    board: &Board,
    cancelled: Cancelled,
    activity: &mut Activity,
) -> Option<Outcome> {
    if !should_travel(runner, action) {
        return None;
    }
    let call = runner.call;
    let executor = runner.resources.executors.get(call.config)?;
    let tool = &runner.plan.tools[action.stage];
    let plan = runner.plan;
    let layout = Layout::new(action, plan, call, WORK_DIRECTORY.as_bytes());
    let outputs = action.kept_files(plan).into_iter();
    let inputs: Vec<_> = layout.inputs().collect();
    let job = Job {
        program: &action.program,
        data_files: &tool.data_files,
        args: layout.argv().split_off(1),
        local_env: &runner.plan.env,
        env: environment(runner),
        inputs: inputs
            .iter()
            .map(|(path, input)| (path.clone(), input.bytes().into()))
            .collect(),
        outputs: outputs.map(|file| layout.path(file)).collect(),
        digest_of: &|path| call.view().digests.of(path, Stamp::of(path)?),
    };

    tracing::debug!("sending {} to the executor", action.label());
    runner.announce(board, action.stage, State::Running);
    let (result, timing) = runner.timed(action, "remote", || executor.run(&job, cancelled));
    runner.announce(board, action.stage, State::READY);
    let mut finished = match result {
        JobEnding::Succeeded(finished) => finished,
        JobEnding::Failed => {
            activity.failed_on_executor += 1;
            return None;
        }
        JobEnding::NotRun => return None,
        JobEnding::Fault(fault) => {
            activity.warn(fault.clone());
            activity.executor_fault = Some(fault);
            return None;
        }
    };

    // The executor has no terminal, so messages lack the colours that the caller expects.
    let messages = Messages::new(&finished.stdout, &finished.stderr);
    let wants_colours = call.terminal().is_some() && action.command.tool.colours_messages;
    if wants_colours && !messages.is_empty() {
        return None;
    }
    let read = |path: &BString| {
        let content = finished.outputs.remove(path).map(Content::from);
        content
            .map(|it| Artifact::of_content(it, runner.scratch))
            .transpose()
    };
    let collected = layout.collect(messages, read);
    let mut outcome = collected.ok()?;
    let (counted_as, header_use) = (StageOutcome::OnExecutor, HeaderUse::default());
    outcome.run = Some(runner.count_run(action, counted_as, timing, None, header_use, activity));
    Some(outcome)
}

fn should_travel(runner: &ProgramRunner, action: &Action) -> bool {
    let plan = runner.plan;
    let needs_local_files =
        plan.tools[action.stage].flag_with_file.is_some() || plan.env.get("LD_PRELOAD").is_some();
    let last_cost = runner.hints.last_cost(&plan.stages[action.stage]);
    let is_short = last_cost.is_some_and(|cost| cost.millis < SHORT_MILLIS);
    // A tool may need these variables, but they can be secret, and executors log what they get.
    let mut extra_env = runner.call.config.extra_env.iter();
    let has_private_variables = extra_env.any(|name| plan.env.get(name).is_some());
    action.place == Place::Anywhere
        && !has_private_variables
        && !needs_local_files
        && !runner.call.command_line.needs_jobserver
        && (!is_short || runner.call.config.executor_always)
}

/// The variables that can change what a tool writes or prints.
fn environment(runner: &ProgramRunner) -> Env {
    let mut env = Env::default();
    for name in OF_TOOLS.iter().chain(OF_MESSAGES) {
        if let Some(value) = runner.plan.env.get(name) {
            env.set(name, value);
        }
    }
    env
}
