//! This file defines what a key is made from: a list of labelled fields.
//!
//! The same list is hashed to give the key, and is compared with an earlier list to explain a miss.
//! So the explanation cannot overlook anything that the key depends on. The encoding of these types
//! is what gets hashed: reordering their fields or variants would change every key.

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::codec;
use super::digest::Digest;

/// Raise this if keys turn out to be unsound. Every older entry then becomes a miss.
const KEY_VERSION: &str = "1";

/// The kind of thing that a field describes. It decides how a change is worded for the user.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Label {
    /// A program that takes part in the compile.
    Tool,
    /// A command-line argument. The field's name is the whole argument.
    Flag,
    /// An environment variable.
    Variable,
    /// A location that affects the result, such as the working directory.
    Path,
    /// A file that the compiler reads, such as a header.
    File,
    /// Any other input, such as the output of an earlier stage.
    Input,
    /// One of nvcache's own settings.
    Setting,
}

/// One thing that a result depends on.
#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Field {
    pub label: Label,
    pub name: BString,
    pub value: Value,
}

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Value {
    /// A value that an explanation may show to the user.
    Text(BString),
    /// The digest of a value that is large or may be secret.
    Content(Digest),
}

/// The fields of one key. Their order is part of the key.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Fields(pub Vec<Field>);

impl Fields {
    /// Adds a field whose value may be shown.
    pub fn text(&mut self, label: Label, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.add(label, name.as_ref(), Value::Text(value.as_ref().into()));
    }

    /// Adds a field of whose value only the digest is kept.
    pub fn content(&mut self, label: Label, name: impl AsRef<[u8]>, digest: Digest) {
        self.add(label, name.as_ref(), Value::Content(digest));
    }

    fn add(&mut self, label: Label, name: &[u8], value: Value) {
        let name = name.into();
        self.0.push(Field { label, name, value });
    }

    /// Adds a command-line argument.
    pub fn flag(&mut self, flag: impl AsRef<[u8]>) {
        self.text(Label::Flag, flag, "");
    }

    /// Hashes the fields. `domain` names the kind of entry, so that two kinds never share a key.
    pub fn key(&self, domain: &str) -> Digest {
        let encoded = codec::encode(self);
        Digest::of_parts([KEY_VERSION.as_bytes(), domain.as_bytes(), &encoded])
    }
}
