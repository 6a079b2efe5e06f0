//! This file defines what a driver can do in a *task*, which is the work on one stage: wait for
//! files, have an action found or run, and report a shortcut's decision.

use std::sync::Arc;
use std::time::SystemTime;

use super::entries::Entries;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::in_flight::InFlight;
use crate::config::Config;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::plan::{
    Action, Artifact, Context, Decision, FileId, Files, Outcome, Setback, Stop, Storing,
};
use crate::run::{Activity, Board, Hints, Runner, State};

/// An action that is stored only if it was slow must take this long.
const WORTH_STORING_MILLIS: u64 = 200;

/// How one run of the stages treats the cache.
#[derive(Clone, Copy)]
pub struct Mode {
    /// Without this, every action runs, and its result replaces the stored one.
    pub may_reuse: bool,
    pub shortcuts: Switches,
    /// In a second run, the shortcut that failed in the first, and why.
    pub failed: Option<(Shortcut, &'static str)>,
}

impl Mode {
    /// Every stage runs, exactly as the plain compiler would run it.
    pub const FRESH: Self = Self {
        may_reuse: false,
        shortcuts: Switches::OFF,
        failed: None,
    };

    pub fn of(config: &Config) -> Self {
        Self {
            may_reuse: !config.recache,
            shortcuts: config.shortcuts,
            failed: None,
        }
    }
}

pub struct Task<'a> {
    pub context: Context<'a>,
    pub mode: Mode,
    pub board: &'a Board,
    pub runner: &'a dyn Runner,
    pub hints: &'a Hints,
    pub entries: Entries<'a>,
    /// No stage of the call started before this.
    pub began: SystemTime,
    pub activity: Activity,
    pub(super) in_flight: &'a InFlight,
    /// Says whether the guess that this task works on has turned out wrong.
    pub(super) is_refuted: Cancelled<'a>,
}

impl<'a> Task<'a> {
    /// Says whether the stage is no longer wanted.
    pub fn cancelled(&self) -> impl Fn() -> bool + Sync + use<'a> {
        let Context { call, index, .. } = self.context;
        let (board, is_refuted) = (self.board, self.is_refuted);
        move || (call.cancelled)() || board.is_cut_off(index) || is_refuted()
    }

    /// A task for the same stage that works on a guess, and has an activity of its own. All of its actions
    /// are given up as soon as `is_refuted` says so.
    pub fn on_guess<'b>(&'b self, is_refuted: Cancelled<'b>) -> Task<'b> {
        Task {
            activity: Activity::default(),
            is_refuted,
            ..*self
        }
    }

    pub fn set_state(&self, state: State) {
        self.runner.set_state(self.board, self.context.index, state);
    }

    pub fn wait_for(&self, files: &[FileId]) -> Result<Files, Stop> {
        let board = self.board;
        self.set_state(State::Needs(files.to_vec()));
        board.wait_until(|_| board.has_all(files), &self.cancelled());
        let with_content = |&file: &FileId| Some((file, board.file(file)?.clone()));
        let contents: Option<Files> = files.iter().map(with_content).collect();
        contents.ok_or(Stop::Cancelled)
    }

    /// Waits for all that the stage reads.
    pub fn wait_for_inputs(&self) -> Result<Files, Stop> {
        self.wait_for(&self.context.stage().reads)
    }

    pub fn wait_for_one(&self, file: FileId) -> Result<Arc<Artifact>, Stop> {
        let (_, content) = self.wait_for(&[file])?.remove(0);
        Ok(content)
    }

    /// Waits for all that the stage reads, but for one file that comes later.
    pub fn wait_for_all_but(&self, later: FileId) -> Result<Files, Stop> {
        let mut files = self.context.stage().reads.clone();
        files.retain(|&file| file != later);
        self.wait_for(&files)
    }

    /// Finds the result of the action in the store, or else runs the action and stores its result.
    pub fn run(&mut self, action: &Action) -> Result<Outcome, Stop> {
        self.run_unless(action, &|| false)
    }

    /// Gives the action up as soon as `is_pointless` says so.
    pub fn run_unless(
        &mut self,
        action: &Action,
        is_pointless: Cancelled,
    ) -> Result<Outcome, Stop> {
        self.run_by(action, is_pointless, |task, is_unwanted| {
            task.runner
                .run(action, task.board, is_unwanted, &mut task.activity)
        })
    }

    /// Does what [`Self::run_unless`] does, but leaves it to `make` to get what a run of the action would give.
    pub fn run_by(
        &mut self,
        action: &Action,
        is_pointless: Cancelled,
        make: impl FnOnce(&mut Self, Cancelled) -> Result<Outcome, Stop>,
    ) -> Result<Outcome, Stop> {
        let cancelled = self.cancelled();
        let is_unwanted = || cancelled() || is_pointless();
        let Some(key) = action.key() else {
            return make(self, &is_unwanted);
        };

        // Calls that need the same action take turns, so the second finds what the first stored.
        let digest = key.fields.key(action.name);
        let _turn = match self.in_flight.try_turn(digest) {
            Some(turn) => turn,
            None => {
                tracing::debug!(key = %digest.short(), "waiting for a call with the same action");
                self.set_state(State::Idle);
                let turn = self.in_flight.wait_for_turn(digest, &is_unwanted);
                turn.ok_or(Stop::Cancelled)?
            }
        };
        if self.mode.may_reuse
            && let Some(outcome) = self.find(action, None)
        {
            return Ok(outcome);
        }
        let outcome = make(self, &is_unwanted)?;
        let was_quick = outcome
            .run
            .is_some_and(|run| run.millis < WORTH_STORING_MILLIS);
        if key.storing == Storing::IfSlow && was_quick {
            return Ok(outcome);
        }
        Ok(self.store(action, outcome))
    }

    /// Runs an action that the plain compiler would not. `None` if it fails, which is no error of
    /// the call.
    pub fn try_unless(
        &mut self,
        action: &Action,
        is_pointless: Cancelled,
    ) -> Result<Option<Outcome>, Stop> {
        match self.run_unless(action, is_pointless) {
            Err(Stop::Cancelled) => Err(Stop::Cancelled),
            result => Ok(result.ok()),
        }
    }

    /// Looks for a stored result and runs nothing. `under` is a key to use in place of the action's.
    pub fn find(&mut self, action: &Action, under: Option<Digest>) -> Option<Outcome> {
        self.entries.find(action, under, &mut self.activity)
    }

    /// Stores the outcome of a run under the action's key, and returns it with its evidence.
    pub fn store(&mut self, action: &Action, mut outcome: Outcome) -> Outcome {
        outcome.evidence = self.entries.add(action, &outcome, &mut self.activity);
        outcome
    }

    /// Reports a shortcut's decision to `explain` and the log, and returns what it gives if taken.
    pub fn consider<T>(&mut self, shortcut: Shortcut, decision: Decision<T>) -> Option<T> {
        match decision {
            Ok(value) => {
                tracing::debug!("the shortcut {} is taken", shortcut.name());
                Some(value)
            }
            Err(reason) => {
                let stage = self.context.stage();
                let label = stage.label(stage.tool.name);
                self.activity.refuse(shortcut, label, reason);
                None
            }
        }
    }

    /// Does what [`Self::consider`] does, for a shortcut that has run actions and may have been
    /// stopped.
    pub fn conclude<T>(
        &mut self,
        shortcut: Shortcut,
        result: Result<T, Setback>,
    ) -> Result<Option<T>, Stop> {
        match result {
            Ok(value) => Ok(self.consider(shortcut, Ok(value))),
            Err(Setback::Refused(reason)) => Ok(self.consider(shortcut, Err(reason))),
            Err(Setback::Stopped(stop)) => Err(stop),
        }
    }
}
