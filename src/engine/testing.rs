//! This file runs a plan with a stand-in for the runner, so that unit tests need no compiler. The
//! schedule, the tasks and the store are the real ones.

use std::sync::Mutex;
use std::time::SystemTime;

use bstr::BString;

use super::driver::Driver;
use super::schedule::Schedule;
use super::task::Mode;
use crate::base::cancel::Cancelled;
use crate::base::in_flight::InFlight;
use crate::base::os::lock;
use crate::plan::{Action, Call, CompileError, Messages, Outcome, Plan, Run, Stop};
use crate::report::{StageEvent, StageOutcome};
use crate::run::{Activity, Board, Hints, Runner, State};
use crate::store::Store;

/// What the stand-in does in place of running an action.
pub type Behaviour<'a> = &'a (dyn Fn(&Action) -> Result<Outcome, Stop> + Sync);

/// How one run of a plan has gone.
pub struct Trial {
    /// The label of each action that ran, sorted.
    pub ran: Vec<String>,
    /// The last file of the last stage that succeeded.
    pub output: BString,
    pub messages: BString,
    pub status: u8,
    pub activity: Activity,
}

struct ScriptedRunner<'a> {
    behaviour: Behaviour<'a>,
    ran: Mutex<Vec<String>>,
}

impl Runner for ScriptedRunner<'_> {
    fn run(
        &self,
        action: &Action,
        board: &Board,
        cancelled: Cancelled,
        activity: &mut Activity,
    ) -> Result<Outcome, Stop> {
        if cancelled() {
            return Err(Stop::Cancelled);
        }
        board.set_state(action.stage, State::Running);
        lock(&self.ran).push(action.label());
        let started = SystemTime::now();
        let mut outcome = (self.behaviour)(action)?;
        outcome.run = Some(Run {
            started,
            millis: 1,
            cpu_millis: 1,
        });
        activity.events.push(StageEvent {
            outcome: StageOutcome::Miss,
            ..StageEvent::default()
        });
        Ok(outcome)
    }

    /// With one thread, every trial takes the same course.
    fn allows_threads(&self, _stage_count: usize) -> bool {
        false
    }

    fn can_feed_late_inputs(&self, _stage: usize) -> bool {
        false
    }
}

/// The error is the reason why the call would not be answered in the usual way.
pub fn try_plan(
    call: &Call,
    driver: &dyn Driver,
    plan: &Plan,
    behaviour: Behaviour,
) -> Result<Trial, String> {
    let runner = ScriptedRunner {
        behaviour,
        ran: Mutex::default(),
    };
    let schedule = Schedule {
        call,
        plan,
        driver,
        store: &Store::new(call.config, None),
        runner: &runner,
        hints: &Hints::load(call),
        in_flight: &InFlight::default(),
    };
    let execution = schedule.run(Mode::of(call.config));
    let execution = execution.map_err(|detour| format!("{detour:?}"))?;
    let mut ran = runner.ran.into_inner().unwrap();
    ran.sort();
    let last = execution.outcomes().last().and_then(|it| it.files.last());
    Ok(Trial {
        ran,
        output: last.map_or_else(BString::default, |(_, file)| file.bytes().into()),
        messages: super::delivery::messages(call, plan, &execution)
            .joined()
            .into(),
        status: execution.status(),
        activity: execution.activity,
    })
}

pub fn compile_error(message: &str) -> Stop {
    Stop::CompileError(CompileError {
        status: 2,
        messages: Messages::new(b"", message.as_bytes()),
        changed_outputs: Vec::new(),
    })
}
