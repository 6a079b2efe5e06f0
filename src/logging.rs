//! Tracing, as `NVCACHE_LOG` asks for it: a level, or a file.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, Once};

use bstr::ByteSlice;
use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::config::Config;
use crate::os::{as_path, lock};

/// The level, and the file unless it is standard error.
static CURRENT: Mutex<Option<(Level, Option<PathBuf>)>> = Mutex::new(None);

/// The server has no standard error, and follows the setting of its latest call.
pub fn configure(config: &Config, is_server: bool) {
    let wanted = config
        .log
        .as_ref()
        .map(|value| match value.contains(&b'/') {
            true => (Level::DEBUG, Some(as_path(value).into())),
            false => {
                let level = value
                    .to_str()
                    .ok()
                    .filter(|name| *name != "1")
                    .and_then(|name| name.parse().ok());
                (
                    level.unwrap_or(Level::DEBUG),
                    is_server.then(|| config.dir.join("nvcache.log")),
                )
            }
        });
    let is_on = wanted.is_some();
    *lock(&CURRENT) = wanted;
    static INSTALLED: Once = Once::new();
    if is_on {
        INSTALLED.call_once(install);
    }
}

fn install() {
    let writer = || -> Box<dyn Write> {
        let Some(path) = lock(&CURRENT).clone().and_then(|(_, path)| path) else {
            return Box::new(io::stderr());
        };
        let file = crate::files::creating_parent(&path, || {
            OpenOptions::new().create(true).append(true).open(&path)
        });
        file.map_or(Box::new(io::sink()), |file| Box::new(file))
    };
    // Other crates log requests, with their credentials.
    let filter = dynamic_filter_fn(|event, _| {
        event.target().starts_with("nvcache")
            && lock(&CURRENT)
                .as_ref()
                .is_some_and(|(level, _)| event.level() <= level)
    });
    let _ = tracing_subscriber::registry()
        .with(
            tracing_subscriber::fmt::layer()
                .with_writer(writer)
                .with_filter(filter),
        )
        .try_init();
}
