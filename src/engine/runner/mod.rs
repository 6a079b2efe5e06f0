//! The runner is the only part of the engine that touches the store, slots, scratch space and
//! processes. [`Runner::run`] turns any action into its outcome.

mod baselines;
mod cache;
mod entries;
mod hints;
mod layout;
mod local;
mod memory_files;
mod query;
mod remote;
mod resources;
mod scratch;
mod shared;
mod workspace;

use super::action::{Action, Caching, Key, Storing};
use super::board::{Board, State};
use super::call::Call;
use super::notes::Notes;
use super::outcome::Outcome;
use super::planned::Planned;
use super::shortcuts::line_numbers;
use super::stop::Stop;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::run::process::jobserver;
use crate::run::process::late_file::LateFile;
pub use baselines::{Baseline, Baselines};
pub use cache::Cache;
pub use hints::Hints;
pub use query::ask;
pub use resources::Resources;
pub use scratch::make_scratch;
use shared::Shared;

/// An action that is stored only if it was slow must take this long.
const WORTH_STORING_MILLIS: u64 = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    StoredResults,
    /// Every action runs, and its result replaces the stored one.
    Nothing,
}

/// Runs the actions of one call.
pub struct Runner<'a> {
    shared: Shared<'a>,
    reuse: Reuse,
}

impl<'a> Runner<'a> {
    pub fn new(
        resources: &'a Resources,
        cache: &'a Cache,
        call: &'a Call<'a>,
        planned: &'a Planned,
        board: &'a Board,
        hints: &'a Hints,
        reuse: Reuse,
    ) -> Self {
        // With `--jobserver`, nvcc needs a token for each further thread, as an extra does.
        let asked = call.invocation.threads.last().copied();
        let owned = asked.filter(|_| !jobserver::is_requested(&call.invocation.words));
        let threads = owned.unwrap_or(1);
        let env = &call.request.env;
        let shared = Shared {
            resources,
            cache,
            call,
            planned,
            board,
            hints,
            slots: resources
                .slots
                .share(&planned.caller, env, threads, call.config.jobs),
        };
        Self { shared, reuse }
    }

    pub fn run(
        &self,
        action: &Action,
        cancelled: Cancelled,
        notes: &mut Notes,
    ) -> Result<Outcome, Stop> {
        match &action.caching {
            Caching::Keyed(key) => self.find_or_execute(action, key, cancelled, notes),
            Caching::Never | Caching::Unkeyed => self.execute(action, cancelled, notes),
        }
    }

    fn find_or_execute(
        &self,
        action: &Action,
        key: &Key,
        cancelled: Cancelled,
        notes: &mut Notes,
    ) -> Result<Outcome, Stop> {
        // Calls that need the same action take turns, so the second finds what the first stored.
        let digest = key.fields.key(action.name);
        let in_flight = &self.shared.resources.in_flight;
        let _turn = match in_flight.try_turn(digest) {
            Some(turn) => turn,
            None => {
                tracing::debug!(key = %digest.short(), "waiting for a call with the same action");
                self.set_state(action.stage, State::Idle);
                let turn = in_flight.wait_for_turn(digest, cancelled);
                turn.ok_or(Stop::Cancelled)?
            }
        };
        if self.reuse == Reuse::StoredResults
            && let Some(outcome) = entries::find(&self.shared, action, key, None, notes)
        {
            return Ok(outcome);
        }

        let outcome = self.execute(action, cancelled, notes)?;
        if line_numbers::names_stale_line(action, &outcome.messages) {
            return Err(line_numbers::failed("a warning would name the wrong line"));
        }
        let was_quick = outcome
            .run
            .is_some_and(|run| run.millis < WORTH_STORING_MILLIS);
        if key.storing == Storing::IfSlow && was_quick {
            return Ok(outcome);
        }
        Ok(self.store(action, outcome, notes))
    }

    fn execute(
        &self,
        action: &Action,
        cancelled: Cancelled,
        notes: &mut Notes,
    ) -> Result<Outcome, Stop> {
        match remote::execute(&self.shared, action, cancelled, notes) {
            Some(outcome) => Ok(outcome),
            None => local::execute(&self.shared, action, cancelled, notes),
        }
    }

    /// Stores the outcome of a run under the action's key, and returns it with its evidence.
    pub fn store(&self, action: &Action, mut outcome: Outcome, notes: &mut Notes) -> Outcome {
        if let Some(key) = action.key() {
            outcome.evidence = entries::store(&self.shared, action, key, &outcome, notes);
        }
        outcome
    }

    pub fn may_reuse(&self) -> bool {
        self.reuse == Reuse::StoredResults
    }

    /// Looks for a stored result and runs nothing. `under` is a key to use in place of the action's.
    pub fn find(
        &self,
        action: &Action,
        under: Option<Digest>,
        notes: &mut Notes,
    ) -> Option<Outcome> {
        entries::find(&self.shared, action, action.key()?, under, notes)
    }

    pub fn baselines(&self, key: Digest) -> Baselines<'_> {
        Baselines {
            shared: &self.shared,
            key,
        }
    }

    pub fn set_state(&self, stage: usize, state: State) {
        self.shared.set_state(stage, state);
    }

    pub fn hints(&self) -> &Hints {
        self.shared.hints
    }

    /// Tries whether an action of this stage can be given a late input, which needs a file lease.
    pub fn can_feed_late_inputs(&self, stage: usize) -> bool {
        let scratch = self.shared.planned.scratch.path();
        LateFile::new(&scratch.join(format!("lease{stage}"))).is_ok()
    }
}
