//! What a key points at: a short list of entries, each naming content-addressed blobs.

use bstr::BString;
use serde::{Deserialize, Serialize};

pub use crate::digest::Blob;
use crate::digest::Digest;

/// Enough for a few branches and their recent edits.
pub const MAX_ENTRIES: usize = 8;
pub const MAX_RECORD_BYTES: u64 = 4 << 20;
pub const MAX_BLOB_BYTES: u64 = 4 << 30;

/// The most recently used entry comes first.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Record(pub Vec<Entry>);

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Tells this entry from the others under its key.
    pub variant: Digest,
    /// `call`, a stage's name, or `library`.
    pub kind: String,
    pub source: BString,
    /// How long the work took.
    pub millis: u64,
    /// A blob that says when the entry applies. It is read before the parts are.
    pub condition: Option<Blob>,
    pub parts: Vec<(String, Blob)>,
    /// The entries that this one was made from.
    pub related: Vec<EntryId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct EntryId {
    pub key: Digest,
    pub variant: Digest,
}

impl Entry {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.condition
            .into_iter()
            .chain(self.parts.iter().map(|&(_, blob)| blob))
    }
}

impl Record {
    pub fn put_first(&mut self, entry: Entry) {
        self.0.retain(|other| other.variant != entry.variant);
        self.0.insert(0, entry);
        self.0.truncate(MAX_ENTRIES);
    }
}

impl EntryId {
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
