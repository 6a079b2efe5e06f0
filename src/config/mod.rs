//! The settings of one call. They are read anew for each call, so a change needs no restart.

pub mod file;
mod limit;
#[cfg(test)]
mod mistake_tests;
pub mod paths;
pub mod settings;
pub mod shortcuts;
pub mod sources;
pub mod spelling;
mod values;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::os::Env;
pub use limit::Limit;
use shortcuts::Switches;
use sources::{Activity, Sources};
use values::Values;

/// `docs/configuration.md` describes each setting under the name that it has here.
pub struct Config {
    pub dir: PathBuf,
    pub max_size: Limit,
    pub basedirs: Vec<BString>,
    pub extra_env: Vec<String>,
    pub disable: bool,
    pub readonly: bool,
    pub recache: bool,
    pub verify: bool,
    pub shortcuts: Switches,
    pub no_daemon: bool,
    pub idle_timeout: Duration,
    pub jobs: Option<usize>,
    pub host_compilers: bool,
    pub delegate: Option<BString>,
    pub log: Option<BString>,
    pub remote: Option<Service>,
    pub remote_readonly: bool,
    pub executor: Option<Service>,
    pub executor_always: bool,
    pub executor_properties: Vec<(String, String)>,
    pub sources: Sources,
}

/// How to reach a remote cache or executor. It holds credentials, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Service {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub tls_ca: Option<PathBuf>,
    /// When the file `tls_ca` last changed, in seconds and nanoseconds. A connection reads the file
    /// once, so a service whose file was added or corrected must count as another one.
    pub tls_ca_changed: Option<(i64, i64)>,
    pub timeout: Duration,
}

impl Config {
    pub fn load(env: &Env, cwd: &Path) -> Self {
        let sources = Sources::read(env, cwd);
        let values = Values::new(&sources);
        let service = |url_key, headers_key| {
            values.bytes(url_key).map(|_| Service {
                url: values.text(url_key),
                headers: values.pairs(headers_key),
                tls_ca: values.path("tls_ca"),
                tls_ca_changed: values.path("tls_ca").and_then(time_of_change),
                timeout: values.duration("remote_timeout"),
            })
        };
        Self {
            dir: values.path("dir").unwrap_or_else(|| default_dir(env)),
            max_size: values.limit(),
            basedirs: basedirs(&values),
            extra_env: values.names("extra_env"),
            disable: values.switch("disable"),
            readonly: values.switch("readonly") || sources.suspends(Activity::Storing),
            recache: values.switch("recache"),
            verify: values.switch("verify"),
            shortcuts: Switches::parse(&values.text("shortcuts")).unwrap_or_default(),
            no_daemon: values.switch("no_daemon"),
            idle_timeout: values.duration("idle_timeout"),
            jobs: values.text("jobs").parse().ok(),
            host_compilers: values.switch("host_compilers"),
            delegate: values.bytes("delegate"),
            log: log(&values),
            remote: service("remote", "remote_headers"),
            remote_readonly: values.switch("remote_readonly")
                || sources.suspends(Activity::Uploading),
            executor: service("executor", "executor_headers"),
            executor_always: values.text("executor_policy") == "always",
            executor_properties: values.pairs("executor_properties"),
            sources,
        }
    }

    /// Whether calls of gcc and clang are cached here, and not left alone or to the delegate.
    pub fn caches_host_compilers(&self) -> bool {
        self.host_compilers && self.delegate.is_none()
    }

    pub fn of_this_process() -> Self {
        let cwd = std::env::current_dir().unwrap_or_default();
        Self::load(&Env::of_this_process(), &cwd)
    }
}

fn default_dir(env: &Env) -> PathBuf {
    let caches = env.xdg("XDG_CACHE_HOME", ".cache");
    caches
        .unwrap_or_else(|| "/var/cache".into())
        .join("nvcache")
}

/// Each item is `auto` or an absolute path.
fn basedirs(values: &Values) -> Vec<BString> {
    let list = values.bytes("basedirs").unwrap_or_default();
    let items = list.split_str(":").filter(|item| !item.is_empty());
    items.map(Into::into).collect()
}

fn time_of_change(path: PathBuf) -> Option<(i64, i64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.ctime(), metadata.ctime_nsec()))
}

/// The name of a level, or the absolute path of a file.
fn log(values: &Values) -> Option<BString> {
    let value = values.bytes("log")?;
    let is_off = settings::switch(&value.to_str_lossy()) == Some(false);
    (!is_off).then_some(value)
}
