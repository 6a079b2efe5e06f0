//! What every task can do: wait for files, run an action, and note a shortcut's decision.

use std::sync::Arc;
use std::time::SystemTime;

use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::action::Action;
use crate::engine::artifact::{Artifact, Files};
use crate::engine::board::{Board, State};
use crate::engine::notes::Notes;
use crate::engine::outcome::Outcome;
use crate::engine::runner::Runner;
use crate::engine::shortcuts::Decision;
use crate::engine::stages::Context;
use crate::engine::stop::Stop;
use crate::nvcc::plan::FileId;

pub struct Task<'a> {
    pub context: Context<'a>,
    pub switches: Switches,
    /// Why stale line markers did not do in the first run of the stages, if this is the second.
    pub(super) marker_failure: Option<&'static str>,
    pub(super) runner: &'a Runner<'a>,
    pub(super) board: &'a Board,
    /// The text that the task's own run of the preprocessor gave.
    pub(super) preprocessed: Option<Arc<Artifact>>,
    /// No stage of the call started before this.
    pub(super) began: SystemTime,
    pub(super) notes: Notes,
}

impl<'a> Task<'a> {
    pub fn new(
        context: Context<'a>,
        runner: &'a Runner<'a>,
        board: &'a Board,
        switches: Switches,
        marker_failure: Option<&'static str>,
        began: SystemTime,
    ) -> Self {
        Self {
            context,
            switches,
            marker_failure,
            runner,
            board,
            preprocessed: None,
            began,
            notes: Notes::default(),
        }
    }

    pub fn into_notes(mut self) -> Notes {
        // A refusal that cost no compile explains nothing.
        if !self.notes.compiled_anything() {
            self.notes.refused.clear();
        }
        self.notes
    }

    /// Says whether the stage is no longer wanted.
    pub(super) fn cancelled(&self) -> impl Fn() -> bool + Sync + use<'a> {
        let Context { call, index, .. } = self.context;
        let board = self.board;
        move || (call.cancelled)() || board.is_cut_off(index)
    }

    pub(super) fn set_state(&self, state: State) {
        self.runner.set_state(self.context.index, state);
    }

    pub(super) fn wait_for(&self, files: &[FileId]) -> Result<Files, Stop> {
        let board = self.board;
        self.set_state(State::Needs(files.to_vec()));
        board.wait_until(|_| board.has_all(files), &self.cancelled());
        let with_content = |&file: &FileId| Some((file, board.file(file)?.clone()));
        let contents: Option<Files> = files.iter().map(with_content).collect();
        contents.ok_or(Stop::Cancelled)
    }

    /// Waits for all that the stage reads, but for one file that comes later.
    pub(super) fn wait_for_all_but(&self, later: FileId) -> Result<Files, Stop> {
        let mut files = self.context.stage().reads.clone();
        files.retain(|&file| file != later);
        self.wait_for(&files)
    }

    pub(super) fn run(&mut self, action: &Action) -> Result<Outcome, Stop> {
        self.run_unless(action, &|| false)
    }

    /// Gives the action up as soon as `is_pointless` says so.
    pub(super) fn run_unless(
        &mut self,
        action: &Action,
        is_pointless: Cancelled,
    ) -> Result<Outcome, Stop> {
        let cancelled = self.cancelled();
        let is_unwanted = || cancelled() || is_pointless();
        self.runner.run(action, &is_unwanted, &mut self.notes)
    }

    /// Runs an action that nvcc itself would not. `None` if it fails, which is no error of the call.
    pub(super) fn try_unless(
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
    pub(super) fn find(&mut self, action: &Action, under: Option<Digest>) -> Option<Outcome> {
        self.runner.find(action, under, &mut self.notes)
    }

    /// Stores the outcome of a run whose key was not known until it had ended.
    pub(super) fn store(&mut self, action: &Action, outcome: Outcome) -> Outcome {
        self.runner.store(action, outcome, &mut self.notes)
    }

    /// Notes a shortcut's decision for `explain` and the log, and returns what it gives if taken.
    pub(super) fn consider<T>(&mut self, shortcut: Shortcut, decision: Decision<T>) -> Option<T> {
        match decision {
            Decision::Taken(value) => {
                tracing::debug!("the shortcut {} is taken", shortcut.name());
                Some(value)
            }
            Decision::Refused(reason) => {
                let stage = self.context.action(Files::new()).label();
                self.notes.refuse(shortcut, stage, reason);
                None
            }
        }
    }
}
