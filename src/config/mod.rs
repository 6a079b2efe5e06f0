//! This module gives the settings of one call. They are read anew for each call, so a change needs
//! no restart.
//!
//! A mistake in the settings may hide any of them: the cache's directory, its limit, `readonly`, or
//! the trusted keys. So after any mistake nothing is stored, evicted or uploaded, and no other
//! machine's entries are trusted.

pub mod file;
mod limit;
#[cfg(test)]
mod mistake_tests;
pub mod paths;
pub mod settings;
pub mod shortcuts;
pub mod sources;
pub mod spelling;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::base::os::Env;
pub use limit::Limit;
pub use settings::Ed25519Key;
use shortcuts::Switches;
use sources::{SettingOrigin, Sources};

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
    pub kept_memory: Option<u64>,
    pub host_compilers: bool,
    pub delegate: Option<BString>,
    pub log: Option<BString>,
    pub remote: Option<Service>,
    pub remote_readonly: bool,
    pub upload_wait: Duration,
    pub signing_key: Option<Ed25519Key>,
    /// `None` if it is not set. An empty list trusts nobody.
    pub trusted_keys: Option<Vec<Ed25519Key>>,
    pub executor: Option<Service>,
    pub executor_always: bool,
    pub executor_properties: Vec<(String, String)>,
    pub sources: Sources,
    /// The directory in which the settings were read, and to which the caller's paths are relative.
    pub cwd: PathBuf,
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
        let service = |url_key, headers_key| {
            sources.bytes(url_key).map(|_| Service {
                url: sources.text(url_key),
                headers: sources.pairs(headers_key, &['=', ':']),
                tls_ca: sources.path("tls_ca"),
                tls_cert: sources.path("tls_cert"),
                tls_key: sources.path("tls_key"),
                tls_changed: tls_changed(&sources),
                timeout: sources.duration("remote_timeout"),
            })
        };
        Self {
            dir: sources.path("dir").unwrap_or_else(|| default_dir(env)),
            max_size: limit(&sources),
            basedirs: basedirs(&sources),
            extra_env: sources.names("extra_env"),
            disable: sources.switch("disable"),
            readonly: sources.switch("readonly") || sources.has_mistakes(),
            // The file may set `extra_env`, without which a hit could be wrong.
            recache: sources.switch("recache") || sources.is_file_unreadable,
            verify: sources.switch("verify"),
            shortcuts: Switches::parse(&sources.text("shortcuts")).unwrap_or_default(),
            no_daemon: sources.switch("no_daemon"),
            idle_timeout: sources.duration("idle_timeout"),
            jobs: sources.text("jobs").parse().ok(),
            kept_memory: settings::size_or_zero(&sources.text("kept_memory")),
            host_compilers: sources.switch("host_compilers"),
            delegate: sources.bytes("delegate"),
            log: log(&sources),
            remote: service("remote", "remote_headers"),
            remote_readonly: sources.switch("remote_readonly"),
            upload_wait: sources.duration("upload_wait"),
            signing_key: settings::key(&sources.text("signing_key"), settings::PRIVATE_KEY_PREFIX),
            trusted_keys: trusted_keys(&sources),
            executor: service("executor", "executor_headers"),
            executor_always: sources.text("executor_policy") == "always",
            executor_properties: sources.pairs("executor_properties", &['=']),
            sources,
            cwd: cwd.into(),
        }
    }

    /// Whether calls of gcc and clang are cached here. A delegate takes them all, unless the user has
    /// asked for them to be cached.
    pub fn caches_host_compilers(&self) -> bool {
        let is_chosen = self.sources.get("host_compilers").1 != SettingOrigin::Default;
        self.host_compilers && (self.delegate.is_none() || is_chosen)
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

fn limit(sources: &Sources) -> Limit {
    let text = sources.text("max_size");
    let (_, origin) = sources.get("max_size");
    match settings::size(&text).filter(|_| !sources.has_mistakes()) {
        None => Limit::Unknown,
        Some(bytes) if *origin == SettingOrigin::Default => Limit::Default(bytes),
        Some(bytes) if settings::has_unit(&text) => Limit::WithUnit(bytes),
        Some(bytes) => Limit::BareNumber(bytes),
    }
}

/// Each item is `auto` or an absolute path.
fn basedirs(sources: &Sources) -> Vec<BString> {
    let list = sources.bytes("basedirs").unwrap_or_default();
    let items = list.split_str(":").filter(|item| !item.is_empty());
    items.map(Into::into).collect()
}

fn tls_changed(sources: &Sources) -> Option<(i64, i64)> {
    let paths = ["tls_ca", "tls_cert", "tls_key"].map(|key| sources.path(key));
    let files = paths.into_iter().filter_map(|path| path?.metadata().ok());
    files.map(|file| (file.ctime(), file.ctime_nsec())).max()
}

fn trusted_keys(sources: &Sources) -> Option<Vec<Ed25519Key>> {
    if sources.has_mistakes() {
        return Some(Vec::new());
    }
    let (_, origin) = sources.get("trusted_keys");
    let keys = settings::public_keys(&sources.text("trusted_keys"));
    (*origin != SettingOrigin::Default).then(|| keys.unwrap_or_default())
}

/// Returns the name of a level, or the absolute path of a file.
fn log(sources: &Sources) -> Option<BString> {
    let value = sources.bytes("log")?;
    let is_off = settings::switch(&value.to_str_lossy()) == Some(false);
    (!is_off).then_some(value)
}
