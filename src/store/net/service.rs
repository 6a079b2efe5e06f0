//! This file turns a service's settings into the values that network libraries take, and names a
//! service in messages.

use std::fmt::Display;
use std::path::Path;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::failure::NetFailure;
use crate::config::Service;
use crate::config::settings::{self, without_credentials};

/// Returns a message for the user about a problem with a service. `role` says what the service is
/// used as, such as "remote cache".
pub fn describe(role: &str, service: &Service, problem: impl Display) -> String {
    format!("{role} {}: {problem}", without_credentials(&service.url))
}

pub fn parse_url(service: &Service) -> Result<Url, NetFailure> {
    let hint = if service.url.contains('@') {
        "; a password must be percent-encoded"
    } else {
        ""
    };
    Url::parse(&service.url)
        .map_err(|error| NetFailure::other(format!("the URL is not valid: {error}{hint}")))
}

/// Returns the value of an option in the URL's query. It is empty for one such as `?anonymous`.
pub fn option(url: &Url, wanted: &str) -> Option<String> {
    let (_name, value) = url.query_pairs().find(|(name, _value)| name == wanted)?;
    Some(value.into_owned())
}

/// Whether the URL has a switch such as `?cluster` or `?cluster=true`.
pub fn is_on(url: &Url, switch: &str) -> bool {
    option(url, switch).is_some_and(|value| settings::switch(&value) != Some(false))
}

pub fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Reads the certificates that the user trusts for this service, if the settings name a file.
pub fn read_ca(service: &Service) -> Result<Option<Vec<u8>>, NetFailure> {
    service.tls_ca.as_deref().map(read).transpose()
}

/// Reads the client's certificate and its key as one PEM text, if the settings name a certificate.
pub fn read_identity(service: &Service) -> Result<Option<Vec<u8>>, NetFailure> {
    let Some(certificate) = &service.tls_cert else {
        return Ok(None);
    };
    let key = service.tls_key.as_deref().map(read).transpose()?;
    Ok(Some(
        [read(certificate)?, key.unwrap_or_default()].join(&b'\n'),
    ))
}

fn read(path: &Path) -> Result<Vec<u8>, NetFailure> {
    std::fs::read(path)
        .map_err(|error| NetFailure::other(format!("cannot read {}: {error}", path.display())))
}

/// Returns the headers to send with every request.
pub fn headers(service: &Service) -> Result<HeaderMap, NetFailure> {
    let invalid = || NetFailure::other("a header is not valid");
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
