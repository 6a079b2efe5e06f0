//! This file defines how the engine has an action run. Its unit tests put a stand-in here.

use super::activity::Activity;
use super::background::{Errand, OnSuccess, Step};
use super::board::{Board, State};
use super::local::LocalRun;
use super::on_executor;
use super::process::late_file::LateFile;
use super::scratch::make_scratch;
use super::session::ProgramRunner;
use super::workspace::Workspace;
use crate::base::cancel::Cancelled;
use crate::base::os::as_bytes;
use crate::plan::{Action, Outcome, Stop};

pub trait Runner: Sync {
    /// Runs the action, whatever its key, once the board lets its stage go.
    fn run(
        &self,
        action: &Action,
        board: &Board,
        cancelled: Cancelled,
        activity: &mut Activity,
    ) -> Result<Outcome, Stop>;

    /// Changes a stage's state. That may let another stage go, which waits in [`Self::run`].
    fn set_state(&self, board: &Board, stage: usize, state: State) {
        board.set_state(stage, state);
    }

    /// Starts actions that no call waits for, if a CPU would stay idle beside their stage's own work. They run
    /// in order, and must name their outputs themselves. Returns whether they have been started.
    fn start_in_background(&self, _actions: &[Action], _on_success: OnSuccess) -> bool {
        false
    }

    /// Whether each stage may have a thread. Near a limit on processes, they must share one.
    fn allows_threads(&self, stage_count: usize) -> bool;

    /// Whether an action of this stage can be given a late input, which needs a file lease.
    fn can_feed_late_inputs(&self, stage: usize) -> bool;
}

impl Runner for ProgramRunner<'_> {
    fn run(
        &self,
        action: &Action,
        board: &Board,
        cancelled: Cancelled,
        activity: &mut Activity,
    ) -> Result<Outcome, Stop> {
        match on_executor::run(self, action, board, cancelled, activity) {
            Some(outcome) => Ok(outcome),
            None => LocalRun::new(self, action, board, cancelled, activity).run(),
        }
    }

    fn set_state(&self, board: &Board, stage: usize, state: State) {
        self.announce(board, stage, state);
    }

    fn start_in_background(&self, actions: &[Action], on_success: OnSuccess) -> bool {
        let background = &self.resources.background;
        let count = self.resources.slots.in_background.clone();
        let expected = self
            .hints
            .expected_cost(&self.plan.stages[actions[0].stage]);
        self.call.is_in_server()
            && background.running().is_none()
            && self.slots.has_room_for_background(expected.memory)
            && errand(self, actions)
                .is_some_and(|errand| background.start(errand, count, on_success))
    }

    fn allows_threads(&self, stage_count: usize) -> bool {
        self.caller.headroom().allows_threads(stage_count)
    }

    fn can_feed_late_inputs(&self, stage: usize) -> bool {
        LateFile::new(&self.scratch.join(format!("lease{stage}"))).is_ok()
    }
}

/// Prepares the actions in a directory that outlasts the call's own.
fn errand(runner: &ProgramRunner, actions: &[Action]) -> Option<Errand> {
    let scratch = make_scratch(&runner.call.temporary_directory()).ok()?;
    let mut steps = Vec::new();
    for action in actions {
        let workspace = Workspace::under(scratch.path(), runner, action, None).ok()?;
        let (cwd, mut env) = workspace.directory_and_environment();
        env.set("TMPDIR", as_bytes(scratch.path()));
        steps.push(Step {
            program: action.program.clone(),
            argv: workspace.layout.argv(),
            cwd,
            env,
        });
        workspace.leave_to_its_parent();
    }
    Some(Errand {
        steps,
        caller: runner.caller.clone(),
        _scratch: scratch,
        source: runner.call.title(runner.plan).to_string(),
        label: actions.first()?.label(),
    })
}
