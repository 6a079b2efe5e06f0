//! This file defines what a key points at: a short list of entries, each of which names blobs.
//!
//! These types are stored, so the order and the types of their fields must not change.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::base::digest::{Blob, Digest};

/// The most entries under one key. This is enough for a few branches and their recent edits.
pub const MAX_ENTRIES: usize = 8;
/// The most bytes that an encoded [`EntryList`] may take.
pub const MAX_LIST_BYTES: u64 = 4 << 20;
pub const MAX_BLOB_BYTES: u64 = 4 << 30;

/// One stored result. Several can share a key, and their conditions say which one applies.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Tells this entry from the others under its key.
    pub variant: Digest,
    /// What made the entry: `call`, a stage's name, or `library`.
    pub kind: String,
    /// The source that was compiled, so that a user can clear one source's entries.
    pub source: BString,
    /// How long the work took, which is the time that a hit saves.
    pub millis: u64,
    /// A blob that says when the entry applies. It is read before the parts are.
    pub condition: Option<Blob>,
    /// The result itself, as named blobs.
    pub parts: Vec<(String, Blob)>,
    /// The entries that this one was made from, which bundles and uploads take along with it.
    pub related: Vec<EntryId>,
}

impl Entry {
    pub fn part_blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.parts.iter().map(|(_name, blob)| *blob)
    }

    /// Returns every blob that the entry needs: its condition first, then its parts.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.condition.into_iter().chain(self.part_blobs())
    }

    /// Returns the id that this entry has when it is stored under `key`.
    pub fn id_under(&self, key: Digest) -> EntryId {
        EntryId {
            key,
            variant: self.variant,
        }
    }
}

/// The entries under one key, with the most recently used one first.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct EntryList {
    pub entries: Vec<Entry>,
}

impl EntryList {
    /// Puts `entry` at the front, in place of any entry of the same variant. A full list loses
    /// its least recently used entry.
    pub fn put_first(&mut self, entry: Entry) {
        self.entries.retain(|other| other.variant != entry.variant);
        self.entries.insert(0, entry);
        self.entries.truncate(MAX_ENTRIES);
    }

    pub fn get(&self, variant: Digest) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.variant == variant)
    }
}

/// Names one entry in the store.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct EntryId {
    pub key: Digest,
    pub variant: Digest,
}

impl EntryId {
    /// Returns `KEY/VARIANT`, which is how the journal names an entry.
    pub fn to_text(self) -> String {
        format!("{}/{}", self.key, self.variant)
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let (key, variant) = text.split_once('/')?;
        Some(Self {
            key: Digest::from_hex(key)?,
            variant: Digest::from_hex(variant)?,
        })
    }
}
