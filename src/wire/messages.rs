//! What a compiler printed. The store keeps this form too, so its encoding must not change.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What was printed, in order.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Messages(pub Vec<(Stream, BString)>);

impl Messages {
    pub fn new(stdout: &[u8], stderr: &[u8]) -> Self {
        let both = [(Stream::Stdout, stdout), (Stream::Stderr, stderr)];
        Self(
            both.into_iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(stream, text)| (stream, text.into()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mention(&self, text: &[u8]) -> bool {
        self.0.iter().any(|(_, message)| message.contains_str(text))
    }

    pub fn map(self, change: impl Fn(BString) -> BString) -> Self {
        Self(
            self.0
                .into_iter()
                .map(|(stream, text)| (stream, change(text)))
                .collect(),
        )
    }
}
