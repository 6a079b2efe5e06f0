//! A key as a list of labelled fields. The same list gives the hash and explains a miss.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// Raise this when keys are found unsound: every older entry becomes a miss.
const KEY_VERSION: &str = "1";

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Label {
    Tool,
    Flag,
    Variable,
    Path,
    File,
    Input,
    Setting,
}

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Field {
    pub label: Label,
    pub name: BString,
    pub value: Value,
}

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Value {
    Text(BString),
    /// For what is large or may be secret.
    Content(Digest),
}

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Fields(pub Vec<Field>);

impl Fields {
    pub fn text(&mut self, label: Label, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.push(Field {
            label,
            name: name.as_ref().into(),
            value: Value::Text(value.as_ref().into()),
        });
    }

    pub fn content(&mut self, label: Label, name: impl AsRef<[u8]>, digest: Digest) {
        self.0.push(Field {
            label,
            name: name.as_ref().into(),
            value: Value::Content(digest),
        });
    }

    pub fn flag(&mut self, flag: impl AsRef<[u8]>) {
        self.text(Label::Flag, flag, "");
    }

    /// `domain` keeps keys of different kinds apart.
    pub fn key(&self, domain: &str) -> Digest {
        Digest::of_parts([
            KEY_VERSION.as_bytes(),
            domain.as_bytes(),
            &crate::codec::encode(self),
        ])
    }
}
