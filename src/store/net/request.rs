//! This file gives each request to a remote service a time limit, retries, and a line in the log.
//!
//! The line is made only from the request's kind, a digest, a size and a [`Failure`]. It never
//! quotes a URL, a header or a response, so it cannot hold a credential.

use std::fmt::Display;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};

use super::failure::Failure;
use crate::base::digest::Digest;
use crate::base::watchdog;
use crate::store::transfer::{BACKGROUND_SLOWDOWN, transfer_time};

/// A service under load gets this many more tries, if the time limit allows. The pause before each
/// is twice the last, within these bounds, plus up to as much again at random.
const MAX_RETRIES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The description of one request. The caller supplies the function that makes one attempt.
pub struct Request {
    kind: &'static str,
    subject: Option<Digest>,
    bytes: Option<u64>,
    slowdown: u32,
    started: Instant,
}

impl Request {
    /// Starts the clock. `kind` says in a few words what is asked for.
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            subject: None,
            bytes: None,
            slowdown: 1,
            started: Instant::now(),
        }
    }

    /// Names the key or the content that the request is about.
    pub fn about(mut self, subject: Digest) -> Self {
        self.subject = Some(subject);
        self
    }

    /// States how much will be sent or received, which extends the time limit.
    pub fn transferring(mut self, bytes: u64) -> Self {
        self.bytes = Some(bytes);
        self
    }

    /// Allows more time for the bytes, since no call waits for them.
    pub fn in_background(mut self) -> Self {
        self.slowdown = BACKGROUND_SLOWDOWN;
        self
    }

    /// Runs `exchange` within the time limit, and logs whether it succeeded.
    pub async fn send<T, F: Future<Output = Result<T, Failure>>>(
        self,
        timeout: Duration,
        exchange: impl FnMut() -> F,
    ) -> Result<T, Failure> {
        let result = self.within_limit(timeout, exchange).await;
        match &result {
            Ok(_) => self.log("ok"),
            Err(failure) => self.log(failure),
        }
        result
    }

    /// Like [`Self::send`], for something that the service may not have. `size_of` measures what
    /// was found, for the log.
    pub async fn fetch<T, F: Future<Output = Result<Option<T>, Failure>>>(
        mut self,
        timeout: Duration,
        exchange: impl FnMut() -> F,
        size_of: fn(&T) -> usize,
    ) -> Result<Option<T>, Failure> {
        let result = self.within_limit(timeout, exchange).await;
        match &result {
            Ok(Some(found)) => {
                self.bytes = Some(size_of(found) as u64);
                self.log("found");
            }
            Ok(None) => self.log("absent"),
            Err(failure) => self.log(failure),
        }
        result
    }

    /// Logs the end of the request. Call this directly for a request that has no fixed time limit.
    pub fn log(self, outcome: impl Display) {
        tracing::debug!(
            kind = self.kind,
            subject = self.subject.map(|digest| digest.short()),
            bytes = self.bytes,
            outcome = outcome.to_string(),
            elapsed = ?self.started.elapsed(),
            "remote request"
        );
    }

    async fn within_limit<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        timeout: Duration,
        exchange: impl FnMut() -> F,
    ) -> Result<T, Failure> {
        let limit = timeout.saturating_add(transfer_time(self.bytes.unwrap_or(0)) * self.slowdown);
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(MAX_RETRIES)
            .with_jitter();
        let exchange = exchange
            .retry(pauses)
            .when(Failure::is_passing)
            .notify(|failure, _| tracing::debug!(kind = self.kind, "trying again: {failure}"));
        let _waiting = watchdog::excuse(limit);
        match tokio::time::timeout(limit, exchange).await {
            Ok(result) => result,
            Err(_elapsed) => Err(Failure::NoAnswer(limit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::net::runtime::RUNTIME;

    #[test]
    fn a_silent_service_is_told_apart_from_other_failures() {
        let silence = std::future::pending::<Result<(), Failure>>;
        let request = Request::new("test").send(Duration::from_millis(1), silence);
        let failure = RUNTIME.block_on(request).unwrap_err();
        assert!(matches!(failure, Failure::NoAnswer(_)));
        assert_eq!(failure.to_string(), "no answer in 1ms");
    }
}
