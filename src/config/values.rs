//! Turns the text of each setting into the type that the program uses.
//!
//! The text has been checked by now, and a bad one has been replaced by the default. Paths are
//! absolute.

use std::path::PathBuf;
use std::time::Duration;

use bstr::{BString, ByteSlice};

use super::limit::Limit;
use super::settings;
use super::sources::{Activity, Origin, Sources};
use crate::base::os::as_path;

pub struct Values<'a> {
    sources: &'a Sources,
}

impl<'a> Values<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources }
    }

    /// `None` for a setting that is empty.
    pub fn bytes(&self, key: &str) -> Option<BString> {
        let (value, _) = self.sources.get(key);
        (!value.is_empty()).then(|| value.clone())
    }

    pub fn text(&self, key: &str) -> String {
        let (value, _) = self.sources.get(key);
        value.to_str_lossy().trim().to_owned()
    }

    pub fn switch(&self, key: &str) -> bool {
        settings::switch(&self.text(key)) == Some(true)
    }

    pub fn duration(&self, key: &str) -> Duration {
        settings::duration(&self.text(key)).unwrap_or_default()
    }

    /// Names, joined by commas, colons or spaces.
    pub fn names(&self, key: &str) -> Vec<String> {
        let text = self.text(key);
        let names = text.split([',', ':', ' ']).filter(|name| !name.is_empty());
        names.map(Into::into).collect()
    }

    /// Items such as `name=value`, joined by commas. A name ends at the first of `separators`.
    pub fn pairs(&self, key: &str, separators: &[char]) -> Vec<(String, String)> {
        let text = self.text(key);
        let pairs = text
            .split(',')
            .filter_map(|item| item.split_once(separators));
        pairs
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect()
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        Some(as_path(&self.bytes(key)?).to_owned())
    }

    pub fn limit(&self) -> Limit {
        let text = self.text("max_size");
        let (_, origin) = self.sources.get("max_size");
        match settings::size(&text) {
            _ if self.sources.suspends(Activity::Eviction) => Limit::Unknown,
            None => Limit::Unknown,
            Some(bytes) if *origin == Origin::Default => Limit::Default(bytes),
            Some(bytes) if settings::has_unit(&text) => Limit::WithUnit(bytes),
            Some(bytes) => Limit::BareNumber(bytes),
        }
    }
}
