//! This file says what the store asks of a remote cache.
//!
//! It is a trait so that the library can be built without the network code in `store::remote`.

use std::sync::Arc;

use super::disk::Disk;
use super::entry::{EntryId, EntryList};
use crate::digest::{Blob, Digest};

/// A store that is shared with other machines. It checks everything before it returns it.
pub trait RemoteTier: Send + Sync {
    /// Fetches the entries under `key`, if the remote has any.
    fn list(&self, key: Digest) -> Result<Option<EntryList>, RemoteFault>;

    /// Fetches the blobs in one round trip. The result has one item for each blob, in order, and
    /// that item is `None` if the remote lacks the blob.
    fn blobs(&self, blobs: &[Blob]) -> Result<Vec<Option<Vec<u8>>>, RemoteFault>;

    /// Sends an entry of the local store in the background.
    fn upload(self: Arc<Self>, from: Disk, id: EntryId);
}

/// Why a remote cache or an executor gave no result.
pub enum RemoteFault {
    /// The service has just failed. The text is for the user, and holds no credentials.
    New(String),
    /// The service failed a short while ago and is being left alone. The user has been told.
    Resting,
}
