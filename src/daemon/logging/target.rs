//! This file turns the `log` setting into a level and a place to write to.

use std::io::{self, Write};
use std::path::PathBuf;

use bstr::ByteSlice;
use tracing::Level;

use super::file;
use crate::base::os::as_path;
use crate::config::Config;
use crate::store;

#[derive(Clone)]
pub struct Log {
    /// The most detailed level that is written.
    pub level: Level,
    pub target: LogTarget,
}

#[derive(Clone, PartialEq)]
pub enum LogTarget {
    StandardError,
    File(PathBuf),
}

impl Log {
    /// Returns `None` if the settings ask for no log.
    pub fn of(config: &Config) -> Option<Self> {
        let setting = config.log.as_ref()?;
        let path = as_path(setting);
        if path.is_absolute() {
            return Some(Self {
                level: Level::DEBUG,
                target: LogTarget::File(path.to_owned()),
            });
        }
        let level = match setting.to_str_lossy().trim() {
            // Here 1 means "on", though tracing would read it as its first level, `error`.
            "1" => Level::DEBUG,
            name => name.parse().unwrap_or(Level::DEBUG),
        };
        let target = if config.no_daemon {
            LogTarget::StandardError
        } else {
            LogTarget::File(config.dir.join(store::LOG))
        };
        Some(Self { level, target })
    }
}

impl LogTarget {
    pub fn exists(&self) -> bool {
        match self {
            Self::StandardError => true,
            Self::File(path) => path.exists(),
        }
    }

    /// Writes one line. A log that cannot be written must not disturb the build, so the line is
    /// then lost.
    pub fn write(&self, line: &str) {
        let _ = match self {
            Self::StandardError => io::stderr().write_all(line.as_bytes()),
            Self::File(path) => file::append(path, line.as_bytes(), file::MAX_BYTES),
        };
    }
}
