//! What the remote cache and the remote executor share.

pub mod breaker;
pub mod reapi;

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::config::Service;
use crate::config::settings::without_credentials;

/// The engine blocks, so network work has a runtime of its own, made on first use.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    #[allow(
        deprecated,
        reason = "the other provider needs CMake, which `cargo install` must not"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("remote")
        .enable_all()
        .build()
        .expect("threads can be started")
});

/// Why a request failed, in words that hold no credentials.
pub type Failure = String;

/// A transfer gets this long on top of the timeout.
const SLOWEST_BYTES_PER_SECOND: u64 = 2 << 20;

pub async fn within<T>(
    timeout: Duration,
    bytes: u64,
    request: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let limit = timeout.saturating_add(Duration::from_secs(
        (bytes / SLOWEST_BYTES_PER_SECOND).min(600),
    ));
    tokio::time::timeout(limit, request)
        .await
        .unwrap_or_else(|_| {
            Err(format!(
                "no answer in {}",
                humantime::format_duration(limit)
            ))
        })
}

/// Libraries quote URLs, headers and responses in their errors. What the operating system says is safe.
pub fn system_cause(error: &(dyn Error + 'static)) -> Option<String> {
    std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|error| error.downcast_ref::<std::io::Error>())
        .map(ToString::to_string)
}

pub fn parse_url(service: &Service) -> Result<url::Url, Failure> {
    url::Url::parse(&service.url).map_err(|error| format!("the URL is not valid: {error}"))
}

pub fn describe(role: &str, service: &Service, failure: &str) -> String {
    format!("{role} {}: {failure}", without_credentials(&service.url))
}

pub fn read_ca(service: &Service) -> Result<Option<Vec<u8>>, Failure> {
    let read = |path: &std::path::PathBuf| {
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    service.tls_ca.as_ref().map(read).transpose()
}

pub fn headers(service: &Service) -> Result<reqwest::header::HeaderMap, Failure> {
    let header = |(name, value): &(String, String)| {
        let mut value = reqwest::header::HeaderValue::from_str(value).ok()?;
        value.set_sensitive(true);
        Some((name.parse().ok()?, value))
    };
    service
        .headers
        .iter()
        .map(header)
        .collect::<Option<_>>()
        .ok_or_else(|| "a header is not valid".into())
}
