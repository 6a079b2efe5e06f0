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
mod url_options;
mod values;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::base::os::Env;
pub use limit::Limit;
pub use settings::Key;
use shortcuts::Switches;
use sources::{Activity, Origin, Sources};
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
    pub upload_wait: Duration,
    pub signing_key: Option<Key>,
    /// `None` if it is not set. An empty list trusts nobody, as does one that a mistake may hide.
    pub trusted_keys: Option<Vec<Key>>,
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
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// When any of those files last changed, in seconds and nanoseconds. A connection reads them
    /// once, so a service whose file was added or corrected must count as another one.
    pub tls_changed: Option<(i64, i64)>,
    pub timeout: Duration,
}

impl Config {
    pub fn load(env: &Env, cwd: &Path) -> Self {
        let sources = Sources::read(env, cwd);
        let values = Values::new(&sources);
        let service = |url_key, headers_key| {
            values.bytes(url_key).map(|_| Service {
                url: values.text(url_key),
                headers: values.pairs(headers_key, &['=', ':']),
                tls_ca: values.path("tls_ca"),
                tls_cert: values.path("tls_cert"),
                tls_key: values.path("tls_key"),
                tls_changed: time_of_change(&values, &["tls_ca", "tls_cert", "tls_key"]),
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
            upload_wait: values.duration("upload_wait"),
            signing_key: settings::key(&values.text("signing_key"), settings::PRIVATE_KEY_PREFIX),
            trusted_keys: trusted_keys(&values, &sources),
            executor: service("executor", "executor_headers"),
            executor_always: values.text("executor_policy") == "always",
            executor_properties: values.pairs("executor_properties", &['=']),
            sources,
        }
    }

    /// Whether calls of gcc and clang are cached here, and not left alone or to the delegate.
    pub fn caches_host_compilers(&self) -> bool {
        self.host_compilers && self.delegate.is_none()
    }

    /// Whether entries go to the remote cache, if there is one.
    pub fn uploads(&self) -> bool {
        !self.remote_readonly && !self.readonly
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

fn time_of_change(values: &Values, keys: &[&str]) -> Option<(i64, i64)> {
    let files = keys
        .iter()
        .filter_map(|key| values.path(key)?.metadata().ok());
    files.map(|file| (file.ctime(), file.ctime_nsec())).max()
}

fn trusted_keys(values: &Values, sources: &Sources) -> Option<Vec<Key>> {
    if sources.suspends(Activity::Fetching) {
        return Some(Vec::new());
    }
    let (_, origin) = sources.get("trusted_keys");
    let keys = settings::public_keys(&values.text("trusted_keys"));
    (*origin != Origin::Default).then(|| keys.unwrap_or_default())
}

/// The name of a level, or the absolute path of a file.
fn log(values: &Values) -> Option<BString> {
    let value = values.bytes("log")?;
    let is_off = settings::switch(&value.to_str_lossy()) == Some(false);
    (!is_off).then_some(value)
}
