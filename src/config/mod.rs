//! The settings of one call. They are read anew for each call, so a change needs no restart.

pub mod settings;
pub mod sources;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::os::{Env, as_bytes, as_path};
use sources::{Origin, Sources};

pub struct Config {
    pub dir: PathBuf,
    pub max_size: u64,
    pub basedirs: Vec<BString>,
    pub extra_env: Vec<String>,
    pub disable: bool,
    pub readonly: bool,
    pub recache: bool,
    pub verify: bool,
    pub no_daemon: bool,
    pub idle_timeout: Duration,
    pub jobs: Option<usize>,
    pub delegate: Option<BString>,
    /// The name of a level, or the absolute path of a file.
    pub log: Option<BString>,
    pub remote: Option<Service>,
    pub remote_readonly: bool,
    pub executor: Option<Service>,
    pub executor_always: bool,
    pub executor_properties: Vec<(String, String)>,
    pub sources: Sources,
}

/// How to reach a remote cache or executor. Holds credentials, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Service {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub tls_ca: Option<PathBuf>,
    pub timeout: Duration,
}

impl Config {
    pub fn load(env: &Env, cwd: &Path) -> Self {
        let sources = Sources::read(env);
        let bytes = |key| Some(sources.get(key).0.clone()).filter(|value| !value.is_empty());
        let text = |key| sources.get(key).0.to_str_lossy().trim().to_owned();
        let switch = |key| settings::switch(&text(key)) == Some(true);
        let duration = |key| settings::duration(&text(key)).unwrap_or_default();
        let pairs = |key| -> Vec<(String, String)> {
            let split = |item: &str| {
                item.split_once('=')
                    .map(|(name, value)| (name.trim().into(), value.trim().into()))
            };
            text(key).split(',').filter_map(split).collect()
        };
        let resolve = |value: &[u8], origin: Origin| -> PathBuf {
            let path = as_path(value);
            let anchor = sources
                .file
                .as_deref()
                .and_then(Path::parent)
                .filter(|_| origin == Origin::File);
            match (path.strip_prefix("~"), env.home()) {
                (Ok(rest), Some(home)) => home.join(rest).components().collect(),
                _ => anchor.unwrap_or(cwd).join(path).components().collect(),
            }
        };
        let path = |key| bytes(key).map(|value| resolve(&value, sources.get(key).1));
        let service = |url, headers| {
            let timeout = duration("remote_timeout");
            bytes(url).map(|_| Service {
                url: text(url),
                headers: pairs(headers),
                tls_ca: path("tls_ca"),
                timeout,
            })
        };
        let default_dir = || {
            env.xdg("XDG_CACHE_HOME", ".cache")
                .unwrap_or_else(|| "/var/cache".into())
                .join("nvcache")
        };
        let (basedirs, basedirs_origin) = sources.get("basedirs");
        let base = |item: &[u8]| match item {
            b"auto" => item.into(),
            _ => as_bytes(&resolve(item, *basedirs_origin)).to_owned(),
        };
        let log = match bytes("log") {
            Some(value) if settings::switch(&value.to_str_lossy()) == Some(false) => None,
            // No level has a slash or a dot in its name.
            Some(value) if value.find_byteset("/.").is_some() => {
                path("log").map(|file| as_bytes(&file).into())
            }
            level => level,
        };
        Self {
            dir: path("dir").unwrap_or_else(default_dir),
            max_size: settings::size(&text("max_size")).unwrap_or(u64::MAX),
            basedirs: basedirs
                .split_str(":")
                .filter(|item| !item.is_empty())
                .map(base)
                .collect(),
            extra_env: text("extra_env")
                .split([',', ':', ' '])
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect(),
            disable: switch("disable"),
            readonly: switch("readonly"),
            recache: switch("recache"),
            verify: switch("verify"),
            no_daemon: switch("no_daemon"),
            idle_timeout: duration("idle_timeout"),
            jobs: text("jobs").parse().ok(),
            delegate: bytes("delegate"),
            log,
            remote: service("remote", "remote_headers"),
            remote_readonly: switch("remote_readonly"),
            executor: service("executor", "executor_headers"),
            executor_always: text("executor_policy") == "always",
            executor_properties: pairs("executor_properties"),
            sources,
        }
    }

    pub fn of_this_process() -> Self {
        Self::load(
            &Env::of_this_process(),
            &std::env::current_dir().unwrap_or_default(),
        )
    }
}
