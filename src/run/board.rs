//! This file defines the *board*, which the threads of one call's stages share. It holds the files
//! made so far, and says which stages are ready to run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use crate::base::cancel::{Cancelled, POLL};
use crate::base::os::lock;
use crate::base::watchdog;
use crate::plan::{Artifact, FileId, Plan};

#[derive(Clone, PartialEq, Debug)]
pub enum State {
    /// The stage will ask for a slot as soon as these files exist.
    Needs(Vec<FileId>),
    Running,
    /// The stage is done, or waits for another call that runs the same action.
    Idle,
}

impl State {
    /// The stage has its inputs, and is about to ask for a slot.
    pub const READY: Self = Self::Needs(Vec::new());
}

pub struct Board {
    files: Vec<OnceLock<Arc<Artifact>>>,
    states: Mutex<Vec<State>>,
    changed: Condvar,
    /// For each stage, the time from its start to the end of the call. The longest goes first.
    ranks: Vec<AtomicU64>,
    /// For each stage, the round in which the compiler would run it.
    rounds: Vec<usize>,
    /// The stages from this round on are no longer wanted.
    cutoff: AtomicUsize,
    /// The kernel killed a stage, which now waits until it can run alone.
    has_lone_rerun: AtomicBool,
}

impl Board {
    pub fn new(plan: &Plan, ranks: Vec<u64>, rounds: Vec<usize>) -> Self {
        let stages = plan.stages.iter();
        let states = stages.map(|stage| State::Needs(stage.reads.clone()));
        Self {
            files: plan.files.iter().map(|_| OnceLock::new()).collect(),
            states: Mutex::new(states.collect()),
            changed: Condvar::new(),
            ranks: ranks.into_iter().map(AtomicU64::new).collect(),
            rounds,
            cutoff: AtomicUsize::new(usize::MAX),
            has_lone_rerun: AtomicBool::new(false),
        }
    }

    pub fn file(&self, file: FileId) -> Option<&Arc<Artifact>> {
        self.files[file].get()
    }

    pub fn has_all(&self, files: &[FileId]) -> bool {
        files.iter().all(|&file| self.file(file).is_some())
    }

    /// Hands a file to the stages that read it. The first content given for a file stays.
    pub fn publish(&self, file: FileId, artifact: &Arc<Artifact>) {
        // Without the lock, a waiter that has just checked would miss the notification.
        let _states = lock(&self.states);
        self.files[file].get_or_init(|| artifact.clone());
        self.changed.notify_all();
    }

    pub fn set_state(&self, stage: usize, state: State) {
        lock(&self.states)[stage] = state;
        self.changed.notify_all();
    }

    /// Waits until `is_ready` holds for the stages' states, or until the wait is cancelled.
    pub fn wait_until(&self, is_ready: impl Fn(&[State]) -> bool, cancelled: Cancelled) {
        let mut states = lock(&self.states);
        while !cancelled() && !is_ready(&states) {
            states = watchdog::wait_for_thread(&self.changed, states, POLL * 4);
        }
    }

    /// Whether a stage on a longer path is ready, even if its thread has not yet asked for a slot.
    pub fn is_outranked(&self, stage: usize) -> bool {
        let is_ready = |state: &State| matches!(state, State::Needs(files) if self.has_all(files));
        let states = lock(&self.states);
        let mut others = states.iter().zip(&self.ranks);
        let own_rank = self.ranks[stage].load(Relaxed);
        others.any(|(state, rank)| rank.load(Relaxed) > own_rank && is_ready(state))
    }

    /// Says that no other stage waits for the rest of this one's work. It then goes last, and takes no
    /// extra slot, which a stage that is about to be ready may need.
    pub fn demote(&self, stage: usize) {
        self.ranks[stage].store(0, Relaxed);
    }

    pub fn is_demoted(&self, stage: usize) -> bool {
        self.ranks[stage].load(Relaxed) == 0
    }

    pub fn is_running(&self, stage: usize) -> bool {
        lock(&self.states)[stage] == State::Running
    }

    pub fn set_lone_rerun(&self) {
        self.has_lone_rerun.store(true, Relaxed);
    }

    pub fn has_lone_rerun(&self) -> bool {
        self.has_lone_rerun.load(Relaxed)
    }

    /// Cancels all that the compiler would have started after this stage. The other stages go on,
    /// because the compiler would have printed their messages.
    pub fn cut_off_after(&self, stage: usize) {
        self.cut_off_from_round(self.rounds[stage] + 1);
    }

    pub fn cut_off_all(&self) {
        self.cut_off_from_round(0);
    }

    fn cut_off_from_round(&self, round: usize) {
        self.cutoff.fetch_min(round, Relaxed);
        self.changed.notify_all();
    }

    pub fn is_cut_off(&self, stage: usize) -> bool {
        self.rounds[stage] >= self.cutoff.load(Relaxed)
    }
}
