//! What the threads of one call's stages share: the files made so far, and who is ready to run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use crate::digest::Digest;
use crate::exec::{Cancelled, POLL};
use crate::nvcc::plan::{FileId, Plan};
use crate::os::lock;
use crate::store::Blob;

/// A file's content, in its portable form.
pub struct Artifact {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    /// It was made from the same code on other lines, so its line markers are wrong.
    pub is_displaced: bool,
}

impl Artifact {
    pub fn new(bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self {
            digest: Digest::of(&bytes),
            bytes,
            is_displaced: false,
        })
    }

    pub fn blob(&self) -> Blob {
        Blob {
            digest: self.digest,
            size: self.bytes.len() as u64,
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum State {
    /// Will ask for a slot as soon as these files exist.
    Needs(Vec<FileId>),
    Running,
    /// Waits for something else, or is done.
    Away,
}

pub struct Board {
    files: Vec<OnceLock<Arc<Artifact>>>,
    states: Mutex<Vec<State>>,
    changed: Condvar,
    /// The length of the longest path from each stage.
    ranks: Vec<u64>,
    /// Stages from this one on are no longer wanted.
    cutoff: AtomicUsize,
    /// The kernel killed a stage, which is to run again alone.
    has_rerun: AtomicBool,
}

impl Board {
    pub fn new(plan: &Plan, ranks: Vec<u64>) -> Self {
        Self {
            files: plan.files.iter().map(|_| OnceLock::new()).collect(),
            states: Mutex::new(
                plan.stages
                    .iter()
                    .map(|stage| State::Needs(stage.reads.clone()))
                    .collect(),
            ),
            changed: Condvar::new(),
            ranks,
            cutoff: AtomicUsize::new(usize::MAX),
            has_rerun: AtomicBool::new(false),
        }
    }

    pub fn file(&self, file: FileId) -> Option<&Arc<Artifact>> {
        self.files[file].get()
    }

    /// The first content given for a file stays.
    pub fn publish(&self, file: FileId, artifact: &Arc<Artifact>) {
        let _states = lock(&self.states);
        self.files[file].get_or_init(|| artifact.clone());
        self.changed.notify_all();
    }

    pub fn set_state(&self, stage: usize, state: State) {
        lock(&self.states)[stage] = state;
        self.changed.notify_all();
    }

    /// Returns whether `is_ready` came true before the wait was cancelled.
    pub fn wait_until(&self, is_ready: impl Fn(&[State]) -> bool, cancelled: Cancelled) -> bool {
        let mut states = lock(&self.states);
        while !cancelled() {
            if is_ready(&states) {
                return true;
            }
            states = self
                .changed
                .wait_timeout(states, POLL * 4)
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .0;
        }
        false
    }

    /// Whether a stage on a longer path is ready, even if its thread has not yet asked for a slot.
    pub fn is_outranked(&self, stage: usize) -> bool {
        let is_ready = |state: &State| matches!(state, State::Needs(files) if files.iter().all(|&file| self.file(file).is_some()));
        lock(&self.states)
            .iter()
            .zip(&self.ranks)
            .any(|(state, &rank)| rank > self.ranks[stage] && is_ready(state))
    }

    pub fn is_running(&self, stage: usize) -> bool {
        lock(&self.states)[stage] == State::Running
    }

    pub fn note_rerun(&self) {
        self.has_rerun.store(true, Relaxed);
    }

    pub fn has_rerun(&self) -> bool {
        self.has_rerun.load(Relaxed)
    }

    pub fn cut_off_from(&self, stage: usize) {
        self.cutoff.fetch_min(stage, Relaxed);
        self.changed.notify_all();
    }

    pub fn is_cut_off(&self, stage: usize) -> bool {
        stage >= self.cutoff.load(Relaxed)
    }
}
