//! This module writes the log that `NVCACHE_LOG` asks for.
//!
//! One server works on many calls at once, and each call has its own setting. So a log belongs to
//! a tracing span and not to the process: a line goes to the log of the span that it is written
//! in, and nowhere if that span has none. Code that hands a call's work to another thread or task
//! must therefore hand `Span::current()` along.
//!
//! No subscriber is installed until a call asks for a log. Until then a line costs one comparison.

mod file;
mod subscriber;

use std::backtrace::Backtrace;
use std::collections::VecDeque;
use std::panic::PanicHookInfo;
use std::sync::Mutex;

use bstr::ByteSlice;
use tracing::{Level, Span};

use crate::base::os::{as_path, lock};
use crate::config::Config;
use crate::plan::CallId;
use crate::store;
use subscriber::Log;

/// The logs that this process was asked for, the latest last. Lines about the process as a whole
/// go to all of them.
static KNOWN_LOGS: Mutex<VecDeque<Log>> = Mutex::new(VecDeque::new());
/// A build may give each call a file of its own, so the list needs a limit.
const MAX_KNOWN_LOGS: usize = 16;

/// Returns the span that a call's work runs in. It is a disabled span if the call wants no log.
pub fn call_span(config: &Config, id: CallId) -> Span {
    open(config, format!("call {id}"))
}

/// Returns the span for the lines that a new server writes, given its starter's settings.
pub fn server_span(config: &Config) -> Span {
    open(config, process_heading())
}

fn open(config: &Config, heading: String) -> Span {
    let Some(log) = log_of(config) else {
        return Span::none();
    };
    remember(&log);
    subscriber::root_span(log, heading)
}

/// Returns `None` if the settings ask for no log.
fn log_of(config: &Config) -> Option<Log> {
    let setting = config.log.as_ref()?;
    let level = match setting.to_str_lossy().trim() {
        // Here 1 means "on", though tracing would read it as its first level, `error`.
        "1" => Level::DEBUG,
        name_or_path => name_or_path.parse().unwrap_or(Level::DEBUG),
    };
    let file = match as_path(setting) {
        path if path.is_absolute() => Some(path.to_owned()),
        _ if config.no_daemon => None,
        _ => Some(config.dir.join(store::LOG)),
    };
    Some(Log { level, file })
}

fn remember(log: &Log) {
    let mut known = lock(&KNOWN_LOGS);
    known.retain(|other| other.file != log.file);
    known.push_back(log.clone());
    if known.len() > MAX_KNOWN_LOGS {
        known.pop_front();
    }
}

fn process_heading() -> String {
    format!("process {}", std::process::id())
}

/// Runs `write_lines` once for each log that this process knows, for lines that belong to no call.
///
/// A log that its owner has deleted is left out, so that a server that stops ten minutes after a
/// build does not bring the build's directory back.
pub fn in_every_log(write_lines: impl Fn()) {
    let known = lock(&KNOWN_LOGS).clone();
    for log in known {
        if log.file.as_ref().is_none_or(|file| file.exists()) {
            subscriber::root_span(log, process_heading()).in_scope(&write_lines);
        }
    }
}

/// Sends the report of each panic to the log instead of the terminal. The code that catches the
/// panic gives the user one warning.
pub fn log_panics() {
    std::panic::set_hook(Box::new(log_panic));
}

fn log_panic(panic: &PanicHookInfo) {
    let write_report = || tracing::error!("{panic}\n{}", Backtrace::force_capture());
    if subscriber::current_span_has_log() {
        write_report();
    } else {
        in_every_log(write_report);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::base::os::{Env, as_bytes};

    /// The settings of a call made in `directory`, which also holds its home and its cache.
    fn config(directory: &Path, log: &str) -> Config {
        let mut env = Env::default();
        env.set("HOME", as_bytes(&directory.join("home")));
        env.set("NVCACHE_DIR", "cache");
        env.set("NVCACHE_LOG", log);
        Config::load(&env, directory)
    }

    fn span(directory: &Path, log: &str) -> Span {
        call_span(&config(directory, log), CallId::random())
    }

    fn read(directory: &Path, name: &str) -> String {
        fs::read_to_string(directory.join(name)).unwrap()
    }

    #[test]
    fn an_inner_span_carries_the_call_to_another_thread_at_any_level() {
        let directory = tempfile::tempdir().unwrap();
        let id = CallId::random();
        let call = call_span(&config(directory.path(), "info"), id);
        let stage = call.in_scope(|| tracing::debug_span!("stage", tool = "cicc"));
        drop(call);
        let thread = std::thread::spawn(move || stage.in_scope(|| tracing::info!(n = 1, "ran")));
        thread.join().unwrap();
        let expected = format!("INFO  call {id} > stage tool=\"cicc\": ran n=1\n");
        let log = read(directory.path(), "cache/nvcache.log");
        assert!(log.contains(&expected), "{log}");
    }

    #[test]
    fn other_crates_are_not_logged() {
        let directory = tempfile::tempdir().unwrap();
        span(directory.path(), "trace").in_scope(|| {
            let _request = tracing::error_span!(target: "hyper", "get", key = "hunter2").entered();
            tracing::error!(target: "opendal::services", "password hunter2");
            tracing::error!(target: "nvcache_plugin", "password hunter2");
            tracing::trace!("ours");
        });
        let log = read(directory.path(), "cache/nvcache.log");
        assert!(log.contains("ours") && !log.contains("hunter2"), "{log}");
    }

    #[test]
    fn a_call_without_a_log_does_not_evaluate_its_lines() {
        let directory = tempfile::tempdir().unwrap();
        let _another_call = span(directory.path(), "trace");
        for setting in ["", "0", "off"] {
            let mut evaluations = 0;
            let mut expensive = || {
                evaluations += 1;
                "text"
            };
            span(directory.path(), setting).in_scope(|| tracing::error!("{}", expensive()));
            assert_eq!(evaluations, 0);
        }
    }

    #[test]
    fn a_setting_names_a_level_or_a_path() {
        let directory = tempfile::tempdir().unwrap();
        for (setting, file) in [
            ("1", "cache/nvcache.log"),
            ("yes", "cache/nvcache.log"),
            (" DEBUG ", "cache/nvcache.log"),
            ("build.log", "build.log"),
            ("logs/build", "logs/build"),
            ("~/build.log", "home/build.log"),
        ] {
            span(directory.path(), setting).in_scope(|| tracing::debug!("set to [{setting}]"));
            assert!(read(directory.path(), file).contains(&format!("set to [{setting}]")));
        }
    }

    #[test]
    fn a_panic_is_reported_in_the_log_of_its_call() {
        // The test runner's hook stays in place, so that other tests still report their failures.
        let runners_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().name() == Some("doomed") {
                log_panic(panic);
            } else {
                runners_hook(panic);
            }
        }));
        let directory = tempfile::tempdir().unwrap();
        let call = span(directory.path(), "error");
        let thread = std::thread::Builder::new().name("doomed".into());
        let thread = thread.spawn(move || call.in_scope(|| panic!("the impossible happened")));
        assert!(thread.unwrap().join().is_err());
        let log = read(directory.path(), "cache/nvcache.log");
        assert!(
            log.contains("ERROR call ") && log.contains(file!()),
            "{log}"
        );
        assert!(log.contains("the impossible happened"), "{log}");
    }
}
