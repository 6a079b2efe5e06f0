//! This file connects to a service that speaks version 2 of Bazel's Remote Execution API, and moves
//! blobs to and from its content-addressed storage. The remote cache and the executor both use it.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, ReadResponse, WriteRequest};
use futures::future::try_join_all;
use tokio::sync::OnceCell;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use url::Url;
use uuid::Uuid;

use super::exchange::Exchange;
use super::failure::{NetFailure, system_cause};
use super::{channel, service};
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::config::Service;
use api::capabilities_client::CapabilitiesClient;
use api::content_addressable_storage_client::ContentAddressableStorageClient;

/// A server that offers several functions cannot tell SHA-256 from BLAKE3 by a digest's length.
pub const SHA256: i32 = api::digest_function::Value::Sha256 as i32;
/// A batch stays well under gRPC's usual limit of 4 MiB for a message, whatever the server allows.
const MAX_BATCH_BYTES: u64 = 2 << 20;
/// The room that a blob's digest and framing take in a batch.
const BATCH_ITEM_OVERHEAD: u64 = 256;
const MIN_CHUNK_BYTES: u64 = 1024;
const MAX_RECEIVED_CHUNK_BYTES: usize = 16 << 20;
/// A smaller blob takes no longer to move than to ask for.
const MIN_COMPRESSED_BYTES: u64 = 16 << 10;
const COMPRESSION_LEVEL: i32 = 1;

pub struct Connection {
    pub channel: Channel,
    /// The instance name, which selects one of a server's caches or clusters.
    pub instance: String,
    pub timeout: Duration,
    pub writes_in_background: bool,
    headers: MetadataMap,
    abilities: OnceCell<Abilities>,
}

/// What the server's storage can do.
#[derive(Clone, Copy)]
struct Abilities {
    /// The most bytes to put in one batch.
    batch_limit: u64,
    takes_zstd: bool,
}

/// The form in which a blob travels in a stream.
#[derive(Clone, Copy)]
enum Form {
    Plain,
    Zstd,
}

impl Connection {
    /// Sets up a connection, which is opened on first use. The URL's path is the instance name.
    pub fn new(service: &Service) -> Result<Self, NetFailure> {
        let url = service::parse_url(service)?;
        let mut service = service.clone();
        service.headers.extend(basic_authorization(&url));
        Ok(Self {
            channel: channel::open(&service, &url)?,
            instance: url.path().trim_matches('/').into(),
            timeout: service.timeout,
            writes_in_background: false,
            headers: MetadataMap::from_headers(service::headers(&service)?),
            abilities: OnceCell::new(),
        })
    }

    /// Wraps a message with the headers that the user configured.
    pub fn with_headers<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.headers.clone(), Default::default(), message)
    }

    pub async fn capabilities(&self) -> Result<api::ServerCapabilities, NetFailure> {
        let attempt = || async {
            let message = self.with_headers(api::GetCapabilitiesRequest {
                instance_name: self.instance.clone(),
            });
            let mut client = CapabilitiesClient::new(self.channel.clone());
            let response = client.get_capabilities(message).await;
            response.map_err(status_failure)
        };
        let request = Exchange::new("get capabilities");
        let response = request.send(self.timeout, attempt).await?;
        Ok(response.into_inner())
    }

    /// Returns those of the blobs that the server lacks.
    pub async fn missing(
        &self,
        blobs: impl IntoIterator<Item = Blob>,
    ) -> Result<Vec<Blob>, NetFailure> {
        let message = api::FindMissingBlobsRequest {
            instance_name: self.instance.clone(),
            blob_digests: blobs.into_iter().map(to_api).collect(),
            digest_function: SHA256,
        };
        let attempt = || async {
            let mut client = ContentAddressableStorageClient::new(self.channel.clone());
            let response = client.find_missing_blobs(self.with_headers(message.clone()));
            response.await.map_err(status_failure)
        };
        let request = Exchange::new("find missing blobs");
        let response = request.send(self.timeout, attempt).await?;
        let missing = response.into_inner().missing_blob_digests;
        Ok(missing.iter().filter_map(from_api).collect())
    }

    /// Uploads, all at once, those of the blobs that the server lacks.
    pub async fn upload(&self, contents: &HashMap<Blob, &[u8]>) -> Result<(), NetFailure> {
        let mut writes = Vec::new();
        for blob in self.missing(contents.keys().copied()).await? {
            if let Some(content) = contents.get(&blob) {
                writes.push(self.write(blob, content.to_vec()));
            }
        }
        try_join_all(writes).await?;
        Ok(())
    }

    /// Uploads one blob: in a single message if it fits and stays plain, and otherwise as a stream.
    pub async fn write(&self, blob: Blob, content: impl Into<Content>) -> Result<(), NetFailure> {
        let content = content.into();
        let batch_limit = self.abilities().await?.batch_limit;
        let form = self.form_for(blob).await;
        let mut request = Exchange::new("put blob")
            .about(blob.digest)
            .transferring(blob.size);
        if self.writes_in_background {
            request = request.in_background();
        }
        if matches!(form, Form::Plain) && blob.size + BATCH_ITEM_OVERHEAD <= batch_limit {
            let attempt = || self.write_batch(blob, &content);
            request.send(self.timeout, attempt).await
        } else {
            let chunk_bytes = (batch_limit / 2).max(MIN_CHUNK_BYTES);
            let attempt = || self.write_stream(blob, &content, form, chunk_bytes);
            request.send(self.timeout, attempt).await
        }
    }

    /// Downloads a blob, or returns `None` if the server lacks it. The caller must check the bytes
    /// against the digest.
    pub async fn read(&self, blob: Blob) -> Result<Option<Vec<u8>>, NetFailure> {
        self.read_into(blob, Vec::new).await
    }

    /// Like [`Self::read`], but each attempt writes the bytes to a sink that `new_sink` makes.
    pub async fn read_into<W: Write>(
        &self,
        blob: Blob,
        new_sink: impl Fn() -> W,
    ) -> Result<Option<W>, NetFailure> {
        if blob.size == 0 {
            return Ok(Some(new_sink()));
        }
        let form = self.form_for(blob).await;
        let attempt = || self.read_stream(blob, form, new_sink());
        Exchange::new("get blob")
            .about(blob.digest)
            .transferring(blob.size)
            .fetch(self.timeout, attempt, |_sink| blob.size)
            .await
    }

    /// The server is asked only once.
    async fn abilities(&self) -> Result<Abilities, NetFailure> {
        let ask_server = || async {
            let cache = self.capabilities().await?.cache_capabilities;
            let cache = cache.unwrap_or_default();
            let batch_limit = match cache.max_batch_total_size_bytes {
                // A server that has no limit states 0.
                ..=0 => MAX_BATCH_BYTES,
                limit => MAX_BATCH_BYTES.min(limit as u64),
            };
            let mut compressors = cache.supported_compressors();
            Ok(Abilities {
                batch_limit,
                takes_zstd: compressors.any(|it| it == api::compressor::Value::Zstd),
            })
        };
        self.abilities.get_or_try_init(ask_server).await.copied()
    }

    async fn form_for(&self, blob: Blob) -> Form {
        if blob.size >= MIN_COMPRESSED_BYTES && self.abilities().await.is_ok_and(|it| it.takes_zstd)
        {
            Form::Zstd
        } else {
            Form::Plain
        }
    }

    async fn write_batch(&self, blob: Blob, content: &Content) -> Result<(), NetFailure> {
        let item = api::batch_update_blobs_request::Request {
            digest: Some(to_api(blob)),
            data: content.bytes()?.into_owned(),
            compressor: api::compressor::Value::Identity.into(),
        };
        let message = self.with_headers(api::BatchUpdateBlobsRequest {
            instance_name: self.instance.clone(),
            requests: vec![item],
            digest_function: SHA256,
        });
        let mut client = ContentAddressableStorageClient::new(self.channel.clone());
        let response = client.batch_update_blobs(message).await;
        // A batch can succeed as a whole while the server refuses its items.
        for item in response.map_err(status_failure)?.into_inner().responses {
            if let Some(status) = item.status
                && status.code != Code::Ok as i32
            {
                return Err(code_failure(status.code));
            }
        }
        Ok(())
    }

    async fn write_stream(
        &self,
        blob: Blob,
        content: &Content,
        form: Form,
        chunk_bytes: u64,
    ) -> Result<(), NetFailure> {
        let path = format!("uploads/{}/{}", Uuid::new_v4(), blob_path(blob, form));
        let resource_name = self.in_instance(&path);
        let chunks = chunks_to_write(resource_name, content, form, chunk_bytes)?;
        let messages = self.with_headers(futures::stream::iter(chunks));
        let mut client = ByteStreamClient::new(self.channel.clone());
        client.write(messages).await.map_err(status_failure)?;
        Ok(())
    }

    async fn read_stream<W: Write>(
        &self,
        blob: Blob,
        form: Form,
        mut sink: W,
    ) -> Result<Option<W>, NetFailure> {
        let message = self.with_headers(ReadRequest {
            resource_name: self.in_instance(&blob_path(blob, form)),
            ..Default::default()
        });
        let mut client = ByteStreamClient::new(self.channel.clone())
            .max_decoding_message_size(MAX_RECEIVED_CHUNK_BYTES);
        let Some(chunks) = none_if_not_found(client.read(message).await)? else {
            return Ok(None);
        };
        let capped = Capped {
            sink: &mut sink,
            room: blob.size,
        };
        let chunks = chunks.into_inner();
        let received = match form {
            Form::Plain => receive(chunks, capped).await?,
            Form::Zstd => receive(chunks, zstd::stream::write::Decoder::new(capped)?).await?,
        };
        Ok(received.map(|()| sink))
    }

    /// Returns the name by which the ByteStream service knows `path`.
    fn in_instance(&self, path: &str) -> String {
        if self.instance.is_empty() {
            path.into()
        } else {
            format!("{}/{path}", self.instance)
        }
    }
}

fn chunks_to_write(
    resource_name: String,
    content: &Content,
    form: Form,
    chunk_bytes: u64,
) -> io::Result<impl Iterator<Item = WriteRequest> + Send + use<>> {
    let mut reader = content.reader()?;
    if let Form::Zstd = form {
        let encoder = zstd::stream::read::Encoder::with_buffer(reader, COMPRESSION_LEVEL)?;
        reader = Box::new(BufReader::new(encoder));
    }
    let mut sent = 0;
    // A failed read ends the stream without `finish_write`, so the server stores nothing.
    Ok(std::iter::from_fn(move || {
        let mut data = Vec::new();
        let length = reader.by_ref().take(chunk_bytes).read_to_end(&mut data);
        let write_offset = sent;
        sent += length.ok().filter(|&length| length > 0)? as i64;
        Some(WriteRequest {
            resource_name: resource_name.clone(),
            write_offset,
            finish_write: reader.fill_buf().ok()?.is_empty(),
            data,
        })
    }))
}

/// Returns `None` if the server lacks the blob.
async fn receive(
    mut chunks: Streaming<ReadResponse>,
    mut sink: impl Write,
) -> Result<Option<()>, NetFailure> {
    loop {
        match none_if_not_found(chunks.message().await)? {
            None => return Ok(None),
            Some(None) => return sink.flush().map(Some).map_err(sink_failure),
            Some(Some(chunk)) => sink.write_all(&chunk.data).map_err(sink_failure)?,
        }
    }
}

/// A sink that refuses more than its room. Content that is longer than its blob is wrong already,
/// and may be endless.
struct Capped<W> {
    sink: W,
    room: u64,
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room_left = self.room.checked_sub(bytes.len() as u64);
        self.room = room_left.ok_or(io::ErrorKind::InvalidData)?;
        self.sink.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// Converts the error of a sink, which is either the disk's or a verdict on the bytes.
fn sink_failure(error: io::Error) -> NetFailure {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::Other => NetFailure::Damaged,
        _ => error.into(),
    }
}

/// The header for a URL that has `USER:PASSWORD@`.
fn basic_authorization(url: &Url) -> Option<(String, String)> {
    let pair = service::percent_decode(&format!("{}:{}", url.username(), url.password()?));
    let value = format!("Basic {}", BASE64_STANDARD.encode(pair));
    Some(("authorization".into(), value))
}

fn blob_path(blob: Blob, form: Form) -> String {
    let directory = match form {
        Form::Plain => "blobs",
        Form::Zstd => "compressed-blobs/zstd",
    };
    format!("{directory}/{}/{}", blob.digest, blob.size)
}

pub fn to_api(blob: Blob) -> api::Digest {
    api::Digest {
        hash: blob.digest.to_string(),
        size_bytes: blob.size as i64,
    }
}

/// Returns `None` if the hash is not a SHA-256 digest or the size is negative.
pub fn from_api(digest: &api::Digest) -> Option<Blob> {
    Some(Blob {
        digest: Digest::from_hex(&digest.hash)?,
        size: digest.size_bytes.try_into().ok()?,
    })
}

/// Converts a gRPC error. The server's own message is dropped, since it could repeat a credential.
pub fn status_failure(status: Status) -> NetFailure {
    match system_cause(&status) {
        Some(cause) => cause,
        // A status with a source is no answer of the server. The usual cause is a proxy that has
        // retired the connection with GOAWAY, and expects the request again on a new one.
        None if status.source().is_some() => NetFailure::Passing("the connection broke".into()),
        None => code_failure(status.code() as i32),
    }
}

/// Converts a gRPC status code that came inside a response.
pub fn code_failure(code: i32) -> NetFailure {
    let code = Code::from(code);
    let text = format!("the server answered {code:?}");
    match code {
        Code::Unavailable | Code::ResourceExhausted | Code::Aborted => NetFailure::Passing(text),
        Code::FailedPrecondition => NetFailure::LacksInput,
        _ => NetFailure::Other(text),
    }
}

/// Converts the result of a look-up, for which `NotFound` is a normal answer.
pub fn none_if_not_found<T>(result: Result<T, Status>) -> Result<Option<T>, NetFailure> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(status) if status.code() == Code::NotFound => Ok(None),
        Err(status) => Err(status_failure(status)),
    }
}
