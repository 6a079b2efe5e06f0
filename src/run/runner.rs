//! This file defines how the engine has an action run. Its unit tests put a stand-in here.

use super::activity::Activity;
use super::board::{Board, State};
use super::local::LocalRun;
use super::on_executor;
use super::process::late_file::LateFile;
use super::session::ProgramRunner;
use crate::base::cancel::Cancelled;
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

    fn allows_threads(&self, stage_count: usize) -> bool {
        self.caller.headroom().allows_threads(stage_count)
    }

    fn can_feed_late_inputs(&self, stage: usize) -> bool {
        LateFile::new(&self.scratch.join(format!("lease{stage}"))).is_ok()
    }
}
