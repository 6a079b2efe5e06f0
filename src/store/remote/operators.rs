//! This file reads and writes the objects of a remote cache through opendal: in a cloud's bucket, on
//! an HTTP server, or in a directory. opendal calls its client for one of those an operator.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::TryStreamExt;
use opendal::{Buffer, Builder, ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::{Position, Url};

use super::clouds;
use crate::base::os::Env;
use crate::config::Service;
use crate::store::layout;
use crate::store::net::service::percent_decode;
use crate::store::net::{self, Failure};

/// S3 and Google answer 403 with these words for a missing object, to whoever may not list the
/// bucket. Their refusals of credentials have other words.
const SIGNS_OF_HIDDEN_ABSENCE: &[&str] = &["AccessDenied", "storage.objects.get access"];

/// The operators for one service.
pub struct Operators {
    main: Operator,
    /// For an HTTP server, a second operator that creates directories before it writes. A WebDAV
    /// server needs that. A plain server makes directories by itself, and refuses the request.
    webdav: Option<Operator>,
    /// This is set once a write has shown that the HTTP server is a WebDAV server.
    is_webdav: AtomicBool,
    timeout: Duration,
}

impl Operators {
    pub fn new(service: &Service, url: &Url, env: &Env) -> Result<Self, Failure> {
        let mut webdav = None;
        let main = match url.scheme() {
            "file" => directory(url)?,
            "s3" => over_http(service, url, clouds::s3(url, env)?)?,
            "gs" => over_http(service, url, clouds::google(url, env))?,
            "azblob" => over_http(service, url, clouds::azure(url, env)?)?,
            "http" | "https" => {
                webdav = Some(over_http(service, url, http_server(url))?);
                over_http(service, url, http_server(url).disable_create_dir(true))?
            }
            other => {
                return Err(Failure::other(format!(
                    "the scheme {other} is not one of s3, gs, azblob, redis(s), http(s), grpc(s) and file"
                )));
            }
        };
        Ok(Self {
            main,
            webdav,
            is_webdav: AtomicBool::new(false),
            timeout: service.timeout,
        })
    }

    /// Reads an object, but stops once it is longer than `max_bytes`. Such an object is damaged,
    /// and reading on could take all memory.
    pub async fn get(&self, name: &str, max_bytes: u64) -> Result<Option<Vec<u8>>, Failure> {
        let start = async { self.main.reader(name).await?.into_stream(..).await };
        let Some(mut buffers) = self.step(start).await? else {
            return Ok(None);
        };
        let mut packed = Vec::new();
        while packed.len() as u64 <= max_bytes {
            match self.step(buffers.try_next()).await? {
                None => return Ok(None),
                Some(None) => break,
                Some(Some(buffer)) => buffer.for_each(|chunk| packed.extend_from_slice(&chunk)),
            }
        }
        Ok(Some(packed))
    }

    /// Waits for one step of a download, and returns `None` if the object is absent. The time that a
    /// large object is allowed must not be spent on a service that has gone silent.
    async fn step<T>(
        &self,
        step: impl Future<Output = opendal::Result<T>>,
    ) -> Result<Option<T>, Failure> {
        match tokio::time::timeout(self.timeout, step).await {
            Ok(Ok(value)) => Ok(Some(value)),
            Ok(Err(error)) if means_absent(&error) => Ok(None),
            Ok(Err(error)) => Err(self.failure(error)),
            Err(_) => Err(Failure::NoAnswer(self.timeout)),
        }
    }

    /// Writes an object. An HTTP server that refuses a plain write is tried as a WebDAV server.
    pub async fn put(&self, name: &str, packed: &Buffer) -> Result<(), Failure> {
        let write = async |operator: &Operator| {
            let writing = operator.write_with(name, packed.clone());
            let written = writing.content_type("application/octet-stream").await;
            written.map(drop).map_err(|error| self.failure(error))
        };
        let Some(webdav) = &self.webdav else {
            return write(&self.main).await;
        };
        if self.is_webdav.load(Relaxed) {
            return write(webdav).await;
        }
        let refusal = match write(&self.main).await {
            Err(refusal @ Failure::Other(_)) => refusal,
            result => return result,
        };
        match write(webdav).await {
            Err(Failure::Other(_)) => Err(refusal),
            result => result.inspect(|()| self.is_webdav.store(true, Relaxed)),
        }
    }

    /// The text of an error of opendal may quote credentials, so it is searched but not shown.
    fn failure(&self, error: opendal::Error) -> Failure {
        let text = error.to_string();
        let Some(status) = http_status(&text) else {
            let failed = format!("the request failed ({})", error.kind());
            return match net::system_cause(&error) {
                Some(cause) => cause,
                None if text.contains("credential") => Failure::other("no credentials were found"),
                None if error.is_temporary() => Failure::Passing(failed),
                None => Failure::Other(failed),
            };
        };
        let answered = format!("the server answered HTTP {status}");
        match status {
            401 | 403 => Failure::other(format!("the credentials were refused (HTTP {status})")),
            413 => Failure::TooLarge,
            408 | 423 | 429 | 500 | 502..=504 => Failure::Passing(answered),
            400 if self.webdav.is_some() => Failure::other(format!(
                "{answered}; if it is bazel-remote, use its gRPC port, as grpc://HOST:9092"
            )),
            _ if error.is_temporary() => Failure::Passing(answered),
            _ => Failure::Other(answered),
        }
    }
}

fn means_absent(error: &opendal::Error) -> bool {
    let has_sign = || {
        let text = error.to_string();
        SIGNS_OF_HIDDEN_ABSENCE.iter().any(|it| text.contains(it))
    };
    match error.kind() {
        ErrorKind::NotFound => true,
        ErrorKind::PermissionDenied => has_sign(),
        _ => false,
    }
}

/// opendal gives the status only in the text of its error.
fn http_status(error: &str) -> Option<u16> {
    let (_, after) = error.split_once("Parts { status: ")?;
    after.get(..3)?.parse().ok()
}

fn directory(url: &Url) -> Result<Operator, Failure> {
    let root = percent_decode(url.path());
    let staging = format!("{root}/{}/tmp", layout::ROOT);
    let builder = services::Fs::default()
        .root(&root)
        .atomic_write_dir(&staging);
    Operator::new(builder).map_err(set_up_failure)
}

fn http_server(url: &Url) -> services::Webdav {
    let host_and_port = &url[Position::BeforeHost..Position::AfterPort];
    services::Webdav::default()
        .endpoint(&format!("{}://{host_and_port}", url.scheme()))
        .root(&percent_decode(url.path()))
        .username(&percent_decode(url.username()))
        .password(&percent_decode(url.password().unwrap_or_default()))
}

/// Makes an operator whose HTTP client has the user's headers and certificates.
fn over_http(service: &Service, url: &Url, builder: impl Builder) -> Result<Operator, Failure> {
    let mut client = reqwest::Client::builder().default_headers(net::service::headers(service)?);
    if let Some(pem) = net::service::read_ca(service)? {
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)
            .map_err(|_| Failure::other("the CA file is not PEM"))?;
        client = client.tls_certs_only(certificates);
    } else if url.scheme() == "http" {
        // Plain HTTP must also work on a machine that has no certificates installed.
        client = client.tls_certs_only([]);
    }
    if let Some(pem) = net::service::read_identity(service)? {
        let identity = reqwest::Identity::from_pem(&pem).map_err(|_| {
            Failure::other("tls_cert and tls_key hold no certificate and key in PEM")
        })?;
        client = client.identity(identity);
    }
    let client = client
        .build()
        .map_err(|error| Failure::other(format!("cannot set up TLS: {error}")))?;
    let transport = HttpTransporter::new(ReqwestTransport::new(client));
    let operator = Operator::new(builder).map_err(set_up_failure)?;
    Ok(operator.with_context(OperationContext::new().with_http_transport(transport)))
}

fn set_up_failure(error: opendal::Error) -> Failure {
    net::system_cause(&error).unwrap_or(Failure::other("the URL or the credentials are not valid"))
}
