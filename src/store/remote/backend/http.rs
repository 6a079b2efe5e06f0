//! This file reads and writes the objects of a remote cache on an HTTP server that takes GET and
//! PUT, such as nginx or a WebDAV server. It also has what the clouds, which speak HTTP, share.

use std::time::SystemTime;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use opendal::Buffer;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LAST_MODIFIED, RANGE};
use reqwest::{Body, Client, Method};
use url::Url;

use crate::base::content::{Content, MAX_HELD_BYTES};
use crate::config::Service;
use crate::store::net::{self, NetFailure};

pub const MEDIA_TYPE: &str = "application/octet-stream";
const PIECE_BYTES: u64 = 256 << 10;
/// S3 and Google answer 403 with these words for a missing object, if the client may not list the
/// bucket. Their refusals of credentials have other words.
const SIGNS_OF_HIDDEN_ABSENCE: &[&str] = &["AccessDenied", "storage.objects.get access"];

/// An object on its way from a service.
pub struct Download {
    pub pieces: BoxStream<'static, Result<Buffer, NetFailure>>,
    /// When the object was written, if the service says.
    pub written: Option<SystemTime>,
}

/// How much of an object to ask for.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// This shows that the object exists. HEAD would not do: some servers lack it, and its refusals
    /// have no explanation.
    FirstByte,
}

pub struct HttpServer {
    client: Client,
    /// The client turns a user and a password in this URL into a header.
    url: Url,
}

impl HttpServer {
    pub fn new(service: &Service, url: &Url) -> Result<Self, NetFailure> {
        let client = client(service, url)?;
        let mut url = url.clone();
        url.set_query(None);
        Ok(Self { client, url })
    }

    pub async fn get(&self, name: &str, extent: Extent) -> Result<Option<Download>, NetFailure> {
        let mut request = self.client.get(self.url_of(name));
        if extent == Extent::FirstByte {
            request = request.header(RANGE, "bytes=0-0");
        }
        let mut response = request.send().await.map_err(transport_failure)?;
        let status = response.status().as_u16();
        if let 200 | 206 = status {
            let date = response.headers().get(LAST_MODIFIED);
            let written = date.and_then(|it| httpdate::parse_http_date(it.to_str().ok()?).ok());
            let pieces = response.bytes_stream().map_ok(Buffer::from);
            let pieces = pieces.map_err(transport_failure).boxed();
            return Ok(Some(Download { pieces, written }));
        }
        let explanation = response.chunk().await.ok().flatten().unwrap_or_default();
        match status {
            // An empty object has no first byte, and is no more use than a missing one.
            404 | 416 => Ok(None),
            403 if hides_absence(&String::from_utf8_lossy(&explanation)) => Ok(None),
            _ => Err(refusal(status)),
        }
    }

    pub async fn put(&self, name: &str, packed: &Content) -> Result<(), NetFailure> {
        let url = self.url_of(name);
        let mut status = self.send_put(&url, packed).await;
        // A WebDAV server refuses a file whose directory is missing. Servers differ in the status,
        // and some just close the connection of a large request.
        if let Ok(403 | 404 | 409) | Err(NetFailure::Passing(_)) = status {
            self.make_directories_above(&url).await?;
            status = self.send_put(&url, packed).await;
        }
        match status? {
            200 | 201 | 204 => Ok(()),
            status => Err(refusal(status)),
        }
    }

    async fn send_put(&self, url: &Url, packed: &Content) -> Result<u16, NetFailure> {
        // Only a body that is held can be sent again after a redirect.
        let body = if packed.size() <= MAX_HELD_BYTES {
            Body::from(packed.bytes()?.into_owned())
        } else {
            Body::wrap_stream(stream::iter(packed.pieces(PIECE_BYTES)?))
        };
        let request = self.client.put(url.clone());
        let request = request.header(CONTENT_TYPE, MEDIA_TYPE);
        let request = request.header(CONTENT_LENGTH, packed.size());
        let response = request.body(body).send().await.map_err(transport_failure)?;
        Ok(response.status().as_u16())
    }

    /// A server refuses to make a directory that exists, so only a passing failure counts.
    async fn make_directories_above(&self, file: &Url) -> Result<(), NetFailure> {
        let make_collection = Method::from_bytes(b"MKCOL").expect("the method is a plain word");
        let mut directory = file.clone();
        for (slash, _) in file.path().match_indices('/').skip(1) {
            directory.set_path(&file.path()[..=slash]);
            let request = self
                .client
                .request(make_collection.clone(), directory.clone());
            let response = request.send().await.map_err(transport_failure)?;
            if let passing @ NetFailure::Passing(_) = status_failure(response.status().as_u16()) {
                return Err(passing);
            }
        }
        Ok(())
    }

    fn url_of(&self, name: &str) -> Url {
        let root = self.url.path().split('/').filter(|part| !part.is_empty());
        let mut url = self.url.clone();
        url.set_path(&Vec::from_iter(root.chain([name])).join("/"));
        url
    }
}

fn refusal(status: u16) -> NetFailure {
    match status_failure(status) {
        failure if status == 400 => NetFailure::other(format!(
            "{failure}; if it is bazel-remote, use its gRPC port, as grpc://HOST:9092"
        )),
        failure => failure,
    }
}

/// The error's own text quotes the URL, so it is not shown.
fn transport_failure(error: reqwest::Error) -> NetFailure {
    let failed = "the request failed".to_owned();
    match net::system_cause(&error) {
        Some(cause) => cause,
        None if error.is_request() || error.is_body() || error.is_decode() => {
            NetFailure::Passing(failed)
        }
        None => NetFailure::Other(failed),
    }
}

pub fn status_failure(status: u16) -> NetFailure {
    let answered = format!("the server answered HTTP {status}");
    match status {
        401 | 403 => NetFailure::other(format!("the credentials were refused (HTTP {status})")),
        413 => NetFailure::TooLarge,
        408 | 423 | 429 | 500 | 502..=504 => NetFailure::Passing(answered),
        _ => NetFailure::Other(answered),
    }
}

/// Says whether the explanation of a 403 means only that the object does not exist.
pub fn hides_absence(explanation: &str) -> bool {
    let mut signs = SIGNS_OF_HIDDEN_ABSENCE.iter();
    signs.any(|sign| explanation.contains(sign))
}

/// Makes an HTTP client that has the user's headers and certificates.
pub fn client(service: &Service, url: &Url) -> Result<Client, NetFailure> {
    let mut client = Client::builder().default_headers(net::service::headers(service)?);
    if let Some(pem) = net::service::read_ca(service)? {
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)
            .map_err(|_| NetFailure::other("the CA file is not PEM"))?;
        client = client.tls_certs_merge(certificates);
    } else if url.scheme() == "http" {
        // Plain HTTP must also work on a machine that has no certificates installed.
        client = client.tls_certs_only([]);
    }
    if let Some(pem) = net::service::read_identity(service)? {
        let identity = reqwest::Identity::from_pem(&pem).map_err(|_| {
            NetFailure::other("tls_cert and tls_key hold no certificate and key in PEM")
        })?;
        client = client.identity(identity);
    }
    client
        .build()
        .map_err(|error| NetFailure::other(format!("cannot set up TLS: {error}")))
}
