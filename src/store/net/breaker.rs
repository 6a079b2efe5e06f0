//! A circuit breaker leaves a failing service alone for a minute, so that a build waits for its
//! timeout once and not in every call.
//!
//! A marker file in the cache directory tells other processes to do the same.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::base::{codec, files};
use crate::config::Service;
use crate::config::settings::without_credentials;
use crate::store::notes::{Notes, Topic};

/// How long a service rests after a failure.
const REST: Duration = Duration::from_secs(60);

pub struct Breaker {
    notes: Notes,
    /// The name of the note whose modification time is that of the last failure in any process.
    marker: String,
    /// The last failure in this process. It also works when the marker cannot be written.
    last_failure: Mutex<Option<Instant>>,
}

/// Whether a failure is worth telling the user about.
#[derive(Clone, Copy, PartialEq)]
pub enum Trip {
    /// This process has seen no other failure in the last minute.
    First,
    Repeated,
}

impl Breaker {
    /// Makes the breaker for one use of a service, such as reading from it, which `role` names.
    /// `credentials` are the secrets that the service's URL and headers do not hold already.
    pub fn new(cache_dir: &Path, role: &str, service: &Service, credentials: &[&[u8]]) -> Self {
        let public_url = without_credentials(&service.url);
        let fingerprint = [secrets_fingerprint(service, credentials)];
        let mut parts = vec![role.as_bytes(), public_url.as_bytes(), &fingerprint];
        // A changed certificate gives another marker, so a user who corrects one need not wait.
        let tls_version = service.tls_changed.map(|time| codec::encode(&time));
        parts.extend(tls_version.as_deref());
        let name = Digest::of_parts(parts);
        Self {
            notes: Notes::new(cache_dir, Topic::Resting),
            marker: name.short(),
            last_failure: Mutex::default(),
        }
    }

    /// Gives a client whose set-up failed a marker of its own. The user is then told once a minute,
    /// and the first client whose set-up succeeds does not find the service resting.
    pub fn after<T, E>(mut self, set_up: &Result<T, E>) -> Self {
        if set_up.is_err() {
            self.marker += ".set-up";
        }
        self
    }

    pub fn is_resting(&self) -> bool {
        let failed_here = lock(&self.last_failure).is_some_and(|time| time.elapsed() < REST);
        let marker_age = || files::age(&self.notes.path(&self.marker));
        failed_here || marker_age().is_some_and(|age| age < REST)
    }

    /// Whether this process has seen a failure, and the rest after that is over.
    pub fn has_rested(&self) -> bool {
        lock(&self.last_failure).is_some_and(|time| time.elapsed() >= REST)
    }

    /// Starts the rest after a failure, or extends it.
    pub fn trip(&self) -> Trip {
        let mut last_failure = lock(&self.last_failure);
        let trip = match *last_failure {
            Some(time) if time.elapsed() < REST => Trip::Repeated,
            _ => Trip::First,
        };
        *last_failure = Some(Instant::now());
        self.notes.write(&self.marker, b"\n");
        trip
    }
}

/// Returns one byte that depends on all the secrets.
///
/// With this byte in the marker's name, a user who corrects a password need not wait for the rest
/// to end. A whole digest would let anyone who can list the cache test guesses of the password.
fn secrets_fingerprint(service: &Service, credentials: &[&[u8]]) -> u8 {
    let mut secrets = vec![service.url.as_bytes()];
    for (_name, value) in &service.headers {
        secrets.push(value.as_bytes());
    }
    secrets.extend(credentials);
    Digest::of_parts(secrets).0[0]
}
