//! This file limits the time that one call waits for a remote cache, over all of its requests.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::transfer::transfer_time;
use crate::base::os::lock;

/// The clock runs while any of the call's stages waits. Stages that wait side by side count once.
pub struct Patience(Mutex<Clock>);

struct Clock {
    left: Duration,
    last_reading: Instant,
    waiting_stages: usize,
}

impl Clock {
    fn advance(&mut self) {
        if self.waiting_stages > 0 {
            self.left = self.left.saturating_sub(self.last_reading.elapsed());
        }
        self.last_reading = Instant::now();
    }
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self(Mutex::new(Clock {
            left: limit,
            last_reading: Instant::now(),
            waiting_stages: 0,
        }))
    }

    /// Runs a request that downloads `bytes`, and tells it how long it may take.
    pub fn wait<T>(&self, bytes: u64, request: impl FnOnce(Duration) -> T) -> T {
        let mut clock = lock(&self.0);
        clock.advance();
        clock.waiting_stages += 1;
        clock.left = clock.left.saturating_add(transfer_time(bytes));
        let limit = clock.left;
        drop(clock);

        let result = request(limit);
        let mut clock = lock(&self.0);
        clock.advance();
        clock.waiting_stages -= 1;
        result
    }
}
