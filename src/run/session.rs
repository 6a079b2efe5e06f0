//! This file holds what the runs of one call share, and the bookkeeping around each run.

use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use super::activity::Activity;
use super::background::Background;
use super::board::{Board, State};
use super::executor::Executors;
use super::hints::Hints;
use super::kept::pool::Pool;
use super::process::caller::Caller;
use super::process::slots::{Share, Slots};
use crate::base::os::lock;
use crate::config::Config;
use crate::plan::{Action, Call, Cost, Plan, Run};
use crate::report::{self, KeptProcess, Running, StageEvent, StageOutcome};

/// What the runners of all calls share.
#[derive(Default)]
pub struct Resources {
    pub(super) slots: Slots,
    running: Mutex<Vec<Running>>,
    pub(super) executors: Executors,
    pub(super) pool: Pool,
    pub(super) background: Background,
}

impl Resources {
    /// The actions that are running now.
    pub fn running(&self) -> Vec<Running> {
        let mut running = lock(&self.running).clone();
        running.extend(self.background.running());
        running
    }

    /// Ends the processes that no call waits for.
    /// Returns `None` if the settings name no executor.
    pub fn check_executor(&self, config: &Config) -> Option<Result<(), String>> {
        Some(self.executors.get(config)?.check())
    }

    pub fn release(&self) {
        self.background.stop();
        self.pool.shrink_to(0);
    }

    pub fn kept(&self) -> Vec<KeptProcess> {
        self.pool.kept()
    }
}

/// Runs the actions of one call as real programs.
pub struct ProgramRunner<'a> {
    pub(super) resources: &'a Resources,
    pub(super) call: &'a Call<'a>,
    pub(super) plan: &'a Plan,
    pub(super) caller: &'a Caller,
    /// The call's own temporary directory.
    pub(super) scratch: &'a Path,
    pub(super) hints: &'a Hints,
    pub(super) slots: Share<'a>,
}

/// When a program ran, and for how long.
pub struct Timing {
    started: SystemTime,
    start_micros: u64,
    micros: u64,
}

/// What a run has had to do with headers that are parsed once.
#[derive(Clone, Copy, Default)]
pub struct HeaderUse {
    /// What parsing the headers had taken, if the run has started with them parsed.
    pub spared_millis: Option<u64>,
    /// The size of what the run has left for later ones.
    pub kept_bytes: u64,
}

impl<'a> ProgramRunner<'a> {
    pub fn new(
        resources: &'a Resources,
        call: &'a Call<'a>,
        plan: &'a Plan,
        caller: &'a Caller,
        scratch: &'a Path,
        hints: &'a Hints,
    ) -> Self {
        // The call owns a slot for each thread that it asks for. Under `--jobserver` it owns only
        // one, because the plain compiler would need a token for each further thread.
        let line = call.command_line;
        let owned = line.threads.filter(|_| !line.needs_jobserver).unwrap_or(1);
        let env = &call.request.env;
        Self {
            resources,
            call,
            plan,
            caller,
            scratch,
            hints,
            slots: resources.slots.share(caller, env, owned, call.config.jobs),
        }
    }

    /// Changes a stage's state, and wakes the stages that wait for a slot, since it may no longer
    /// outrank them.
    pub(super) fn announce(&self, board: &Board, stage: usize, state: State) {
        board.set_state(stage, state);
        self.slots.wake();
    }

    /// Times `work`, and shows the action in `nvcache top` meanwhile, as running in `place`.
    pub(super) fn timed<T>(
        &self,
        action: &Action,
        place: &str,
        work: impl FnOnce() -> T,
    ) -> (T, Timing) {
        let started = SystemTime::now();
        let running = Running {
            source: self.call.title(self.plan).to_string(),
            stage: action.label(),
            place: place.into(),
            start: report::now(),
        };
        lock(&self.resources.running).push(running.clone());
        let result = work();
        lock(&self.resources.running).retain(|other| *other != running);
        let timing = Timing {
            started,
            start_micros: running.start,
            micros: report::now().saturating_sub(running.start),
        };
        (result, timing)
    }

    /// Adds a run that succeeded to the activity and the hints.
    pub(super) fn count_run(
        &self,
        action: &Action,
        outcome: StageOutcome,
        timing: Timing,
        measured: Option<Cost>,
        header_use: HeaderUse,
        activity: &mut Activity,
    ) -> Run {
        // Entries and hints say what the plain tool takes.
        let spared_millis = header_use.spared_millis.unwrap_or(0);
        let millis = timing.micros / 1000 + spared_millis;
        // An executor reports no cost.
        let cost = measured.map_or(Cost { millis, memory: 0 }, |cost| Cost {
            millis: cost.millis + spared_millis,
            ..cost
        });
        tracing::debug!(
            millis,
            peak_memory = cost.memory,
            "{} succeeded",
            action.label()
        );
        // A helper run, such as the preprocessing for a key, is no part of the stage's own cost.
        let stage = &self.plan.stages[action.stage];
        if action.name == stage.tool.name {
            self.hints.record_cost(stage, cost);
            activity.plain_millis += millis;
        }
        activity.events.push(StageEvent {
            tool: action.name.into(),
            target: action.command.target.clone(),
            outcome,
            start: timing.start_micros,
            micros: timing.micros,
            saved_millis: spared_millis,
            had_parsed_headers: header_use.spared_millis.is_some(),
            kept_bytes: header_use.kept_bytes,
            ..StageEvent::default()
        });
        Run {
            started: timing.started,
            cpu_millis: cost.millis,
            millis,
        }
    }
}
