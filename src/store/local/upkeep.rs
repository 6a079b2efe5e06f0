//! This file runs a store's upkeep, which is eviction and the trimming of notes, where no call
//! waits for it: on a thread, or in a process of its own if this one is about to end.

use std::sync::{Arc, Condvar, Mutex};
use std::{io, thread};

use super::disk::Disk;
use crate::base::background;
use crate::base::os::lock;
use crate::store::notes;

/// The first argument of the process that does the upkeep. The cache directory and the limit, as
/// JSON, follow it.
pub const UPKEEP_FLAG: &str = "--internal-upkeep";

/// The thread that does the upkeep. It exists only while there is work.
#[derive(Default)]
pub struct Upkeep(Arc<Worker>);

#[derive(Default)]
struct Worker {
    state: Mutex<WorkerState>,
    became_idle: Condvar,
}

#[derive(Default)]
enum WorkerState {
    #[default]
    Idle,
    /// The thread is at work. The value is the store that it has been asked to do next.
    Working(Option<Disk>),
}

impl Upkeep {
    /// If no thread can be started, nothing happens, and a later call asks again.
    pub fn start(&self, disk: &Disk) {
        let mut state = lock(&self.0.state);
        if let WorkerState::Idle = *state {
            let worker = Arc::clone(&self.0);
            let builder = thread::Builder::new().name("nvcache upkeep".into());
            if builder.spawn(move || worker.work()).is_err() {
                return;
            }
        }
        *state = WorkerState::Working(Some(disk.clone()));
    }

    pub fn wait(&self) {
        let state = lock(&self.0.state);
        let is_working = |state: &mut WorkerState| matches!(state, WorkerState::Working(_));
        drop(self.0.became_idle.wait_while(state, is_working));
    }
}

impl Worker {
    fn work(&self) {
        while let Some(disk) = self.next() {
            // A panic must not leave the state at `Working` for good.
            let _ = std::panic::catch_unwind(|| disk.do_upkeep());
        }
    }

    fn next(&self) -> Option<Disk> {
        let mut state = lock(&self.state);
        if let WorkerState::Working(next @ Some(_)) = &mut *state {
            return next.take();
        }
        *state = WorkerState::Idle;
        self.became_idle.notify_all();
        None
    }
}

impl Disk {
    /// `has_grown` says whether the caller has written to the store.
    pub fn needs_upkeep(&self, has_grown: bool) -> bool {
        let is_too_large = has_grown && self.exceeded_limit().is_some();
        is_too_large || notes::need_trimming(self.cache_dir(), self.limit)
    }

    pub fn do_upkeep(&self) {
        if let Err(error) = self.keep_within_limit() {
            tracing::warn!("cannot evict from {}: {error}", self.root.display());
        }
        if notes::need_trimming(self.cache_dir(), self.limit) {
            notes::trim_all(self.cache_dir(), self.limit);
        }
        self.remove_abandoned_files();
    }

    /// Starts this program again to do the upkeep, and does not wait for it.
    pub fn start_upkeep_process(&self) -> io::Result<()> {
        let mut command = background::command(UPKEEP_FLAG)?;
        command.arg(std::path::absolute(self.cache_dir())?);
        command.arg(serde_json::to_string(&self.limit)?);
        command.env_clear().spawn()?;
        Ok(())
    }
}
