//! One call's way to the store, for its record and for its actions.

use crate::base::digest::Digest;
use crate::store::{Disk, Entry, EntryId, Found, Store, Usage};

pub struct Cache(pub(super) Store);

impl Cache {
    /// The first whole entry under `key` that `applies` accepts, given its encoded condition.
    pub fn find<T>(
        &self,
        key: Digest,
        applies: impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T>> {
        self.0.find(key, applies)
    }

    /// Like [`Self::find`], but large parts stay in their files.
    pub fn find_parts<T>(
        &self,
        key: Digest,
        applies: impl FnMut(&Entry, &[u8]) -> Option<T>,
    ) -> Option<Found<T, crate::base::content::Content>> {
        self.0.find_parts(key, applies)
    }

    /// `None` if the store is read-only or has a fault, which it notes in its usage.
    pub fn put(
        &self,
        key: Digest,
        entry: &Entry,
        condition: &[u8],
        parts: &[&[u8]],
    ) -> Option<EntryId> {
        self.0.put(key, entry, condition, parts)
    }

    pub fn discard(&self, id: EntryId) {
        self.0.discard(id);
    }

    /// For the history, which demotes the entries of outputs that keep missing.
    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    pub fn take_upload_fault(&self) -> Option<String> {
        self.0.take_upload_fault()
    }

    pub fn usage(&self) -> Usage {
        self.0.usage()
    }
}
