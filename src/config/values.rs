//! Turns the text of each setting into the type that the program uses.
//!
//! The text has been checked by now, and a bad one has been replaced by the default.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use super::settings;
use super::sources::{Origin, Sources};
use crate::os::{Env, as_path};

pub struct Values<'a> {
    sources: &'a Sources,
    env: &'a Env,
    cwd: &'a Path,
}

impl<'a> Values<'a> {
    pub fn new(sources: &'a Sources, env: &'a Env, cwd: &'a Path) -> Self {
        Self { sources, env, cwd }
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

    /// `name=value` items, joined by commas.
    pub fn pairs(&self, key: &str) -> Vec<(String, String)> {
        let text = self.text(key);
        let pairs = text.split(',').filter_map(|item| item.split_once('='));
        pairs
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect()
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.resolve(key, &self.bytes(key)?))
    }

    /// Makes a path in a setting absolute. `~` is the home directory. A relative path starts at the
    /// configuration file if it stands there, and at the working directory otherwise.
    pub fn resolve(&self, key: &str, path: &[u8]) -> PathBuf {
        let path = as_path(path);
        if let Ok(rest) = path.strip_prefix("~")
            && let Some(home) = self.env.home()
        {
            return home.join(rest).components().collect();
        }
        let start = match (self.sources.get(key), &self.sources.file) {
            ((_, Origin::File), Some(file)) => file.parent().unwrap_or(self.cwd),
            _ => self.cwd,
        };
        start.join(path).components().collect()
    }
}
