//! This file connects to a service that speaks version 2 of Bazel's Remote Execution API, and moves
//! blobs to and from its content-addressed storage. The remote cache and the executor both use it.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use futures::future::try_join_all;
use tokio::sync::OnceCell;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use url::Url;
use uuid::Uuid;

use super::exchange::{Exchange, RUNTIME};
use super::failure::{NetFailure, system_cause};
use super::service;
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
/// HTTP/2's flow control would slow down large blobs on a distant server with its default windows.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;

pub struct Connection {
    pub channel: Channel,
    /// The instance name, which selects one of a server's caches or clusters.
    pub instance: String,
    pub timeout: Duration,
    pub writes_in_background: bool,
    headers: MetadataMap,
    batch_limit: OnceCell<u64>,
}

impl Connection {
    /// Sets up a connection, which is opened on first use. The URL's path is the instance name.
    pub fn new(service: &Service) -> Result<Self, NetFailure> {
        let url = service::parse_url(service)?;
        let endpoint = endpoint(service, &url)?;
        let mut service = service.clone();
        service.headers.extend(basic_authorization(&url));
        let _runtime = RUNTIME.enter();
        Ok(Self {
            channel: endpoint.connect_lazy(),
            instance: url.path().trim_matches('/').into(),
            timeout: service.timeout,
            writes_in_background: false,
            headers: MetadataMap::from_headers(service::headers(&service)?),
            batch_limit: OnceCell::new(),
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

    /// Uploads one blob: in a single message if it fits, and otherwise as a stream.
    pub async fn write(&self, blob: Blob, content: impl Into<Content>) -> Result<(), NetFailure> {
        let content = content.into();
        let batch_limit = self.batch_limit().await?;
        let mut request = Exchange::new("put blob")
            .about(blob.digest)
            .transferring(blob.size);
        if self.writes_in_background {
            request = request.in_background();
        }
        if blob.size + BATCH_ITEM_OVERHEAD <= batch_limit {
            let attempt = || self.write_batch(blob, &content);
            request.send(self.timeout, attempt).await
        } else {
            let chunk_bytes = (batch_limit / 2).max(MIN_CHUNK_BYTES);
            let attempt = || self.write_stream(blob, &content, chunk_bytes);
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
        // A stream serves every size, so a read need not ask for the server's batch limit first.
        let attempt = || self.read_stream(blob, new_sink());
        Exchange::new("get blob")
            .about(blob.digest)
            .transferring(blob.size)
            .fetch(self.timeout, attempt, |_sink| blob.size)
            .await
    }

    /// Returns the most bytes to put in one batch. The server is asked only once.
    async fn batch_limit(&self) -> Result<u64, NetFailure> {
        let ask_server = || async {
            let cache = self.capabilities().await?.cache_capabilities;
            let server_limit = cache.map_or(0, |cache| cache.max_batch_total_size_bytes);
            // A server that has no limit states 0.
            if server_limit > 0 {
                Ok(MAX_BATCH_BYTES.min(server_limit as u64))
            } else {
                Ok(MAX_BATCH_BYTES)
            }
        };
        self.batch_limit.get_or_try_init(ask_server).await.copied()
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
        chunk_bytes: u64,
    ) -> Result<(), NetFailure> {
        let upload_id = Uuid::new_v4();
        let resource_name = self.in_instance(&format!("uploads/{upload_id}/{}", blob_path(blob)));
        // A failed read ends the stream without `finish_write`, so the server stores nothing.
        let pieces = content.pieces(chunk_bytes)?.map_while(Result::ok);
        let starts = (0..blob.size).step_by(chunk_bytes as usize);
        let chunks = starts.zip(pieces).map(move |(start, data)| WriteRequest {
            resource_name: resource_name.clone(),
            write_offset: start as i64,
            finish_write: start + data.len() as u64 == blob.size,
            data,
        });
        let messages = self.with_headers(futures::stream::iter(chunks));
        let mut client = ByteStreamClient::new(self.channel.clone());
        client.write(messages).await.map_err(status_failure)?;
        Ok(())
    }

    async fn read_stream<W: Write>(
        &self,
        blob: Blob,
        mut sink: W,
    ) -> Result<Option<W>, NetFailure> {
        let message = self.with_headers(ReadRequest {
            resource_name: self.in_instance(&blob_path(blob)),
            ..Default::default()
        });
        let mut client = ByteStreamClient::new(self.channel.clone())
            .max_decoding_message_size(MAX_RECEIVED_CHUNK_BYTES);
        let Some(mut chunks) = none_if_not_found(client.read(message).await)? else {
            return Ok(None);
        };
        let mut received = 0;
        // Content that is longer than the blob is wrong already, so the rest is not read.
        while received <= blob.size {
            let Some(next) = none_if_not_found(chunks.get_mut().message().await)? else {
                return Ok(None);
            };
            let Some(chunk) = next else {
                break;
            };
            received += chunk.data.len() as u64;
            sink.write_all(&chunk.data)?;
        }
        Ok(Some(sink))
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

fn endpoint(service: &Service, url: &Url) -> Result<Endpoint, NetFailure> {
    let (scheme, default_port) = match url.scheme() {
        "grpc" => ("http", 80),
        "grpcs" => ("https", 443),
        other => {
            let problem = format!("the scheme is {other}, not grpc or grpcs");
            return Err(NetFailure::other(problem));
        }
    };
    let host = url.host_str().unwrap_or_default();
    let port = url.port().unwrap_or(default_port);
    let endpoint = Channel::from_shared(format!("{scheme}://{host}:{port}"))
        .map_err(|_| NetFailure::other("the address is not valid"))?
        .connect_timeout(service.timeout)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    if scheme == "http" {
        return Ok(endpoint);
    }
    let mut tls = match service::read_ca(service)? {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some(pem) = service::read_identity(service)? {
        tls = tls.identity(Identity::from_pem(&pem, &pem));
    }
    endpoint
        .tls_config(tls)
        .map_err(|error| NetFailure::other(format!("cannot set up TLS: {error}")))
}

/// The header for a URL that has `USER:PASSWORD@`.
fn basic_authorization(url: &Url) -> Option<(String, String)> {
    let pair = service::percent_decode(&format!("{}:{}", url.username(), url.password()?));
    let value = format!("Basic {}", BASE64_STANDARD.encode(pair));
    Some(("authorization".into(), value))
}

fn blob_path(blob: Blob) -> String {
    format!("blobs/{}/{}", blob.digest, blob.size)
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
    system_cause(&status).unwrap_or_else(|| code_failure(status.code() as i32))
}

/// Converts a gRPC status code that came inside a response.
pub fn code_failure(code: i32) -> NetFailure {
    let code = Code::from(code);
    let text = format!("the server answered {code:?}");
    match code {
        Code::Unavailable | Code::ResourceExhausted | Code::Aborted => NetFailure::Passing(text),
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
