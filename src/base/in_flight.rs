//! This file lets one thread at a time work on a key, so that equal stages of concurrent calls run
//! once. The next thread finds the result in the store. If the first gave up, the next takes over.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};

use super::cancel::{Cancelled, POLL};
use super::digest::Digest;
use super::os::lock;
use super::watchdog::{self, Progress};

/// The keys that some thread is working on, each with the progress of that thread's call.
#[derive(Default)]
pub struct InFlight {
    keys: Mutex<HashMap<Digest, Progress>>,
    turn_ended: Condvar,
}

/// The right to work on a key. Dropping it lets the next thread in.
pub struct KeyTurn<'a> {
    in_flight: &'a InFlight,
    key: Digest,
}

impl InFlight {
    /// Returns `None` if another thread is working on the key.
    pub fn try_turn(&self, key: Digest) -> Option<KeyTurn<'_>> {
        self.claim(&mut lock(&self.keys), key)
    }

    pub fn is_taken(&self, key: Digest) -> bool {
        lock(&self.keys).contains_key(&key)
    }

    /// Waits until no other thread is working on the key. Returns `None` if it is cancelled.
    pub fn wait_for_turn(&self, key: Digest, cancelled: Cancelled) -> Option<KeyTurn<'_>> {
        let mut keys = lock(&self.keys);
        while !cancelled() {
            if let Some(turn) = self.claim(&mut keys, key) {
                return Some(turn);
            }
            watchdog::follow(&keys[&key]);
            keys = watchdog::wait_for_thread(&self.turn_ended, keys, POLL);
        }
        None
    }

    fn claim(&self, keys: &mut HashMap<Digest, Progress>, key: Digest) -> Option<KeyTurn<'_>> {
        if keys.contains_key(&key) {
            return None;
        }
        keys.insert(key, Progress::current());
        Some(KeyTurn {
            in_flight: self,
            key,
        })
    }
}

impl Drop for KeyTurn<'_> {
    fn drop(&mut self) {
        lock(&self.in_flight.keys).remove(&self.key);
        self.in_flight.turn_ended.notify_all();
    }
}
