//! This file asks the service to run an action, follows it to its result, and fetches the outputs.
//!
//! The service calls a running action an operation, and streams updates about it. An operation has
//! a name, by which it can be followed again after a dropped connection, or be cancelled.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use bstr::BString;
use futures::future::try_join_all;
use prost::Message;
use tonic::{Code, Status, Streaming};

use super::job::{JobOutputs, MAX_RUN_TIME};
use crate::base::cancel::{Cancelled, POLL};
use crate::base::digest::Blob;
use crate::base::os::lock;
use crate::base::watchdog;
use crate::store::net::reapi::{self, Connection, api};
use crate::store::net::{Exchange, NetFailure};
use api::execution_client::ExecutionClient;
use api::execution_stage::Value as Stage;

/// The most reconnections in a row that may bring no update.
const MAX_RECONNECTS: u32 = 3;
/// The pause before a reconnection is this, doubled for each failure in a row.
const BACKOFF_UNIT: Duration = Duration::from_millis(50);
/// A cluster that takes longer than this to find a worker is no help.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(60);
/// The service should end an action before this, but may ignore the action's own limit.
const MAX_TOTAL_TIME: Duration = MAX_RUN_TIME.saturating_mul(2);
/// Cancelling is a courtesy to the cluster, so it may delay a call only briefly.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(500);

/// What the service last said about the operation.
#[derive(Default)]
struct OperationState {
    /// This is `None` if the service has not named an operation yet, or has forgotten it.
    name: Option<String>,
    has_started: bool,
}

impl OperationState {
    fn of(update: &Operation) -> Self {
        let decode = |encoded: &[u8]| api::ExecuteOperationMetadata::decode(encoded).ok();
        let metadata = update.metadata.as_ref().and_then(|it| decode(&it.value));
        Self {
            name: Some(update.name.clone()),
            // An action that waits may be in any of the other stages, not only in `Queued`.
            has_started: metadata
                .is_some_and(|it| matches!(it.stage(), Stage::Executing | Stage::Completed)),
        }
    }
}

/// Runs an action whose inputs have been uploaded. Returns `None` if the caller cancelled it.
pub async fn execute(
    connection: &Connection,
    action: Blob,
    cancelled: Cancelled<'_>,
) -> Result<Option<api::ActionResult>, NetFailure> {
    let remote = Submission {
        connection,
        action,
        state: Mutex::default(),
    };
    let request = Exchange::new("execute").about(action.digest);
    let result = tokio::select! {
        result = remote.follow() => result.map(Some),
        failure = remote.until_stalled() => Err(failure),
        () = until(cancelled) => Ok(None),
    };
    match &result {
        Ok(Some(finished)) => request.log(format!("exit code {}", finished.exit_code)),
        Ok(None) => request.log("cancelled"),
        Err(failure) => request.log(failure),
    }
    if !matches!(result, Ok(Some(_))) {
        remote.cancel().await;
    }
    result
}

/// Completes when the work is no longer wanted.
pub async fn until(cancelled: Cancelled<'_>) {
    while !cancelled() {
        // The request that runs beside this loop has its own time limit, so the call is not stuck.
        watchdog::note();
        tokio::time::sleep(POLL).await;
    }
}

/// One action on its way through the service.
struct Submission<'a> {
    connection: &'a Connection,
    action: Blob,
    state: Mutex<OperationState>,
}

impl Submission<'_> {
    /// Starts the action and waits for its result, reconnecting when the stream of updates breaks.
    async fn follow(&self) -> Result<api::ActionResult, NetFailure> {
        let mut failures_in_a_row = 0;
        let mut has_restarted = false;
        loop {
            let status = match self.receive_updates(&mut failures_in_a_row).await {
                Ok(last_update) => return result_of(last_update),
                Err(status) => status,
            };
            failures_in_a_row += 1;
            if status.code() == Code::NotFound && !has_restarted {
                tracing::debug!("the executor has forgotten the operation; starting it again");
                has_restarted = true;
                *lock(&self.state) = OperationState::default();
            } else if is_transient(status.code()) && failures_in_a_row <= MAX_RECONNECTS {
                tracing::debug!(code = ?status.code(), "the stream of updates broke; reconnecting");
                tokio::time::sleep(BACKOFF_UNIT * 2_u32.pow(failures_in_a_row)).await;
            } else {
                return Err(reapi::status_failure(status));
            }
        }
    }

    /// Reads one stream of updates, and returns the update that says that the operation is done.
    /// Every update resets `failures_in_a_row`, since it shows that the service works.
    async fn receive_updates(&self, failures_in_a_row: &mut u32) -> Result<Operation, Status> {
        let mut updates = self.open_stream().await?;
        while let Some(update) = updates.message().await? {
            *failures_in_a_row = 0;
            *lock(&self.state) = OperationState::of(&update);
            if update.done {
                return Ok(update);
            }
        }
        Err(Status::unavailable("the stream ended early"))
    }

    /// Rejoins the operation if there is one, and otherwise submits the action.
    async fn open_stream(&self) -> Result<Streaming<Operation>, Status> {
        let connection = self.connection;
        let mut client = ExecutionClient::new(connection.channel.clone());
        let operation_name = lock(&self.state).name.clone();
        let response = if let Some(name) = operation_name {
            let message = connection.with_headers(api::WaitExecutionRequest { name });
            client.wait_execution(message).await?
        } else {
            let message = connection.with_headers(api::ExecuteRequest {
                instance_name: connection.instance.clone(),
                action_digest: Some(reapi::to_api(self.action)),
                skip_cache_lookup: true,
                digest_function: reapi::SHA256,
                ..Default::default()
            });
            client.execute(message).await?
        };
        Ok(response.into_inner())
    }

    /// Completes only if the service stops answering or the operation takes too long.
    ///
    /// A healthy operation may send no update for minutes, so its stream cannot have a timeout.
    /// This sends a cheap request from time to time instead. Any answer will do, even an error.
    async fn until_stalled(&self) -> NetFailure {
        let started = Instant::now();
        loop {
            tokio::time::sleep(self.connection.timeout).await;
            if let Err(silence @ NetFailure::NoAnswer(_)) = self.connection.capabilities().await {
                return silence;
            }
            let elapsed = started.elapsed();
            let has_started = lock(&self.state).has_started;
            if elapsed > MAX_TOTAL_TIME || (elapsed > MAX_QUEUE_TIME && !has_started) {
                let seconds = elapsed.as_secs();
                return NetFailure::other(format!("an action is not done after {seconds} s"));
            }
        }
    }

    /// Tells the service that nobody waits for the result any more, so that it frees the worker.
    async fn cancel(&self) {
        let Some(name) = lock(&self.state).name.clone() else {
            return;
        };
        let exchange = || async {
            let message = CancelOperationRequest { name: name.clone() };
            let mut client = OperationsClient::new(self.connection.channel.clone());
            let response = client.cancel_operation(self.connection.with_headers(message));
            response.await.map_err(reapi::status_failure)
        };
        let request = Exchange::new("cancel").about(self.action.digest);
        let _ = request.send(CANCEL_TIMEOUT, exchange).await;
    }
}

/// Says whether a dropped connection or a restarting server can cause this code.
fn is_transient(code: Code) -> bool {
    matches!(
        code,
        Code::Unavailable
            | Code::ResourceExhausted
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::DeadlineExceeded
    )
}

/// Takes the action's result out of an operation that is done.
fn result_of(done: Operation) -> Result<api::ActionResult, NetFailure> {
    let no_result = || NetFailure::other("an operation ended without a result");
    let encoded = match done.result {
        Some(operation::Result::Response(encoded)) => encoded,
        Some(operation::Result::Error(status)) => return Err(reapi::code_failure(status.code)),
        None => return Err(no_result()),
    };
    let response = api::ExecuteResponse::decode(&encoded.value[..]).map_err(|_| no_result())?;
    // This status is the service's, and 0 means success. The program's own is in the result.
    match response.status.map_or(0, |status| status.code) {
        0 => response.result.ok_or_else(no_result),
        code @ 1.. => Err(reapi::code_failure(code)),
        _ => Err(no_result()),
    }
}

/// Fetches the messages and the `wanted` files of a result, all at once.
pub async fn fetch_outputs(
    connection: &Connection,
    result: &api::ActionResult,
    wanted: &[BString],
) -> Result<JobOutputs, NetFailure> {
    // Files that were not asked for are ignored, so a server cannot add a path of its choice.
    let is_wanted = |file: &&api::OutputFile| wanted.iter().any(|path| *path == file.path);
    let files = result.output_files.iter().filter(is_wanted);
    let files = files.map(async |file| {
        let content = fetch(connection, &file.digest, &file.contents).await?;
        Ok((BString::from(file.path.as_str()), content))
    });
    let stdout = fetch(connection, &result.stdout_digest, &result.stdout_raw);
    let stderr = fetch(connection, &result.stderr_digest, &result.stderr_raw);
    let (files, stdout, stderr) = tokio::try_join!(try_join_all(files), stdout, stderr)?;
    Ok(JobOutputs {
        stdout,
        stderr,
        outputs: files.into_iter().collect(),
    })
}

/// Returns one output, checked against its digest. A server may give its content inline, its digest,
/// or both.
async fn fetch(
    connection: &Connection,
    digest: &Option<api::Digest>,
    inline: &[u8],
) -> Result<Vec<u8>, NetFailure> {
    let Some(digest) = digest else {
        return Ok(inline.to_vec());
    };
    let blob = reapi::from_api(digest).ok_or_else(|| NetFailure::other("a digest is not valid"))?;
    let content = if inline.is_empty() {
        connection.read(blob).await?
    } else {
        Some(inline.to_vec())
    };
    match content {
        Some(content) if Blob::of(&content) == blob => Ok(content),
        _ => Err(NetFailure::other("an output is missing or damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_action_on_a_worker_has_started() {
        let has_started = |stage: Stage| {
            let metadata = api::ExecuteOperationMetadata {
                stage: stage.into(),
                ..Default::default()
            };
            let mut update = Operation::default();
            update.metadata.get_or_insert_default().value = metadata.encode_to_vec();
            OperationState::of(&update).has_started
        };
        let waiting = [Stage::Unknown, Stage::CacheCheck, Stage::Queued];
        assert_eq!(waiting.map(has_started), [false; 3]);
        assert!(has_started(Stage::Executing));
        assert!(!OperationState::of(&Operation::default()).has_started);
    }
}
