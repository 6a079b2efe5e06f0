//! This file holds what a compiler printed. The store keeps messages in this form too, so the
//! encoding of these types must not change.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The pieces of text that were printed, in order, each with the stream that it went to.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Messages(pub Vec<(Stream, BString)>);

impl Messages {
    pub fn new(stdout: &[u8], stderr: &[u8]) -> Self {
        let mut pieces = Vec::new();
        for (stream, text) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
            if !text.is_empty() {
                pieces.push((stream, text.into()));
            }
        }
        Self(pieces)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether any piece contains `text`.
    pub fn mention(&self, text: &[u8]) -> bool {
        self.0.iter().any(|(_, message)| message.contains_str(text))
    }

    /// The text of all pieces, whatever their streams.
    pub fn joined(&self) -> Vec<u8> {
        bstr::concat(self.0.iter().map(|(_, text)| text))
    }

    /// Applies `change` to the text of each piece.
    pub fn map(self, change: impl Fn(BString) -> BString) -> Self {
        let pieces = self.0.into_iter();
        let changed = pieces.map(|(stream, text)| (stream, change(text)));
        Self(changed.collect())
    }
}
