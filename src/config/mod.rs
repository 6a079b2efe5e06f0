//! The settings of one call. They are read anew for each call, so a change needs no restart.

pub mod settings;
pub mod shortcuts;
pub mod sources;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::os::{Env, as_bytes};
use shortcuts::Switches;
use sources::Sources;
use values::Values;

/// `docs/configuration.md` describes each setting under the name that it has here.
pub struct Config {
    pub dir: PathBuf,
    pub max_size: u64,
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
    pub timeout: Duration,
}

impl Config {
    pub fn load(env: &Env, cwd: &Path) -> Self {
        let sources = Sources::read(env);
        let values = Values::new(&sources, env, cwd);
        let service = |url_key, headers_key| {
            values.bytes(url_key).map(|_| Service {
                url: values.text(url_key),
                headers: values.pairs(headers_key),
                tls_ca: values.path("tls_ca"),
                timeout: values.duration("remote_timeout"),
            })
        };
        Self {
            dir: values.path("dir").unwrap_or_else(|| default_dir(env)),
            max_size: settings::size(&values.text("max_size")).unwrap_or(u64::MAX),
            basedirs: basedirs(&values),
            extra_env: values.names("extra_env"),
            disable: values.switch("disable"),
            readonly: values.switch("readonly"),
            recache: values.switch("recache"),
            verify: values.switch("verify"),
            shortcuts: Switches::parse(&values.text("shortcuts")).unwrap_or_default(),
            no_daemon: values.switch("no_daemon"),
            idle_timeout: values.duration("idle_timeout"),
            jobs: values.text("jobs").parse().ok(),
            delegate: values.bytes("delegate"),
            log: log(&values),
            remote: service("remote", "remote_headers"),
            remote_readonly: values.switch("remote_readonly"),
            executor: service("executor", "executor_headers"),
            executor_always: values.text("executor_policy") == "always",
            executor_properties: values.pairs("executor_properties"),
            sources,
        }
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
    let base = |item: &[u8]| match item {
        b"auto" => item.into(),
        _ => as_bytes(&values.resolve("basedirs", item)).to_owned(),
    };
    items.map(base).collect()
}

/// The name of a level, or the absolute path of a file. No level has a slash or a dot in its name.
fn log(values: &Values) -> Option<BString> {
    let value = values.bytes("log")?;
    if value.find_byteset("/.").is_some() {
        return Some(as_bytes(&values.resolve("log", &value)).to_owned());
    }
    let is_off = settings::switch(&value.to_str_lossy()) == Some(false);
    (!is_off).then_some(value)
}
