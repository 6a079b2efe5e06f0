//! This file runs the requests to a service, and gives each a time limit, retries, and a line in
//! the log.
//!
//! The line is made only from the request's kind, a digest, a size and a [`NetFailure`]. It never
//! quotes a URL, a header or a response, so it cannot hold a credential.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use tokio::runtime::{Builder, Runtime};

use super::failure::NetFailure;
use crate::base::digest::Digest;
use crate::base::watchdog;

/// A service under load gets this many more tries, if the time limit allows. The pause before each
/// is twice the last, within these bounds, plus up to as much again at random.
const MAX_RETRIES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const SLOWEST_BYTES_PER_SECOND: f64 = 2e6;
const LONGEST_TRANSFER: Duration = Duration::from_secs(600);
/// Uploads run side by side, on a line that is often much slower in their direction.
const BACKGROUND_SLOWDOWN: u32 = 32;

/// The engine's threads block, so network work has a runtime of its own. It is made on first use,
/// and costs nothing in a build that has no network service.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    // The HTTP client needs a default provider of cryptography, and is made inside the runtime.
    #[allow(
        deprecated,
        reason = "the other provider needs CMake, and `cargo install` must work without it"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("network")
        .enable_all()
        .build()
        .expect("threads can be started")
});

/// The time that a transfer gets on top of the service's timeout.
pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND).min(LONGEST_TRANSFER)
}

/// One request and its answer. The caller supplies the function that makes one attempt.
pub struct Exchange {
    kind: &'static str,
    subject: Option<Digest>,
    bytes: Option<u64>,
    slowdown: u32,
    started: Instant,
}

impl Exchange {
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

    /// Runs `attempt` within the time limit, and logs whether it succeeded.
    pub async fn send<T, F: Future<Output = Result<T, NetFailure>>>(
        self,
        timeout: Duration,
        attempt: impl FnMut() -> F,
    ) -> Result<T, NetFailure> {
        let result = self.within_limit(timeout, attempt).await;
        match &result {
            Ok(_) => self.log("ok"),
            Err(failure) => self.log(failure),
        }
        result
    }

    /// Like [`Self::send`], for something that the service may not have. `size_of` measures what
    /// was found, for the log.
    pub async fn fetch<T, F: Future<Output = Result<Option<T>, NetFailure>>>(
        mut self,
        timeout: Duration,
        attempt: impl FnMut() -> F,
        size_of: impl Fn(&T) -> u64,
    ) -> Result<Option<T>, NetFailure> {
        let result = self.within_limit(timeout, attempt).await;
        match &result {
            Ok(Some(found)) => {
                self.bytes = Some(size_of(found));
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

    async fn within_limit<T, F: Future<Output = Result<T, NetFailure>>>(
        &self,
        timeout: Duration,
        attempt: impl FnMut() -> F,
    ) -> Result<T, NetFailure> {
        let limit = timeout.saturating_add(transfer_time(self.bytes.unwrap_or(0)) * self.slowdown);
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(MAX_RETRIES)
            .with_jitter();
        let attempt = attempt
            .retry(pauses)
            .when(NetFailure::is_passing)
            .notify(|failure, _| tracing::debug!(kind = self.kind, "trying again: {failure}"));
        let _waiting = watchdog::excuse(limit);
        let answer = tokio::time::timeout(limit, attempt).await;
        answer.unwrap_or(Err(NetFailure::NoAnswer(limit)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_service_is_told_apart_from_other_failures() {
        let silence = std::future::pending::<Result<(), NetFailure>>;
        let request = Exchange::new("test").send(Duration::from_millis(1), silence);
        let failure = RUNTIME.block_on(request).unwrap_err();
        assert!(matches!(failure, NetFailure::NoAnswer(_)));
        assert_eq!(failure.to_string(), "no answer in 1ms");
    }
}
