//! This file gives each request to a remote service a time limit and a line in the log.
//!
//! The line is made only from the request's kind, a digest, a size and a [`Failure`]. It never
//! quotes a URL, a header or a response, so it cannot hold a credential.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::failure::Failure;
use crate::digest::Digest;
use crate::progress;

/// A transfer gets extra time on top of the service's timeout, as if it ran at this speed.
const SLOWEST_BYTES_PER_SECOND: u64 = 2 << 20;
const MAX_TRANSFER_SECONDS: u64 = 600;

/// The description of one request. The caller supplies the future that does the work.
pub struct Request {
    kind: &'static str,
    subject: Option<Digest>,
    bytes: Option<u64>,
    started: Instant,
}

impl Request {
    /// Starts the clock. `kind` says in a few words what is asked for.
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            subject: None,
            bytes: None,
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

    /// Runs `exchange` within the time limit, and logs whether it succeeded.
    pub async fn send<T>(
        self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, Failure>>,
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
    pub async fn fetch<T>(
        mut self,
        timeout: Duration,
        exchange: impl Future<Output = Result<Option<T>, Failure>>,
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

    async fn within_limit<T>(
        &self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let transfer_seconds = self.bytes.unwrap_or(0) / SLOWEST_BYTES_PER_SECOND;
        let transfer_time = Duration::from_secs(transfer_seconds.min(MAX_TRANSFER_SECONDS));
        let limit = timeout.saturating_add(transfer_time);
        let _waiting = progress::excuse(limit);
        match tokio::time::timeout(limit, exchange).await {
            Ok(result) => result,
            Err(_elapsed) => Err(Failure::NoAnswer(limit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::runtime::RUNTIME;

    #[test]
    fn a_silent_service_is_told_apart_from_other_failures() {
        let silence = std::future::pending::<Result<(), Failure>>();
        let request = Request::new("test").send(Duration::from_millis(1), silence);
        let failure = RUNTIME.block_on(request).unwrap_err();
        assert!(matches!(failure, Failure::NoAnswer(_)));
        assert_eq!(failure.to_string(), "no answer in 1ms");
    }
}
