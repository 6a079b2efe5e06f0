//! A connection to a Remote Execution API v2 service, and its content-addressed storage.

use std::collections::HashMap;
use std::time::Duration;

pub use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use futures::future::try_join_all;
use tokio::sync::OnceCell;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Request, Status};

use super::{Failure, within};
use crate::config::Service;
use crate::digest::Blob;
use crate::digest::Digest;
use api::content_addressable_storage_client::ContentAddressableStorageClient;

/// Well under gRPC's usual limit on a message, whatever the server allows.
const MAX_BATCH_BYTES: u64 = 2 << 20;
/// Room for a blob's digest and framing in a batch.
const ITEM_OVERHEAD: u64 = 256;

pub struct Connection {
    pub channel: Channel,
    pub instance: String,
    pub timeout: Duration,
    headers: MetadataMap,
    batch_limit: OnceCell<u64>,
}

pub fn to_api(blob: Blob) -> api::Digest {
    api::Digest {
        hash: blob.digest.to_string(),
        size_bytes: blob.size as i64,
    }
}

pub fn from_api(digest: &api::Digest) -> Option<Blob> {
    Some(Blob {
        digest: Digest::from_hex(&digest.hash)?,
        size: digest.size_bytes.try_into().ok()?,
    })
}

/// A server's own message could repeat a credential, so only the code is kept.
pub fn failure(status: Status) -> Failure {
    super::system_cause(&status).unwrap_or_else(|| describe_code(status.code() as i32))
}

pub fn describe_code(code: i32) -> Failure {
    format!("the server answered {:?}", Code::from(code))
}

impl Connection {
    /// Connects on first use. The URL's path is the instance name.
    pub fn new(service: &Service) -> Result<Self, Failure> {
        let url = super::parse_url(service)?;
        let (scheme, port) = match url.scheme() {
            "grpc" => ("http", 80),
            "grpcs" => ("https", 443),
            other => return Err(format!("the scheme is {other}, not grpc or grpcs")),
        };
        let address = format!(
            "{scheme}://{}:{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(port)
        );
        let mut endpoint = Channel::from_shared(address)
            .map_err(|_| "the address is not valid")?
            .connect_timeout(service.timeout);
        endpoint = endpoint
            .initial_stream_window_size(8 << 20)
            .initial_connection_window_size(32 << 20);
        if scheme == "https" {
            let tls = match super::read_ca(service)? {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint
                .tls_config(tls)
                .map_err(|error| format!("cannot set up TLS: {error}"))?;
        }
        let _runtime = super::RUNTIME.enter();
        Ok(Self {
            channel: endpoint.connect_lazy(),
            instance: url.path().trim_matches('/').into(),
            timeout: service.timeout,
            headers: MetadataMap::from_headers(super::headers(service)?),
            batch_limit: OnceCell::new(),
        })
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Default::default(), message)
    }

    pub async fn capabilities(&self) -> Result<api::ServerCapabilities, Failure> {
        let mut client = api::capabilities_client::CapabilitiesClient::new(self.channel.clone());
        let request = self.request(api::GetCapabilitiesRequest {
            instance_name: self.instance.clone(),
        });
        within(self.timeout, 0, async {
            client
                .get_capabilities(request)
                .await
                .map(tonic::Response::into_inner)
                .map_err(failure)
        })
        .await
    }

    pub async fn batch_limit(&self) -> Result<u64, Failure> {
        let ask = || async {
            let stated = self
                .capabilities()
                .await?
                .cache_capabilities
                .map_or(0, |cache| cache.max_batch_total_size_bytes);
            Ok(if stated > 0 {
                MAX_BATCH_BYTES.min(stated as u64)
            } else {
                MAX_BATCH_BYTES
            })
        };
        self.batch_limit.get_or_try_init(ask).await.copied()
    }

    fn storage(&self) -> ContentAddressableStorageClient<Channel> {
        ContentAddressableStorageClient::new(self.channel.clone())
    }

    fn resource(&self, infix: &str, blob: Blob) -> String {
        format!(
            "{}/{infix}blobs/{}/{}",
            self.instance, blob.digest, blob.size
        )
        .trim_start_matches('/')
        .into()
    }

    pub async fn missing(
        &self,
        blobs: impl IntoIterator<Item = Blob>,
    ) -> Result<Vec<Blob>, Failure> {
        let blob_digests = blobs.into_iter().map(to_api).collect();
        let request = self.request(api::FindMissingBlobsRequest {
            instance_name: self.instance.clone(),
            blob_digests,
            ..Default::default()
        });
        let response = within(self.timeout, 0, async {
            self.storage()
                .find_missing_blobs(request)
                .await
                .map_err(failure)
        })
        .await?;
        Ok(response
            .into_inner()
            .missing_blob_digests
            .iter()
            .filter_map(from_api)
            .collect())
    }

    /// Uploads those of the blobs that the server lacks.
    pub async fn upload(&self, blobs: &HashMap<Blob, &[u8]>) -> Result<(), Failure> {
        let missing = self.missing(blobs.keys().copied()).await?;
        try_join_all(
            missing
                .into_iter()
                .filter_map(|blob| Some(self.write(blob, blobs.get(&blob)?.to_vec()))),
        )
        .await
        .map(drop)
    }

    pub async fn write(&self, blob: Blob, content: Vec<u8>) -> Result<(), Failure> {
        let limit = self.batch_limit().await?;
        if blob.size + ITEM_OVERHEAD <= limit {
            let requests = vec![api::batch_update_blobs_request::Request {
                digest: Some(to_api(blob)),
                data: content,
                compressor: 0,
            }];
            let request = self.request(api::BatchUpdateBlobsRequest {
                instance_name: self.instance.clone(),
                requests,
                ..Default::default()
            });
            let response = within(self.timeout, blob.size, async {
                self.storage()
                    .batch_update_blobs(request)
                    .await
                    .map_err(failure)
            })
            .await?;
            let refusal = response
                .into_inner()
                .responses
                .into_iter()
                .filter_map(|item| item.status)
                .find(|status| status.code != 0);
            return refusal.map_or(Ok(()), |status| Err(describe_code(status.code)));
        }
        let unique = hex::encode(
            &Digest::of(
                format!(
                    "{:?} {} {blob:?}",
                    std::time::SystemTime::now(),
                    std::process::id()
                )
                .as_bytes(),
            )
            .0[..16],
        );
        let uuid = [
            &unique[..8],
            &unique[8..12],
            &unique[12..16],
            &unique[16..20],
            &unique[20..],
        ]
        .join("-");
        let (resource_name, chunk) = (
            self.resource(&format!("uploads/{uuid}/"), blob),
            (limit as usize / 2).max(1024),
        );
        let chunks = (0..content.len()).step_by(chunk).map(move |start| {
            let end = content.len().min(start + chunk);
            WriteRequest {
                resource_name: resource_name.clone(),
                write_offset: start as i64,
                finish_write: end == content.len(),
                data: content[start..end].to_vec(),
            }
        });
        let (mut client, request) = (
            ByteStreamClient::new(self.channel.clone()),
            self.request(futures::stream::iter(chunks)),
        );
        within(self.timeout, blob.size, async {
            client.write(request).await.map(drop).map_err(failure)
        })
        .await
    }

    /// The bytes that the server gives for a blob, unchecked but for their length. `None` if it has none.
    pub async fn read(&self, blob: Blob) -> Result<Option<Vec<u8>>, Failure> {
        if blob.size == 0 {
            return Ok(Some(Vec::new()));
        }
        // A stream serves every size, and needs no question about limits first.
        let request = self.request(ReadRequest {
            resource_name: self.resource("", blob),
            ..Default::default()
        });
        let receive = async {
            let (mut stream, mut content) = (
                ByteStreamClient::new(self.channel.clone())
                    .max_decoding_message_size(16 << 20)
                    .read(request)
                    .await?
                    .into_inner(),
                Vec::new(),
            );
            while content.len() as u64 <= blob.size
                && let Some(chunk) = stream.message().await?
            {
                content.extend(chunk.data);
            }
            Ok(content)
        };
        within(self.timeout, blob.size, async { found(receive.await) }).await
    }
}

pub fn found<T>(result: Result<T, Status>) -> Result<Option<T>, Failure> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        result => result.map(Some).map_err(failure),
    }
}
