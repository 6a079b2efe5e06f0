//! This file reads and writes the objects of a remote cache through opendal: in a cloud's bucket,
//! or in a directory. opendal calls its client for one of those an operator.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use opendal::{Builder, ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::Url;

use super::clouds;
use super::http::{self, Download, Extent, MEDIA_TYPE};
use crate::base::content::Content;
use crate::base::files;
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
    /// Neither a read nor a listing of a directory gives the times of its files.
    is_directory: bool,
    /// A directory that is set up for a group. opendal would leave the modes in it to the umask.
    shared_directory: Option<PathBuf>,
    /// Azure drops the parts of one upload when another upload of the same object ends, and a call's
    /// entries share their large blobs. So one object at a time is sent in parts.
    sending_parts: tokio::sync::Mutex<()>,
}

/// An object in a listing.
pub struct Listed {
    pub path: String,
    pub bytes: u64,
    pub written: Option<SystemTime>,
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
        let is_directory = url.scheme() == "file";
        Ok(Self {
            operator,
            takes_parts: url.scheme() != "gs",
            is_directory,
            shared_directory: Some(directory_of(url))
                .filter(|root| is_directory && files::is_shared(root)),
            sending_parts: Default::default(),
        })
    }

    pub async fn get(&self, name: &str, extent: Extent) -> Result<Option<Download>, NetFailure> {
        match self.start_download(name, extent).await {
            Ok(download) => Ok(Some(download)),
            Err(error) if means_absent(&error) => Ok(None),
            Err(error) => Err(failure(error)),
        }
    }

    async fn start_download(&self, name: &str, extent: Extent) -> opendal::Result<Download> {
        let reader = self.operator.reader(name).await?;
        let mut pieces = match extent {
            Extent::Whole => reader.into_stream(..).await?,
            Extent::FirstByte => reader.into_stream(..1).await?,
        };
        let metadata = if self.is_directory {
            self.operator.stat(name).await?
        } else {
            pieces.metadata().await?
        };
        // A file is opened only when its first piece is read, and may be gone by then.
        let mut first = None;
        if extent == Extent::Whole {
            first = pieces.try_next().await?;
        }
        let pieces = stream::iter(first.map(Ok)).chain(pieces);
        Ok(Download {
            pieces: pieces.map_err(failure).boxed(),
            written: metadata.last_modified().map(Into::into),
        })
    }

    /// Returns the objects that are directly in `directory`, whose name ends with a slash.
    pub async fn list(&self, directory: &str) -> Result<Vec<Listed>, NetFailure> {
        let mut objects = Vec::new();
        for entry in self.operator.list(directory).await.map_err(failure)? {
            let (path, mut metadata) = entry.into_parts();
            if self.is_directory {
                match self.operator.stat(&path).await {
                    Err(error) if means_absent(&error) => continue,
                    of_file => metadata = of_file.map_err(failure)?,
                }
            }
            if metadata.is_file() {
                objects.push(Listed {
                    path,
                    bytes: metadata.content_length(),
                    written: metadata.last_modified().map(Into::into),
                });
            }
        }
        Ok(objects)
    }

    pub async fn remove(&self, name: &str) -> Result<(), NetFailure> {
        self.operator.delete(name).await.map_err(failure)
    }

    pub async fn put(&self, name: &str, packed: &Content) -> Result<(), NetFailure> {
        if let Some(root) = &self.shared_directory {
            return put_for_group(root, name, packed.clone()).await;
        }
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
        (Some(403), _) if text.contains("storage.objects.delete") => {
            return NetFailure::MayNotReplace;
        }
        (Some(400), _) if text.contains("ExpiredToken") => {
            return NetFailure::other("the credentials have expired");
        }
        (Some(status @ (301 | 400)), _) => return with_advice_on_region(status, &text),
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

/// S3 names the bucket's region when it refuses a request that was meant for another one.
fn with_advice_on_region(status: u16, error: &str) -> NetFailure {
    let refusal = http::status_failure(status);
    let header = error.split_once(r#""x-amz-bucket-region": ""#);
    let region = header.and_then(|(_, value)| value.split('"').next());
    let is_plain = |name: &&str| {
        name.chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '-')
    };
    match region.filter(is_plain) {
        Some(region) => NetFailure::other(format!(
            "{refusal}; the bucket is in {region}, so the URL needs ?region={region}"
        )),
        None => refusal,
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
        ErrorKind::NotFound | ErrorKind::RangeNotSatisfied => true,
        ErrorKind::PermissionDenied => http::hides_absence(&error.to_string()),
        _ => false,
    }
}

/// Returns the directory that a `file` URL names.
pub fn directory_of(url: &Url) -> PathBuf {
    percent_decode(url.path()).into()
}

pub fn require_directory(path: &Path) -> Result<(), NetFailure> {
    let problem = match path.metadata() {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => "it is no directory".into(),
        Err(error) => error.to_string(),
    };
    let path = path.display();
    Err(NetFailure::other(format!("cannot use {path}: {problem}")))
}

/// opendal makes the directory. If its parent is missing too, the path is mistyped or not mounted.
fn directory(url: &Url) -> Result<Operator, NetFailure> {
    let root = directory_of(url);
    require_directory(root.parent().unwrap_or(&root))?;
    if files::is_shared(&root) {
        // A reader may lack the right to do this.
        let _ = files::create_directories(&layout::staging(&root));
    }
    let builder = services::Fs::default()
        .root(&root.to_string_lossy())
        .atomic_write_dir(&layout::staging(&root).to_string_lossy());
    Operator::new(builder).map_err(set_up_failure)
}

async fn put_for_group(root: &Path, name: &str, packed: Content) -> Result<(), NetFailure> {
    let (path, staging) = (root.join(name), layout::staging(root));
    let write = move || files::stream_atomically(&path, &staging, |file| packed.write_to(file));
    let written = tokio::task::spawn_blocking(write).await;
    Ok(written.map_err(io::Error::other)??)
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
