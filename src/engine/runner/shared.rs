//! What the actions of one call share, and the bookkeeping around each run of a program.

use std::time::SystemTime;

use super::cache::Cache;
use super::hints::{Cost, Hints};
use super::resources::Resources;
use crate::base::os::lock;
use crate::engine::action::Action;
use crate::engine::board::{Board, State};
use crate::engine::call::Call;
use crate::engine::notes::Notes;
use crate::engine::outcome::Run;
use crate::engine::planned::Planned;
use crate::report::{self, Running, StageEvent, StageOutcome};
use crate::run::process::slots::Share;

pub struct Shared<'a> {
    pub resources: &'a Resources,
    pub cache: &'a Cache,
    pub call: &'a Call<'a>,
    pub planned: &'a Planned,
    pub board: &'a Board,
    pub hints: &'a Hints,
    pub slots: Share<'a>,
}

/// When a program ran, and for how long.
pub struct Timing {
    started: SystemTime,
    start_micros: u64,
    micros: u64,
}

impl Shared<'_> {
    /// A change of state changes who outranks whom, so the stages that wait for a slot look again.
    pub fn set_state(&self, stage: usize, state: State) {
        self.board.set_state(stage, state);
        self.slots.wake();
    }

    /// Times `work`, and shows the action in `nvcache top` meanwhile, as running in `place`.
    pub fn timed<T>(&self, action: &Action, place: &str, work: impl FnOnce() -> T) -> (T, Timing) {
        let started = SystemTime::now();
        let running = Running {
            source: self.planned.source(self.call).to_string(),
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

    /// Counts a run that succeeded.
    pub fn note_run(
        &self,
        action: &Action,
        outcome: StageOutcome,
        timing: Timing,
        peak_memory: u64,
        notes: &mut Notes,
    ) -> Run {
        let millis = timing.micros / 1000;
        tracing::debug!(millis, peak_memory, "{} succeeded", action.label());
        // A helper run, such as the preprocessing for a key, is no part of the stage's own cost.
        let stage = &self.planned.plan.stages[action.stage];
        if action.name == stage.tool.name() {
            let cost = Cost {
                millis,
                memory: peak_memory,
            };
            self.hints.record_cost(stage, cost);
            notes.plain_millis += millis;
        }
        notes.events.push(StageEvent {
            tool: action.name.into(),
            target: action.command.target(),
            outcome,
            start: timing.start_micros,
            micros: timing.micros,
            ..StageEvent::default()
        });
        Run {
            started: timing.started,
            millis,
        }
    }
}
