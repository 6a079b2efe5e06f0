//! This file notices a service that is slow. Such a service never times out, but delays every call.

use std::sync::Mutex;
use std::time::Duration;

use crate::base::os::lock;
use crate::store::transfer::transfer_time;

/// A request that takes longer than this, beside the time for its bytes, counts as slow.
const SLOW: Duration = Duration::from_millis(500);

/// For one kind of request: the time that the latest unbroken series of slow ones has wasted.
#[derive(Default)]
pub struct Speed(Mutex<Duration>);

impl Speed {
    /// Notes a request, and returns whether the series has now wasted more than `limit`.
    pub fn is_too_slow_after(&self, took: Duration, bytes: u64, limit: Duration) -> bool {
        let excess = took.saturating_sub(SLOW + transfer_time(bytes));
        let mut wasted = lock(&self.0);
        let is_too_slow = !excess.is_zero() && *wasted + excess > limit;
        if excess.is_zero() || is_too_slow {
            *wasted = Duration::ZERO;
        } else {
            *wasted += excess;
        }
        is_too_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_series_of_slow_requests_is_too_slow() {
        let speed = Speed::default();
        let requests = [
            (3, 0),
            (0, 0),
            (3, 0),
            (9, 20_000_000),
            (3, 0),
            (3, 0),
            (3, 0),
        ];
        let verdicts = requests.map(|(seconds, bytes)| {
            speed.is_too_slow_after(Duration::from_secs(seconds), bytes, Duration::from_secs(5))
        });
        assert_eq!(verdicts, [false, false, false, false, false, false, true]);
    }
}
