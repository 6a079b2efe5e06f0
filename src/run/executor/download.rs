//! This file fetches the outputs of a job that has succeeded, and checks them against their
//! digests.

use bstr::BString;
use futures::future::try_join_all;

use super::job::JobOutputs;
use crate::base::digest::Blob;
use crate::store::net::NetFailure;
use crate::store::net::reapi::{self, Connection, api};

/// Fetches the messages and the `wanted` files of a result, all at once.
pub async fn outputs(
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

/// Returns one output. A server may give its content inline, its digest, or both.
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
