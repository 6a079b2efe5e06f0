//! What the runners of all calls share: the slots, the actions in flight, and the remote services.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::cache::Cache;
use crate::config::Config;
use crate::exec::in_flight::InFlight;
use crate::exec::remote::Executors;
use crate::exec::slots::Slots;
use crate::os::{Env, lock};
use crate::report::stats;
use crate::store::Store;
use crate::store::remote::Remotes;
use crate::wire::Running;

pub struct Resources {
    pub(super) slots: Slots,
    pub(super) in_flight: InFlight,
    pub(super) running: Mutex<Vec<Running>>,
    pub(super) executors: Executors,
    remotes: Remotes,
}

impl Resources {
    pub fn new(cache_dir: &Path) -> Self {
        let cache_dir = cache_dir.to_owned();
        let count_upload = move |result| stats::count_upload(&cache_dir, result);
        Self {
            slots: Slots::default(),
            in_flight: InFlight::default(),
            running: Mutex::default(),
            executors: Executors::default(),
            remotes: Remotes::new(Arc::new(count_upload)),
        }
    }

    /// The store as one call's settings and credentials describe it.
    pub fn open_cache(&self, config: &Config, env: &Env) -> Cache {
        Cache(Store::new(config, self.remotes.get(config, env)))
    }

    pub fn running(&self) -> Vec<Running> {
        lock(&self.running).clone()
    }

    pub fn waiting_uploads(&self) -> usize {
        self.remotes.waiting_uploads()
    }

    pub fn drain_uploads(&self) {
        self.remotes.drain();
    }
}
