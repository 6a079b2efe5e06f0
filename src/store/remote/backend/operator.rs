//! This file reads and writes the objects of a remote cache through opendal: in a cloud's bucket,
//! or in a directory. opendal calls its client for one of those an operator.

use futures::{StreamExt, TryStreamExt, stream};
use opendal::{Builder, ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::Url;

use super::clouds;
use super::http::{self, MEDIA_TYPE, Pieces};
use crate::base::content::Content;
use crate::base::os::Env;
use crate::config::Service;
use crate::store::layout;
use crate::store::net::service::percent_decode;
use crate::store::net::{self, NetFailure};

/// A larger object is sent in parts of this size.
const PART_BYTES: u64 = 16 << 20;

pub struct Bucket {
    operator: Operator,
    /// Google takes parts only through its XML API, which its emulators lack.
    takes_parts: bool,
    /// Azure drops the parts of one upload when another upload of the same object ends, and a call's
    /// entries share their large blobs. So one object at a time is sent in parts.
    sending_parts: tokio::sync::Mutex<()>,
}

impl Bucket {
    pub fn new(service: &Service, url: &Url, env: &Env) -> Result<Self, NetFailure> {
        let operator = match url.scheme() {
            "file" => directory(url)?,
            "s3" => over_http(service, url, clouds::s3(url, env)?)?,
            "gs" => over_http(service, url, clouds::google(url, env))?,
            "azblob" => over_http(service, url, clouds::azure(url, env)?)?,
            other => {
                return Err(NetFailure::other(format!(
                    "the scheme {other} is not one of s3, gs, azblob, redis(s), http(s), grpc(s) and file"
                )));
            }
        };
        Ok(Self {
            operator,
            takes_parts: url.scheme() != "gs",
            sending_parts: Default::default(),
        })
    }

    pub async fn get(&self, name: &str) -> Result<Option<Pieces>, NetFailure> {
        // opendal asks the service only when the first piece is read.
        let start = async {
            let mut rest = self.operator.reader(name).await?.into_stream(..).await?;
            let first = rest.try_next().await?;
            Ok(stream::iter(first.map(Ok)).chain(rest))
        };
        match start.await {
            Ok(pieces) => Ok(Some(pieces.map_err(failure).boxed())),
            Err(error) if means_absent(&error) => Ok(None),
            Err(error) => Err(failure(error)),
        }
    }

    pub async fn put(&self, name: &str, packed: &Content) -> Result<(), NetFailure> {
        if self.takes_parts && packed.size() > PART_BYTES {
            return self.put_in_parts(name, packed).await;
        }
        let writing = self.operator.write_with(name, packed.bytes()?.into_owned());
        writing.content_type(MEDIA_TYPE).await.map_err(failure)?;
        Ok(())
    }

    async fn put_in_parts(&self, name: &str, packed: &Content) -> Result<(), NetFailure> {
        let _one_at_a_time = self.sending_parts.lock().await;
        let opening = self.operator.writer_with(name).content_type(MEDIA_TYPE);
        let mut writer = opening.await.map_err(failure)?;
        let send_parts = async {
            for part in packed.pieces(PART_BYTES)? {
                writer.write(part?).await.map_err(failure)?;
            }
            writer.close().await.map(drop).map_err(failure)
        };
        let sent = send_parts.await;
        if sent.is_err() {
            let _ = writer.abort().await;
        }
        sent
    }
}

/// The text of an error of opendal may quote credentials, so it is searched but not shown.
fn failure(error: opendal::Error) -> NetFailure {
    let text = error.to_string();
    let failure = match (http_status(&text), net::system_cause(&error)) {
        (Some(status @ (401 | 403)), _) => return http::status_failure(status),
        (Some(status), _) => http::status_failure(status),
        (None, Some(cause)) => return cause,
        _ if text.contains("credential") => return NetFailure::other("no credentials were found"),
        _ => NetFailure::other(format!("the request failed ({})", error.kind())),
    };
    match failure {
        NetFailure::Other(text) if error.is_temporary() => NetFailure::Passing(text),
        failure => failure,
    }
}

/// opendal gives the status only in the text of its error. Its kind of error is `Unexpected` for
/// most statuses, which would not tell a user of a wrong region from any other fault.
fn http_status(error: &str) -> Option<u16> {
    let (_, after) = error.split_once("Parts { status: ")?;
    after.get(..3)?.parse().ok()
}

fn means_absent(error: &opendal::Error) -> bool {
    match error.kind() {
        ErrorKind::NotFound => true,
        ErrorKind::PermissionDenied => http::hides_absence(&error.to_string()),
        _ => false,
    }
}

fn directory(url: &Url) -> Result<Operator, NetFailure> {
    let root = percent_decode(url.path());
    let staging = layout::staging(root.as_ref());
    let builder = services::Fs::default()
        .root(&root)
        .atomic_write_dir(&staging.to_string_lossy());
    Operator::new(builder).map_err(set_up_failure)
}

fn over_http(service: &Service, url: &Url, builder: impl Builder) -> Result<Operator, NetFailure> {
    let transport = HttpTransporter::new(ReqwestTransport::new(http::client(service, url)?));
    let operator = Operator::new(builder).map_err(set_up_failure)?;
    Ok(operator.with_context(OperationContext::new().with_http_transport(transport)))
}

fn set_up_failure(error: opendal::Error) -> NetFailure {
    net::system_cause(&error).unwrap_or(NetFailure::other(
        "the URL or the credentials are not valid",
    ))
}
