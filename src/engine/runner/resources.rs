//! What the runners of all calls share: the slots, the actions in flight, and the remote services.

use std::path::Path;
use std::sync::Mutex;

use nix::unistd::Pid;

use super::cache::Cache;
use crate::base::in_flight::InFlight;
use crate::base::os::{Env, lock};
use crate::config::Config;
use crate::report::{Running, stats};
use crate::run::executor::Executors;
use crate::run::process::slots::Slots;
use crate::store::remote::{self, Remotes, Sender};
use crate::store::{Store, Upkeep};

pub struct Resources {
    pub(super) slots: Slots,
    pub(super) in_flight: InFlight,
    pub(super) running: Mutex<Vec<Running>>,
    pub(super) executors: Executors,
    remotes: Remotes,
    upkeep: Upkeep,
}

impl Resources {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            slots: Slots::default(),
            in_flight: InFlight::default(),
            running: Mutex::default(),
            executors: Executors::default(),
            remotes: Remotes::new(stats::upload_counter(cache_dir)),
            upkeep: Upkeep::default(),
        }
    }

    /// The store as one call's settings and credentials describe it.
    pub fn open_cache(&self, config: &Config, env: &Env, caller: Pid) -> Cache {
        Cache(Store::new(
            config,
            self.remotes.get(config, env, sender_for(caller)),
        ))
    }

    /// Has the uploads of a call sent, if the call's own process would not live to do so.
    pub fn hand_over_uploads(&self, cache: &Cache, config: &Config, env: &Env, caller: Pid) {
        if sender_for(caller) == Sender::AnotherProcess
            && cache.usage().queued_uploads > 0
            && let Err(error) = remote::start_sender(config, env)
        {
            tracing::warn!("cannot start a process to upload: {error}");
        }
    }

    /// Starts the eviction that a call has made necessary, without waiting for it.
    pub fn start_upkeep(&self, cache: &Cache, caller: Pid) {
        if !cache.0.needs_upkeep() {
            return;
        }
        // The caller's own process ends with the call, and a thread would end with it.
        if caller != Pid::this() {
            self.upkeep.start(cache.disk());
        } else if let Err(error) = cache.disk().start_upkeep_process() {
            tracing::warn!("cannot start a process to evict: {error}");
        }
    }

    pub fn running(&self) -> Vec<Running> {
        lock(&self.running).clone()
    }

    pub fn waiting_uploads(&self) -> usize {
        self.remotes.waiting_uploads()
    }

    pub fn wait_for_upkeep(&self) {
        self.upkeep.wait();
    }
}

fn sender_for(caller: Pid) -> Sender {
    if caller == Pid::this() {
        Sender::AnotherProcess
    } else {
        Sender::ThisProcess
    }
}
