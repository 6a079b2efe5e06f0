//! This file says what the store asks of a remote cache.
//!
//! It is a trait so that the library can be built without the network code in `store::remote`.

use std::time::Duration;

use super::entry::{EntryId, EntryList};
use crate::base::digest::{Blob, Digest};

/// A store that is shared with other machines. It checks everything before it returns it, and
/// takes no longer than the `limit` that it is given.
pub trait RemoteTier: Send + Sync {
    /// Fetches the entries under `key`, if the remote has any.
    fn list(&self, key: Digest, limit: Duration) -> Result<Option<EntryList>, RemoteFault>;

    /// Fetches the blobs in one round trip. The result has one item for each blob, in order, and
    /// that item is `None` if the remote lacks the blob.
    fn blobs(&self, blobs: &[Blob], limit: Duration) -> Result<Vec<Option<Vec<u8>>>, RemoteFault>;

    /// Queues an entry of the local store, to be sent in the background.
    fn upload(&self, upload: Upload);

    /// Returns the message about a failed upload, if the user has not been told of it yet.
    fn take_upload_fault(&self) -> Option<String>;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Upload {
    pub id: EntryId,
    pub need: Need,
}

/// Whether the remote needs an entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Need {
    /// The entry was just made, so the remote lacks it or has a damaged one.
    Certain,
    /// The entry gave a local hit, so the remote was not asked.
    IfMissing,
}

/// Why a remote cache or an executor gave no result.
pub enum RemoteFault {
    /// The service has just failed. The text is for the user, and holds no credentials.
    New(String),
    /// The service failed a short while ago and is being left alone. The user has been told.
    Resting,
}
