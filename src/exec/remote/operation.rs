//! Follows one action from `Execute` to its result, across dropped connections.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tonic::{Code, Status, Streaming};

use crate::exec::{Cancelled, POLL};
use crate::net::reapi::{self, Connection, api};
use crate::net::{Failure, within};
use crate::os::lock;
use crate::store::Blob;
use api::execution_client::ExecutionClient;

/// Attempts in a row that bring no news of the operation.
const MAX_RECONNECTS: u32 = 3;
/// A cluster that takes longer than this to find a worker is no help.
const MAX_QUEUED: Duration = Duration::from_secs(60);
const MAX_TOTAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Progress {
    name: Option<String>,
    is_queued: bool,
}

/// `None` if it was cancelled. The server is told whenever the result is no longer awaited.
pub async fn execute(
    connection: &Connection,
    action: Blob,
    cancelled: Cancelled<'_>,
) -> Result<Option<api::ActionResult>, Failure> {
    let progress = Mutex::new(Progress::default());
    let result = tokio::select! {
        result = follow(connection, action, &progress) => result.map(Some),
        failure = watch(connection, &progress) => Err(failure),
        () = until(cancelled) => Ok(None),
    };
    let name = lock(&progress).name.take();
    if let Some(name) = name.filter(|_| !matches!(result, Ok(Some(_)))) {
        let (mut client, request) = (
            OperationsClient::new(connection.channel.clone()),
            connection.request(CancelOperationRequest { name }),
        );
        let _ = within(Duration::from_millis(500), 0, async {
            client
                .cancel_operation(request)
                .await
                .map_err(reapi::failure)
        })
        .await;
    }
    result
}

pub async fn until(cancelled: Cancelled<'_>) {
    while !cancelled() {
        tokio::time::sleep(POLL).await;
    }
}

/// A running action may be silent for minutes, so the server's pulse is taken apart from it.
async fn watch(connection: &Connection, progress: &Mutex<Progress>) -> Failure {
    let started = Instant::now();
    loop {
        tokio::time::sleep(connection.timeout).await;
        if let Err(failure) = connection.capabilities().await
            && failure.starts_with("no answer")
        {
            return failure;
        }
        let progress = lock(progress);
        if started.elapsed()
            > if progress.is_queued || progress.name.is_none() {
                MAX_QUEUED
            } else {
                MAX_TOTAL
            }
        {
            return format!(
                "an action is not done after {} s",
                started.elapsed().as_secs()
            );
        }
    }
}

async fn follow(
    connection: &Connection,
    action: Blob,
    progress: &Mutex<Progress>,
) -> Result<api::ActionResult, Failure> {
    let (mut fruitless, mut restarts) = (0, 0);
    loop {
        let name = lock(progress).name.clone();
        let receive = async {
            let mut updates = open(connection, action, name).await?;
            while let Some(update) = updates.message().await? {
                fruitless = 0;
                let metadata = update
                    .metadata
                    .as_ref()
                    .and_then(|any| api::ExecuteOperationMetadata::decode(&any.value[..]).ok());
                let is_queued = metadata.is_some_and(|metadata| {
                    metadata.stage() == api::execution_stage::Value::Queued
                });
                *lock(progress) = Progress {
                    name: Some(update.name.clone()),
                    is_queued,
                };
                if update.done {
                    return Ok(update);
                }
            }
            Err(Status::unavailable("the stream ended early"))
        };
        let status = match receive.await {
            Ok(done) => return result_of(done),
            Err(status) => status,
        };
        fruitless += 1;
        match status.code() {
            // The server has forgotten the operation.
            Code::NotFound if restarts == 0 => (restarts, lock(progress).name) = (1, None),
            Code::Unavailable
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::DeadlineExceeded
                if fruitless <= MAX_RECONNECTS =>
            {
                tokio::time::sleep(Duration::from_millis(50 << fruitless)).await;
            }
            _ => return Err(reapi::failure(status)),
        }
    }
}

async fn open(
    connection: &Connection,
    action: Blob,
    name: Option<String>,
) -> Result<Streaming<Operation>, Status> {
    let mut client = ExecutionClient::new(connection.channel.clone());
    let response = match name {
        Some(name) => {
            client
                .wait_execution(connection.request(api::WaitExecutionRequest { name }))
                .await
        }
        None => {
            let (instance_name, action_digest) =
                (connection.instance.clone(), Some(reapi::to_api(action)));
            client
                .execute(connection.request(api::ExecuteRequest {
                    instance_name,
                    action_digest,
                    skip_cache_lookup: true,
                    ..Default::default()
                }))
                .await
        }
    };
    response.map(tonic::Response::into_inner)
}

fn result_of(done: Operation) -> Result<api::ActionResult, Failure> {
    let response = match done.result {
        Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
        Some(operation::Result::Error(status)) => return Err(reapi::describe_code(status.code)),
        None => None,
    };
    match response.map(|response| {
        (
            response.status.map_or(0, |status| status.code),
            response.result,
        )
    }) {
        Some((0, Some(result))) => Ok(result),
        Some((code @ 1.., _)) => Err(reapi::describe_code(code)),
        _ => Err("an operation ended without a result".into()),
    }
}
