//! Records in the action cache of the Remote Execution API, and blobs in its storage.
//!
//! A key becomes an action that is never run. Its result carries the record as its standard output, and names the
//! blobs as output files, so that the server keeps them together.

use std::collections::{HashMap, HashSet};

use prost::Message;

use crate::config::Service;
use crate::digest::Digest;
use crate::net::reapi::{self, Connection, api};
use crate::net::{Failure, within};
use crate::store::{Blob, Entry, Record};
use api::action_cache_client::ActionCacheClient;

pub struct ActionCache(Connection);

/// The encoded action and its command.
fn action(key: Digest) -> [Vec<u8>; 2] {
    let command = api::Command {
        arguments: vec!["nvcache-v1".into(), key.to_string()],
        ..Default::default()
    }
    .encode_to_vec();
    let [command_digest, input_root_digest] =
        [&command[..], b""].map(|bytes| Some(reapi::to_api(Blob::of(bytes))));
    [
        api::Action {
            command_digest,
            input_root_digest,
            ..Default::default()
        }
        .encode_to_vec(),
        command,
    ]
}

impl ActionCache {
    pub fn new(service: &Service) -> Result<Self, Failure> {
        Connection::new(service).map(Self)
    }

    fn client(&self) -> ActionCacheClient<tonic::transport::Channel> {
        ActionCacheClient::new(self.0.channel.clone())
    }

    pub async fn record(&self, key: Digest) -> Result<Option<Vec<u8>>, Failure> {
        let action_digest = Some(reapi::to_api(Blob::of(&action(key)[0])));
        let request = api::GetActionResultRequest {
            instance_name: self.0.instance.clone(),
            action_digest,
            inline_stdout: true,
            ..Default::default()
        };
        let ask = async {
            reapi::found(
                self.client()
                    .get_action_result(self.0.request(request))
                    .await,
            )
        };
        let Some(result) = within(self.0.timeout, 0, ask)
            .await?
            .map(tonic::Response::into_inner)
        else {
            return Ok(None);
        };
        match result.stdout_digest.as_ref().and_then(reapi::from_api) {
            // A server need not inline.
            Some(blob)
                if result.stdout_raw.is_empty()
                    && blob.size <= crate::store::record::MAX_RECORD_BYTES =>
            {
                self.0.read(blob).await
            }
            _ => Ok(Some(result.stdout_raw)),
        }
    }

    pub async fn blob(&self, blob: Blob) -> Result<Option<Vec<u8>>, Failure> {
        self.0.read(blob).await
    }

    pub async fn put_blob(&self, blob: Blob, content: &[u8]) -> Result<(), Failure> {
        self.0.upload(&HashMap::from([(blob, content)])).await
    }

    pub async fn put_record(
        &self,
        key: Digest,
        record: &Record,
        packed: Vec<u8>,
    ) -> Result<(), Failure> {
        let [action, command] = action(key);
        self.0
            .upload(
                &[&action, &command, &packed]
                    .into_iter()
                    .map(|bytes| (Blob::of(bytes), &bytes[..]))
                    .collect(),
            )
            .await?;
        // Servers refuse a result that names a blob which they lack, as an older entry's may be.
        let mut blobs: HashSet<Blob> = record.0.iter().flat_map(Entry::blobs).collect();
        self.0
            .missing(blobs.clone())
            .await?
            .iter()
            .for_each(|blob| _ = blobs.remove(blob));
        let file = |blob: Blob| api::OutputFile {
            path: blob.digest.to_string(),
            digest: Some(reapi::to_api(blob)),
            ..Default::default()
        };
        let mut output_files: Vec<_> = blobs.into_iter().map(file).collect();
        output_files.sort_by(|a, b| a.path.cmp(&b.path));
        let result = api::ActionResult {
            output_files,
            stdout_digest: Some(reapi::to_api(Blob::of(&packed))),
            stdout_raw: packed,
            ..Default::default()
        };
        let request = api::UpdateActionResultRequest {
            instance_name: self.0.instance.clone(),
            action_digest: Some(reapi::to_api(Blob::of(&action))),
            action_result: Some(result),
            ..Default::default()
        };
        within(self.0.timeout, 0, async {
            self.client()
                .update_action_result(self.0.request(request))
                .await
                .map(drop)
                .map_err(reapi::failure)
        })
        .await
    }
}
