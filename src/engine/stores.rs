//! This file opens the store for each call, and starts the work that a call leaves behind: eviction
//! and uploads.

use std::path::Path;

use nix::unistd::Pid;

use crate::base::os::Env;
use crate::config::Config;
use crate::report;
use crate::store::remote::{self, Remotes, Sender};
use crate::store::{Store, Upkeep};

pub struct Stores {
    pub remotes: Remotes,
    pub upkeep: Upkeep,
}

impl Stores {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            remotes: Remotes::new(report::upload_counter(cache_dir)),
            upkeep: Upkeep::default(),
        }
    }

    /// The store as one call's settings and credentials describe it.
    pub fn open(&self, config: &Config, env: &Env, caller: Pid) -> Store {
        Store::new(config, self.remotes.get(config, env, sender_for(caller)))
    }

    /// Has the uploads of a call sent, if the call's own process would not live to do so.
    pub fn hand_over_uploads(&self, store: &Store, config: &Config, env: &Env, caller: Pid) {
        if sender_for(caller) == Sender::AnotherProcess
            && store.usage().queued_uploads > 0
            && let Err(error) = remote::start_sender(config, env)
        {
            tracing::warn!("cannot start a process to upload: {error}");
        }
    }

    /// Starts the eviction that a call has made necessary, without waiting for it.
    pub fn start_upkeep(&self, store: &Store, caller: Pid) {
        if !store.needs_upkeep() {
            return;
        }
        // The caller's own process ends with the call, and a thread would end with it.
        if caller != Pid::this() {
            self.upkeep.start(&store.disk);
        } else if let Err(error) = store.disk.start_upkeep_process() {
            tracing::warn!("cannot start a process to evict: {error}");
        }
    }
}

fn sender_for(caller: Pid) -> Sender {
    if caller == Pid::this() {
        Sender::AnotherProcess
    } else {
        Sender::ThisProcess
    }
}
