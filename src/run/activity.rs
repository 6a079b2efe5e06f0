//! This file records what the stages did, for the statistics and for `explain`. No result depends
//! on it.

use crate::base::fields::Fields;
use crate::config::shortcuts::Shortcut;
use crate::report::{RefusedShortcut, StageEvent, StageOutcome};
use crate::store::EntryId;

#[derive(Clone, Default)]
pub struct Activity {
    /// One for each action.
    pub events: Vec<StageEvent>,
    /// The fields of each keyed action, under its label, to explain the next miss.
    pub keys: Vec<(String, Fields)>,
    /// The entries that were used or made.
    pub entries: Vec<EntryId>,
    /// Those of the entries that were made.
    pub stored: Vec<EntryId>,
    /// What the plain compiler would have taken.
    pub plain_millis: u64,
    pub refused: Vec<RefusedShortcut>,
    /// The first fault that the user should hear of.
    pub warning: Option<String>,
    pub executor_fault: Option<String>,
    /// The actions that failed on the executor, and then ran here.
    pub failed_on_executor: u64,
}

impl Activity {
    pub fn warn(&mut self, warning: String) {
        tracing::warn!("{warning}");
        self.warning.get_or_insert(warning);
    }

    pub fn refuse(&mut self, shortcut: Shortcut, stage: String, reason: String) {
        tracing::debug!("the shortcut {} is refused: {reason}", shortcut.name());
        let is_known =
            |known: &RefusedShortcut| known.shortcut == shortcut.name() && known.stage == stage;
        if !self.refused.iter().any(is_known) {
            self.refused.push(RefusedShortcut {
                shortcut: shortcut.name().into(),
                stage,
                reason,
            });
        }
    }

    /// Gives `explain` the reason for what became of the latest action.
    pub fn explain_last_action(&mut self, reason: &str) {
        if let Some(event) = self.events.last_mut() {
            event.causes.push(reason.into());
        }
    }

    pub fn reused_anything(&self) -> bool {
        let mut outcomes = self.events.iter().map(|event| event.outcome);
        outcomes.any(|outcome| outcome == StageOutcome::Hit)
    }

    pub fn compiled_anything(&self) -> bool {
        self.events.iter().any(StageEvent::has_missed)
    }

    /// Adds what a first run of the stages did before it was given up. The second run finds its
    /// results in the store, and alone would report them as hits that cost nothing.
    pub fn add_work_of(&mut self, first: Self) {
        let mut events = first.events;
        // The events of a stage that did not run again were carried over with its files.
        let is_carried = |event: &StageEvent| {
            let mut known = self.events.iter();
            known.any(|known| known.start == event.start && known.tool == event.tool)
        };
        events.retain(|event| event.outcome != StageOutcome::Hit && !is_carried(event));
        self.events.splice(..0, events);
        self.stored.extend(first.stored);
    }

    /// Adds what one stage did ahead, on a guess. If the stage has then found that very result, it has not
    /// had a hit.
    pub fn add_guess(&mut self, mut guess: Self) {
        if guess.stored.iter().any(|it| self.entries.contains(it)) {
            self.events
                .retain(|event| event.outcome != StageOutcome::Hit);
            self.refused.append(&mut guess.refused);
        }
        self.warning = self.warning.take().or(guess.warning.take());
        self.add_work_of(guess);
    }

    pub fn merge(&mut self, other: Self) {
        self.events.extend(other.events);
        self.keys.extend(other.keys);
        self.entries.extend(other.entries);
        self.stored.extend(other.stored);
        self.plain_millis += other.plain_millis;
        self.refused.extend(other.refused);
        self.failed_on_executor += other.failed_on_executor;
        self.warning = self.warning.take().or(other.warning);
        self.executor_fault = self.executor_fault.take().or(other.executor_fault);
    }
}
