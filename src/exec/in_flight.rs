//! Lets one thread at a time work on a key. The next finds the result stored or, if the first gave up, takes over.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex};

use super::{Cancelled, POLL};
use crate::digest::Digest;
use crate::os::lock;

#[derive(Default)]
pub struct InFlight {
    keys: Mutex<HashSet<Digest>>,
    landed: Condvar,
}

pub struct Turn<'a>(&'a InFlight, Digest);

impl InFlight {
    pub fn try_turn(&self, key: Digest) -> Option<Turn<'_>> {
        lock(&self.keys).insert(key).then(|| Turn(self, key))
    }

    pub fn wait_for_turn(&self, key: Digest, cancelled: Cancelled) -> Option<Turn<'_>> {
        let mut keys = lock(&self.keys);
        while !cancelled() {
            if keys.insert(key) {
                return Some(Turn(self, key));
            }
            keys = self
                .landed
                .wait_timeout(keys, POLL)
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .0;
        }
        None
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.keys).remove(&self.1);
        self.0.landed.notify_all();
    }
}
