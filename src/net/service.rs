//! This file turns a service's settings into the values that network libraries take, and names a
//! service in messages.

use std::fmt::Display;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::failure::Failure;
use crate::config::Service;
use crate::config::settings::without_credentials;

/// Returns a message for the user about a problem with a service. `role` says what the service is
/// used as, such as "remote cache".
pub fn describe(role: &str, service: &Service, problem: impl Display) -> String {
    format!("{role} {}: {problem}", without_credentials(&service.url))
}

pub fn parse_url(service: &Service) -> Result<Url, Failure> {
    Url::parse(&service.url)
        .map_err(|error| Failure::other(format!("the URL is not valid: {error}")))
}

/// Reads the certificates that the user trusts for this service, if the settings name a file.
pub fn read_ca(service: &Service) -> Result<Option<Vec<u8>>, Failure> {
    let Some(path) = &service.tls_ca else {
        return Ok(None);
    };
    let pem = std::fs::read(path)
        .map_err(|error| Failure::other(format!("cannot read {}: {error}", path.display())))?;
    Ok(Some(pem))
}

/// Returns the headers to send with every request.
pub fn headers(service: &Service) -> Result<HeaderMap, Failure> {
    let invalid = || Failure::other("a header is not valid");
    let mut headers = HeaderMap::new();
    for (name, value) in &service.headers {
        let name: HeaderName = name.parse().map_err(|_| invalid())?;
        let mut value = HeaderValue::from_str(value).map_err(|_| invalid())?;
        // A header usually holds a token, which libraries must not print.
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
