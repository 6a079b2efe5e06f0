//! This file holds the server's kept processes. For each run it chooses a *route*: the process to fork,
//! and the stops at which to keep new ones.

use std::sync::{Arc, Mutex, OnceLock};

use super::handle::Kept;
use super::shelf::{Shelf, Shelved};
use super::warden::Warden;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::in_flight::{InFlight, KeyTurn};
use crate::base::os::lock;
use crate::cpp::outline::Border;
use crate::inputs::memo::Memo;
use crate::plan::Decision;
use crate::report::KeptProcess;
use crate::run::process::memory::spare_memory;

/// A large text has some thousands of stops, and a build's texts share most of theirs.
const MAX_REMEMBERED_STOPS: usize = 100_000;
const MAX_REMEMBERED_REFUSALS: usize = 10_000;

pub struct Pool {
    shelf: Arc<Mutex<Shelf>>,
    /// The stops that a running process is on its way to.
    coming: InFlight,
    past: Memo<Digest, Past>,
    /// Why a fork was thrown away, by the name of its attempt or of its stop.
    pub refusals: Memo<Digest, String>,
    warden: OnceLock<Decision<Warden>>,
}

/// What is known of a stop from earlier texts.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    Seen,
    /// The last run that came here could leave no process, so the next is not worth waiting for.
    Declined,
    /// Before this stop the tool opens a file or starts a thread, which a fork would lack.
    Blocked,
}

/// A run that asks for a route.
pub struct RouteRequest<'a> {
    pub stage: String,
    pub stops: &'a [Border],
    /// A new process must spare so many bytes beyond the one before it.
    pub least_gain: usize,
    /// A digest of the run's other inputs, if they are all known.
    pub inputs: Option<Digest>,
    /// A build that compiles many sources at once needs its memory, so nothing is kept on the mere chance of an edit.
    pub is_in_wide_build: bool,
}

pub struct Route<'a> {
    pub parent: Option<Arc<Kept>>,
    pub goals: Vec<Goal<'a>>,
    /// A process could have been kept later in the text, but for a stop that is blocked.
    pub is_cut_short: bool,
}

/// A stop at which a run is to leave a process. Other runs wait for it until this is dropped.
pub struct Goal<'a> {
    pub stop: Border,
    /// An earlier text had this stop too.
    pub is_proven: bool,
    _turn: KeyTurn<'a>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            shelf: Arc::default(),
            coming: InFlight::default(),
            past: Memo::new(MAX_REMEMBERED_STOPS),
            refusals: Memo::new(MAX_REMEMBERED_REFUSALS),
            warden: OnceLock::new(),
        }
    }
}

impl Pool {
    pub fn kept(&self) -> Vec<KeptProcess> {
        lock(&self.shelf).facts()
    }

    pub fn warden(&self) -> Decision<&Warden> {
        let start = || Warden::start(self.shelf.clone()).map_err(|error| error.to_string());
        let warden = self.warden.get_or_init(start).as_ref();
        warden.map_err(|error| format!("nothing can be preloaded: {error}"))
    }

    /// Waits for a run that is on its way to one of the stops, if that is beyond every kept process.
    /// Parsing the same text beside it would end no sooner. This waits only once, so that runs which
    /// fail to leave a process do not take turns.
    pub fn wait_for_coming(&self, stops: &[Border], cancelled: Cancelled) {
        let shelf = lock(&self.shelf);
        let mut beyond_kept = stops
            .iter()
            .rev()
            .take_while(|stop| shelf.get(stop.name).is_none());
        let coming = beyond_kept.find(|stop| {
            self.coming.is_taken(stop.name) && self.past.get(&stop.name) == Some(Past::Seen)
        });
        drop(shelf);
        if let Some(stop) = coming {
            tracing::debug!("waiting for another run to parse {} bytes", stop.offset);
            drop(self.coming.wait_for_turn(stop.name, cancelled));
        }
    }

    /// Two stops are worth a process: the last one that an earlier text had too, and the last of all.
    pub fn route(&self, request: &RouteRequest) -> Route<'_> {
        let &RouteRequest {
            stops: all_stops,
            least_gain,
            inputs,
            ..
        } = request;
        let useless = lock(&self.shelf).count_run(&request.stage, all_stops);
        drop(useless);
        let kept_at = |stop: &Border| lock(&self.shelf).get(stop.name).cloned();
        for kept in all_stops.iter().filter_map(kept_at) {
            if kept.parsed.inputs.is_some() && kept.parsed.inputs != inputs {
                self.discard(&kept);
            }
        }

        let mut shelf = lock(&self.shelf);
        let is_open = |stop: &&Border| self.past.get(&stop.name) != Some(Past::Blocked);
        let stops = &all_stops[..all_stops.iter().take_while(is_open).count()];
        let fits = |kept: &Arc<Kept>| kept.parsed.inputs.is_none() || kept.parsed.inputs == inputs;
        let parent = stops
            .iter()
            .rev()
            .find_map(|stop| shelf.borrow(stop.name).filter(fits));

        let is_proven = |stop: &Border| self.past.get(&stop.name).is_some();
        let last_proven = stops.iter().rev().find(|stop| is_proven(stop));
        let mut goals = Vec::new();
        let mut reached = parent
            .as_ref()
            .map_or(0, |parent| parent.parsed.stop.offset);
        let last_of_all = stops.last().filter(|_| !request.is_in_wide_build);
        for &stop in last_proven.into_iter().chain(last_of_all) {
            if stop.offset >= reached + least_gain
                && let Some(turn) = self.coming.try_turn(stop.name)
            {
                reached = stop.offset;
                goals.push(Goal {
                    stop,
                    is_proven: is_proven(&stop),
                    _turn: turn,
                });
            }
        }
        for stop in stops.iter().filter(|stop| !is_proven(stop)) {
            self.remember(stop, Past::Seen);
        }
        Route {
            parent,
            goals,
            is_cut_short: stops.len() < all_stops.len(),
        }
    }

    pub fn remember(&self, stop: &Border, past: Past) {
        self.past.insert(stop.name, past, 1);
    }

    /// Keeps the process that `adopt` makes, if there is room for it within `budget` bytes.
    pub fn keep(
        &self,
        goal: &Goal,
        facts: KeptProcess,
        budget: u64,
        adopt: impl FnOnce() -> Decision<Kept>,
    ) -> Decision {
        // On success, the end of this function overwrites this with `Seen`.
        self.remember(&goal.stop, Past::Declined);
        if spare_memory().is_none_or(|spare| spare < facts.bytes) {
            return Err("memory is short".into());
        }
        let no_room = "NVCACHE_KEPT_MEMORY has no room for another process";
        let in_the_way = |shelf: &Shelf| shelf.in_the_way_of(&facts, goal.is_proven, budget);
        in_the_way(&lock(&self.shelf)).ok_or(no_room)?;
        let process = Arc::new(adopt()?);

        // Another run may have taken the room meanwhile.
        let mut shelf = lock(&self.shelf);
        let going = in_the_way(&shelf).ok_or(no_room)?;
        let gone = Vec::from_iter(going.into_iter().map(|name| shelf.remove(name)));
        shelf.add(Shelved {
            process,
            name: goal.stop.name,
            is_proven: goal.is_proven,
            missed_runs: 0,
            facts,
        });
        // Ending a large process takes a while, and no other run should wait for that.
        drop(shelf);
        drop(gone);
        self.remember(&goal.stop, Past::Seen);
        Ok(())
    }

    /// Ends the least recently used processes, until the rest fit in `budget` bytes.
    pub fn shrink_to(&self, budget: u64) {
        while lock(&self.shelf).bytes() > budget {
            let oldest = lock(&self.shelf).remove_oldest();
            drop(oldest);
        }
    }

    /// Takes a process off the shelf. It ends when the last run lets go of it.
    pub fn discard(&self, kept: &Arc<Kept>) {
        let mut shelf = lock(&self.shelf);
        let name = kept.parsed.stop.name;
        if shelf
            .get(name)
            .is_some_and(|shelved| Arc::ptr_eq(shelved, kept))
        {
            shelf.remove(name);
        }
    }

    /// Says that no run may share a process at this stop or after it, and ends the one that is there.
    pub fn refuse_stop(&self, stop: &Border, reason: &str) {
        self.refusals.insert(stop.name, reason.into(), 1);
        let gone = lock(&self.shelf).remove(stop.name);
        drop(gone);
    }
}
