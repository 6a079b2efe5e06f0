//! This file uses a Remote Execution API service as a remote cache.
//!
//! Blobs go in the service's content-addressed storage. Its only mutable table is the action cache,
//! which maps actions to their results. So each key is turned into a placeholder action that is
//! never run. The result of that action carries the list of entries as its standard output. It does
//! not name the entries' blobs, because a server hides a whole result once one of its files is gone.

use prost::Message;
use tonic::transport::Channel;

use crate::base::digest::{Blob, Digest};
use crate::config::Service;
use crate::store::entry::MAX_LIST_BYTES;
use crate::store::net::reapi::{self, Connection, api};
use crate::store::net::{Exchange, NetFailure};
use api::action_cache_client::ActionCacheClient;

pub struct ActionCache {
    pub connection: Connection,
}

/// Returns the action that stands for a key, and its command, both encoded.
fn placeholder(key: Digest) -> (Vec<u8>, Vec<u8>) {
    let command = api::Command {
        arguments: vec!["nvcache-v1".into(), key.to_string()],
        ..Default::default()
    };
    let command = command.encode_to_vec();
    let empty_directory = b"";
    let action = api::Action {
        command_digest: Some(api_digest(&command)),
        input_root_digest: Some(api_digest(empty_directory)),
        ..Default::default()
    };
    (action.encode_to_vec(), command)
}

impl ActionCache {
    pub fn new(service: &Service) -> Result<Self, NetFailure> {
        let mut connection = Connection::new(service)?;
        connection.writes_in_background = true;
        Ok(Self { connection })
    }

    pub async fn packed_list(&self, key: Digest) -> Result<Option<Vec<u8>>, NetFailure> {
        let Some(result) = self.get_result(key).await? else {
            return Ok(None);
        };
        // A server may ignore `inline_stdout`, and give only its digest.
        if result.stdout_raw.is_empty()
            && let Some(blob) = result.stdout_digest.as_ref().and_then(reapi::from_api)
            && blob.size <= MAX_LIST_BYTES
        {
            return self.connection.read(blob).await;
        }
        Ok(Some(result.stdout_raw))
    }

    pub async fn put_list(&self, key: Digest, packed: Vec<u8>) -> Result<(), NetFailure> {
        // The protocol requires the action and its command to be stored before their result is.
        let (action, command) = placeholder(key);
        let contents = [&action, &command, &packed].map(|it| (Blob::of(it), it.as_slice()));
        self.connection.upload(&contents.into()).await?;

        let result = api::ActionResult {
            stdout_digest: Some(api_digest(&packed)),
            ..Default::default()
        };
        let message = api::UpdateActionResultRequest {
            instance_name: self.connection.instance.clone(),
            action_digest: Some(api_digest(&action)),
            action_result: Some(result),
            digest_function: reapi::SHA256,
            ..Default::default()
        };
        let attempt = || async {
            let message = self.connection.with_headers(message.clone());
            let response = self.client().update_action_result(message).await;
            response.map_err(reapi::status_failure)
        };
        let request = Exchange::new("put entries").about(key);
        request.send(self.connection.timeout, attempt).await?;
        Ok(())
    }

    async fn get_result(&self, key: Digest) -> Result<Option<api::ActionResult>, NetFailure> {
        let (action, _command) = placeholder(key);
        let message = api::GetActionResultRequest {
            instance_name: self.connection.instance.clone(),
            action_digest: Some(api_digest(&action)),
            inline_stdout: true,
            digest_function: reapi::SHA256,
            ..Default::default()
        };
        let attempt = || async {
            let message = self.connection.with_headers(message.clone());
            let response = self.client().get_action_result(message).await;
            reapi::none_if_not_found(response.map(tonic::Response::into_inner))
        };
        let size = |result: &api::ActionResult| result.encoded_len() as u64;
        let request = Exchange::new("get entries").about(key);
        request.fetch(self.connection.timeout, attempt, size).await
    }

    fn client(&self) -> ActionCacheClient<Channel> {
        ActionCacheClient::new(self.connection.channel.clone())
    }
}

fn api_digest(content: &[u8]) -> api::Digest {
    reapi::to_api(Blob::of(content))
}
