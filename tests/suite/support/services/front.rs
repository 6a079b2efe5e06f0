//! This file stands in front of buildbox-casd, and does what other servers of the Remote Execution
//! API do: it takes and gives compressed blobs, loses an input, or has workers on which tools fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::byte_stream_server::{ByteStream, ByteStreamServer};
use bazel_remote_apis::google::bytestream::{
    QueryWriteStatusRequest, QueryWriteStatusResponse, ReadRequest, ReadResponse, WriteRequest,
    WriteResponse,
};
use bazel_remote_apis::google::longrunning::{Operation, operation};
use bazel_remote_apis::google::protobuf::Any;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status, Streaming};

use api::capabilities_client::CapabilitiesClient;
use api::capabilities_server::{Capabilities, CapabilitiesServer};
use api::execution_client::ExecutionClient;
use api::execution_server::{Execution, ExecutionServer};

const COMPRESSED: &str = "compressed-blobs/zstd";
/// This is small, so that a blob takes several messages.
const CHUNK_BYTES: usize = 4096;

type Answer<T> = Result<Response<T>, Status>;

pub struct Front {
    pub port: u16,
    pub state: Arc<FrontState>,
    _runtime: Runtime,
}

#[derive(Default)]
pub struct FrontState {
    /// The next action fails for a missing input.
    pub loses_an_input: AtomicBool,
    /// Each action ends as if its program lacked a library.
    pub has_unfit_workers: AtomicBool,
    pub compressed_reads: AtomicU64,
    pub compressed_writes: AtomicU64,
}

#[derive(Clone)]
struct Handler {
    upstream: Channel,
    state: Arc<FrontState>,
}

impl Front {
    pub fn before(upstream_port: u16) -> Self {
        let runtime = Runtime::new().unwrap();
        let (port, state) = (super::free_port(), Arc::<FrontState>::default());
        let inside = runtime.enter();
        let upstream = Channel::from_shared(format!("http://127.0.0.1:{upstream_port}"));
        let handler = Handler {
            upstream: upstream.unwrap().connect_lazy(),
            state: state.clone(),
        };
        let server = Server::builder()
            .add_service(CapabilitiesServer::new(handler.clone()))
            .add_service(ByteStreamServer::new(handler.clone()))
            .add_service(ExecutionServer::new(handler));
        runtime.spawn(server.serve(([127, 0, 0, 1], port).into()));
        drop(inside);
        Self {
            port,
            state,
            _runtime: runtime,
        }
    }
}

#[tonic::async_trait]
impl Capabilities for Handler {
    async fn get_capabilities(
        &self,
        request: Request<api::GetCapabilitiesRequest>,
    ) -> Answer<api::ServerCapabilities> {
        let mut upstream = CapabilitiesClient::new(self.upstream.clone());
        let mut all = upstream
            .get_capabilities(request.into_inner())
            .await?
            .into_inner();
        let cache = all.cache_capabilities.get_or_insert_default();
        cache.push_supported_compressors(api::compressor::Value::Zstd);
        Ok(Response::new(all))
    }
}

#[tonic::async_trait]
impl ByteStream for Handler {
    type ReadStream = BoxStream<'static, Result<ReadResponse, Status>>;

    async fn read(&self, request: Request<ReadRequest>) -> Answer<Self::ReadStream> {
        let mut request = request.into_inner();
        let is_compressed = request.resource_name.contains(COMPRESSED);
        request.resource_name = request.resource_name.replace(COMPRESSED, "blobs");
        let chunks = ByteStreamClient::new(self.upstream.clone())
            .read(request)
            .await?;
        let mut data = chunks
            .into_inner()
            .map_ok(|it| it.data)
            .try_concat()
            .await?;
        if is_compressed {
            self.state.compressed_reads.fetch_add(1, Relaxed);
            data = zstd::encode_all(&data[..], 1)?;
        }
        let chunks = data
            .chunks(CHUNK_BYTES)
            .map(|it| ReadResponse { data: it.into() });
        Ok(Response::new(
            stream::iter(Vec::from_iter(chunks)).map(Ok).boxed(),
        ))
    }

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Answer<WriteResponse> {
        let chunks: Vec<WriteRequest> = request.into_inner().try_collect().await?;
        let mut data = Vec::new();
        for (number, chunk) in chunks.iter().enumerate() {
            assert_eq!(chunk.write_offset, data.len() as i64);
            assert_eq!(chunk.finish_write, number + 1 == chunks.len());
            data.extend(&chunk.data);
        }
        if chunks[0].resource_name.contains(COMPRESSED) {
            self.state.compressed_writes.fetch_add(1, Relaxed);
            data = zstd::decode_all(&data[..])?;
        }
        let mut plain = Vec::new();
        for (number, piece) in data.chunks(1 << 20).enumerate() {
            plain.push(WriteRequest {
                resource_name: chunks[0].resource_name.replace(COMPRESSED, "blobs"),
                write_offset: (number << 20) as i64,
                finish_write: (number << 20) + piece.len() == data.len(),
                data: piece.into(),
            });
        }
        ByteStreamClient::new(self.upstream.clone())
            .write(stream::iter(plain))
            .await
    }

    async fn query_write_status(
        &self,
        _: Request<QueryWriteStatusRequest>,
    ) -> Answer<QueryWriteStatusResponse> {
        Err(Status::unimplemented("nvcache resumes no upload"))
    }
}

#[tonic::async_trait]
impl Execution for Handler {
    type ExecuteStream = BoxStream<'static, Result<Operation, Status>>;
    type WaitExecutionStream = Streaming<Operation>;

    async fn execute(&self, request: Request<api::ExecuteRequest>) -> Answer<Self::ExecuteStream> {
        if self.state.loses_an_input.swap(false, Relaxed) {
            return Err(Status::failed_precondition("an input is missing"));
        }
        if self.state.has_unfit_workers.load(Relaxed) {
            return Ok(Response::new(stream::iter([Ok(exit_with(127))]).boxed()));
        }
        let mut upstream = ExecutionClient::new(self.upstream.clone());
        let answer = upstream.execute(request.into_inner()).await?;
        Ok(answer.map(StreamExt::boxed))
    }

    async fn wait_execution(
        &self,
        request: Request<api::WaitExecutionRequest>,
    ) -> Answer<Self::WaitExecutionStream> {
        ExecutionClient::new(self.upstream.clone())
            .wait_execution(request.into_inner())
            .await
    }
}

fn exit_with(exit_code: i32) -> Operation {
    let result = api::ActionResult {
        exit_code,
        ..Default::default()
    };
    let response = api::ExecuteResponse {
        result: Some(result),
        ..Default::default()
    };
    let encoded = Any {
        value: response.encode_to_vec(),
        ..Default::default()
    };
    Operation {
        done: true,
        result: Some(operation::Result::Response(encoded)),
        ..Default::default()
    }
}
