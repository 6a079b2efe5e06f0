//! This file keeps the totals of each recent build and day. The journal cannot give them, because it
//! forgets the early calls of a large build.
//!
//! Every call updates the file, so it is binary: the order and the types of the fields are its format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{self, CallOutcome, Event};
use super::journal::BUILD_GAP_MICROS;
use super::tally::Tally;
use crate::base::bypass;
use crate::base::codec;
use crate::base::digest::Digest;

const MAX_BUILDS: usize = 100;
const MAX_DAYS: usize = 90;
const DAY_MICROS: u64 = 86_400 * 1_000_000;

/// What some calls add up to. All but `other_calls` is about compiles.
#[derive(Clone, Copy, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub hit: u64,
    /// Those of the hits that came from the remote cache.
    pub remote: u64,
    pub partial: u64,
    pub miss: u64,
    pub failed: u64,
    pub bypassed: u64,
    /// Those of the bypassed compiles whose time is not in `spent_micros`. Only a server measures it.
    pub untimed: u64,
    /// Links, queries, a build system's tests, and programs that are no compilers.
    pub other_calls: u64,
    pub saved_millis: u64,
    pub spent_micros: u64,
}

impl Totals {
    fn of(call: &Event) -> Self {
        let mut totals = Self::default();
        if !call.is_compile() {
            totals.other_calls = 1;
            return totals;
        }
        match call.outcome {
            CallOutcome::Hit => (totals.hit, totals.remote) = (1, call.is_remote_hit.into()),
            CallOutcome::Partial => totals.partial = 1,
            CallOutcome::Miss => totals.miss = 1,
            CallOutcome::Failed => totals.failed = 1,
            CallOutcome::Bypassed => (totals.bypassed, totals.untimed) = (1, 1),
        }
        totals.saved_millis = call.saved_millis;
        totals.spent_micros = call.micros;
        totals
    }

    pub fn compiles(&self) -> u64 {
        self.hit + self.partial + self.miss + self.failed + self.bypassed
    }

    /// How long the compiles would have taken without the cache.
    pub fn plain_millis(&self) -> u64 {
        self.saved_millis + self.spent_micros.div_ceil(1000)
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            hit: combine(self.hit, other.hit),
            remote: combine(self.remote, other.remote),
            partial: combine(self.partial, other.partial),
            miss: combine(self.miss, other.miss),
            failed: combine(self.failed, other.failed),
            bypassed: combine(self.bypassed, other.bypassed),
            untimed: combine(self.untimed, other.untimed),
            other_calls: combine(self.other_calls, other.other_calls),
            saved_millis: combine(self.saved_millis, other.saved_millis),
            spent_micros: combine(self.spent_micros, other.spent_micros),
        }
    }
}

/// A build, or a day in UTC.
#[derive(Default, Serialize, Deserialize)]
pub struct Period {
    /// The number of the day since 1970, or of the `nvcache run`. Other builds have none.
    number: Option<u64>,
    /// When the first call began and the last one ended, as [`event::now`] gives it.
    pub start: u64,
    pub end: u64,
    pub totals: Totals,
}

/// In both lists, the period that has changed last comes last.
#[derive(Default, Serialize, Deserialize)]
pub struct Periods {
    pub builds: Vec<Period>,
    pub days: Vec<Period>,
}

/// What one call changes.
#[derive(Serialize, Deserialize)]
pub struct PeriodChange {
    run: Option<String>,
    start: u64,
    end: u64,
    added: Totals,
    removed: Totals,
}

impl PeriodChange {
    pub fn call(call: &Event) -> Self {
        Self {
            run: call.run.clone(),
            start: call.start,
            end: call.start + call.micros,
            added: Totals::of(call),
            removed: Totals::default(),
        }
    }

    pub fn recount(was: &Event, is: &Event) -> Self {
        Self {
            removed: Totals::of(was),
            ..Self::call(is)
        }
    }

    /// A call that was bypassed has just ended. Returns `None` if it was no compile.
    pub fn bypass_time(run: Option<String>, reason: &str, time: Duration) -> Option<Self> {
        let (end, spent_micros) = (event::now(), time.as_micros() as u64);
        bypass::is_of_compile(reason).then(|| Self {
            run,
            start: end.saturating_sub(spent_micros),
            end,
            added: Totals {
                spent_micros,
                ..Totals::default()
            },
            removed: Totals {
                untimed: 1,
                ..Totals::default()
            },
        })
    }

    /// Changes the period at `position`, or else a new one with this `number`.
    fn apply_to(&self, periods: &mut Vec<Period>, position: Option<usize>, number: Option<u64>) {
        let mut period = match position {
            Some(position) => periods.remove(position),
            None => Period {
                number,
                start: self.start,
                ..Period::default()
            },
        };
        period.start = period.start.min(self.start);
        period.end = period.end.max(self.end);
        let more = period.totals.combined(self.added, u64::saturating_add);
        period.totals = more.combined(self.removed, u64::saturating_sub);
        periods.push(period);
    }
}

impl Periods {
    /// Returns the totals of one run, or of the latest build outside any.
    pub fn totals_of(&self, run: Option<&str>) -> Totals {
        let number = run.and_then(|id| run_numbers(id).last());
        let position = last_with(&self.builds, number);
        position.map_or_else(Totals::default, |it| self.builds[it].totals)
    }

    /// Outside `nvcache run`, a build ends with a long pause, or when a run starts.
    fn build_to_continue(&self, call_start: u64) -> Option<usize> {
        let position = last_with(&self.builds, None)?;
        let end = self.builds[position].end;
        let has_run_started = self.builds.iter().any(|build| build.start > end);
        (call_start <= end.saturating_add(BUILD_GAP_MICROS) && !has_run_started).then_some(position)
    }
}

impl Tally for Periods {
    type Change = PeriodChange;
    const FILE: &str = "periods";

    fn apply(&mut self, change: PeriodChange) {
        if let Some(id) = &change.run {
            for number in run_numbers(id).map(Some) {
                let position = last_with(&self.builds, number);
                change.apply_to(&mut self.builds, position, number);
            }
        } else {
            let position = self.build_to_continue(change.start);
            change.apply_to(&mut self.builds, position, None);
        }
        let day = Some(change.start / DAY_MICROS);
        let position = last_with(&self.days, day);
        change.apply_to(&mut self.days, position, day);

        for (periods, most) in [(&mut self.builds, MAX_BUILDS), (&mut self.days, MAX_DAYS)] {
            periods.drain(..periods.len().saturating_sub(most));
        }
    }

    fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(codec::decode_first(bytes)?.0)
    }
}

fn last_with(periods: &[Period], number: Option<u64>) -> Option<usize> {
    periods.iter().rposition(|period| period.number == number)
}

/// The id of a nested run has a part for each run around it, and a call counts for them all.
fn run_numbers(id: &str) -> impl Iterator<Item = u64> {
    let parts = id.split_inclusive('.').take(MAX_BUILDS);
    parts.map(|part| {
        let digest = Digest::of(part.as_bytes());
        u64::from_le_bytes(std::array::from_fn(|byte| digest.0[byte]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_miss(periods: &mut Periods, run: Option<&str>, start: u64) {
        periods.apply(PeriodChange::call(&Event {
            run: run.map(String::from),
            start,
            micros: 1,
            ..Event::default()
        }));
    }

    #[test]
    fn a_pause_or_a_run_ends_a_build_and_a_nested_run_counts_twice() {
        let mut periods = Periods::default();
        let later = 2 * BUILD_GAP_MICROS;
        for (run, start) in [
            (None, 0),
            (None, 10),
            (None, later),
            (Some("a."), later + 10),
            (Some("a.b."), later + 20),
            (None, later + 30),
        ] {
            add_miss(&mut periods, run, start);
        }
        let misses = periods.builds.iter().map(|build| build.totals.miss);
        assert_eq!(Vec::from_iter(misses), [2, 1, 2, 1, 1]);
        assert_eq!(periods.totals_of(Some("a.")).miss, 2);
        assert_eq!(periods.totals_of(Some("a.b.")).miss, 1);
        assert_eq!(periods.days[0].totals.miss, 6);
    }

    #[test]
    fn old_periods_go_but_a_run_that_still_makes_calls_stays() {
        let mut periods = Periods::default();
        for day in 0..300 {
            add_miss(&mut periods, Some("long."), day * DAY_MICROS);
            add_miss(&mut periods, Some(&format!("{day}.")), day * DAY_MICROS);
        }
        assert_eq!(
            (periods.builds.len(), periods.days.len()),
            (MAX_BUILDS, MAX_DAYS)
        );
        assert_eq!(periods.totals_of(Some("long.")).miss, 300);
    }
}
