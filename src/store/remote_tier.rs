//! This file says what the store asks of a remote cache.
//!
//! It is a trait so that the library can be built without the network code in `store::remote`.

use std::path::Path;

use super::entry::{EntryId, EntryList};
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};

/// One call's view of a store that is shared with other machines. It checks everything before it
/// returns it, and limits the time that the call waits.
pub trait RemoteTier: Send + Sync {
    /// Fetches the entries under `key`, if the remote has any.
    fn list(&self, key: Digest) -> Result<Option<EntryList>, ServiceFault>;

    /// Fetches the blobs in one round trip. The result has one item for each blob, in order, and
    /// that item is `None` if the remote lacks the blob. A large blob goes to an unnamed file in
    /// the directory `spool`.
    fn blobs(&self, blobs: &[Blob], spool: &Path) -> Result<Vec<Option<Content>>, ServiceFault>;

    /// Whether the call has fetched anything that may be due for renewal.
    fn has_fetched_old(&self) -> bool;

    /// Queues an entry of the local store, to be sent in the background.
    fn upload(&self, upload: Upload);

    /// Returns the message about a failed upload, if the user has not been told of it yet.
    fn take_upload_fault(&self) -> Option<String>;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Upload {
    pub id: EntryId,
    pub reason: UploadReason,
}

/// Why an entry is to be uploaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum UploadReason {
    /// The entry was just made, so the remote lacks it or has a damaged one.
    New,
    /// The entry gave a hit. The remote may lack it, or have a copy that is due for renewal.
    Used,
}

/// Why a remote cache gave no result.
pub enum ServiceFault {
    /// The service has just failed. The text is for the user, and holds no credentials.
    New(String),
    /// The service failed a short while ago and is being left alone. The user has been told.
    Resting,
}
