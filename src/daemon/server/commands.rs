//! This file holds the state that the server's connections share, and carries out their commands.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rustix::process::{self, PidfdFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use crate::base::cancel::{Cancelled, POLL};
use crate::base::os::{as_path, lock, names_descriptor};
use crate::base::watchdog;
use crate::config::Config;
use crate::daemon::logging;
use crate::daemon::wire::protocol::{Command, Reply, Status};
use crate::drivers;
use crate::engine::{self, Engine};
use crate::plan::{CallId, Compiler, INTERNAL_ERROR, Request, Response};
use crate::report::{self, RUN_VARIABLE};

/// The server uses this timeout until the first call brings its own setting.
const FIRST_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The watchdog excuses a wait for eviction this long, because that is slow in a large cache.
const LONGEST_EVICTION: Duration = Duration::from_secs(900);

pub struct Server {
    cache_dir: PathBuf,
    engine: Engine,
    /// The connection of each call in progress holds a clone, so the clones count the calls. The
    /// call's thread cannot hold it, because a thread that is stuck drops nothing.
    pub call_tickets: Arc<()>,
    /// The setting of the latest call.
    idle_timeout: Mutex<Duration>,
    pub stop_requested: Notify,
    /// A stuck call may hold a lock that all calls share, so the server stops after one.
    pub found_stuck: Notify,
}

impl Server {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            cache_dir: cache_dir.into(),
            engine: Engine::new(cache_dir, drivers::choose),
            call_tickets: Arc::default(),
            idle_timeout: Mutex::new(FIRST_IDLE_TIMEOUT),
            stop_requested: Notify::new(),
            found_stuck: Notify::new(),
        }
    }

    pub fn idle_timeout(&self) -> Duration {
        *lock(&self.idle_timeout)
    }

    pub fn waiting_uploads(&self) -> usize {
        self.engine.waiting_uploads()
    }

    pub fn calls_in_progress(&self) -> usize {
        Arc::strong_count(&self.call_tickets) - 1
    }

    pub fn release(&self) {
        self.engine.release();
    }

    /// Waits for the uploads, for no longer than `limit`, and for an eviction. Uploads that have not
    /// ended by then stay in their queue.
    pub fn drain(&self, limit: Duration) {
        let started = Instant::now();
        while self.waiting_uploads() > 0 && started.elapsed() < limit {
            watchdog::note();
            std::thread::sleep(POLL);
        }
        let _waiting = watchdog::excuse(LONGEST_EVICTION);
        self.engine.wait_for_upkeep();
    }

    /// Blocks until the command is done. Returns `None` if the client went away before that.
    pub fn handle_command(
        &self,
        command: Command,
        client: Pid,
        cancelled: Cancelled,
    ) -> Option<Reply> {
        match command {
            Command::Compile(id, request) => {
                let compile = || self.compile(id, &request, client, cancelled);
                return fall_back_on_panic(request.compiler, compile).map(Reply::compiled);
            }
            Command::Undelivered(receipt, cause) => {
                engine::note_undelivered(&self.cache_dir, &receipt, &cause);
            }
            Command::Check(env, cwd) => {
                let config = Config::load(&env, as_path(&cwd));
                return Some(Reply::Checked(self.engine.check(&config, &env)));
            }
            Command::Status => {}
            Command::Drain(limit) => self.drain(limit),
            Command::Stop(limit) => self.stop(limit),
        }
        Some(Reply::Status(Status {
            pid: std::process::id(),
            calls: self.calls_in_progress(),
            waiting_uploads: self.waiting_uploads(),
            running: self.engine.running(),
            kept: self.engine.kept(),
        }))
    }

    fn compile(
        &self,
        id: CallId,
        request: &Request,
        caller: Pid,
        cancelled: Cancelled,
    ) -> Option<Response> {
        let config = Config::load(&request.env, as_path(&request.cwd));
        *lock(&self.idle_timeout) = config.idle_timeout;

        // The kernel gives 0 for a caller in another PID namespace, whose limits we cannot read.
        let is_caller_hidden = caller.as_raw() == 0;
        if is_caller_hidden || logs_to_callers_descriptor(&config) {
            return Some(Response::RUN_IN_PROCESS);
        }

        let _in_call = logging::call_span(&config, id).entered();
        tracing::debug!("server {} takes the call", std::process::id());
        let response = self.engine.compile(request, &config, caller, cancelled);
        if response.is_none() {
            tracing::info!("cancelled, because the caller went away or the server is ending");
        }
        if let Some(reason) = response.as_ref().and_then(|it| it.bypass_reason)
            && let Err(error) = time_bypass(self.cache_dir.clone(), request, caller, reason)
        {
            tracing::debug!("the time of this bypass will not be counted: {error}");
        }
        response
    }

    fn stop(&self, upload_limit: Duration) {
        self.stop_requested.notify_one();
        while self.calls_in_progress() > 0 {
            // Each of those calls has a watchdog of its own.
            watchdog::note();
            std::thread::sleep(POLL);
        }
        self.release();
        self.drain(upload_limit);
    }
}

/// Measures how long a bypassed call takes, by watching for the end of the shim's process. The shim
/// becomes the compiler, since waiting for it as a child would change how signals reach it.
///
/// Call this before the shim has its answer. Later, its process id may belong to another process.
fn time_bypass(
    cache_dir: PathBuf,
    request: &Request,
    caller: Pid,
    reason: &'static str,
) -> io::Result<()> {
    let run = request.env.non_empty(RUN_VARIABLE).map(ToString::to_string);
    let caller = process::Pid::from_raw(caller.as_raw()).ok_or(io::ErrorKind::NotFound)?;
    let process = process::pidfd_open(caller, PidfdFlags::empty())?;
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    let process = unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }?;
    let started = Instant::now();
    tokio::spawn(async move {
        if process.readable().await.is_ok() {
            let time = started.elapsed();
            // The disk may be slow, and this thread serves every connection.
            tokio::task::spawn_blocking(move || {
                report::count_bypass_time(&cache_dir, run, reason, time)
            });
        }
    });
    Ok(())
}

/// A log such as `/dev/stderr` or `/dev/fd/5` would be some other file in the server.
pub fn logs_to_callers_descriptor(config: &Config) -> bool {
    let setting = config.log.as_ref();
    setting.is_some_and(|log| names_descriptor(as_path(log)))
}

/// Returns what `compile` returns. If it panics, the response is to run the real compiler, so that a
/// bug in nvcache costs the build only a warning. The panic hook has logged the details by then.
pub fn fall_back_on_panic(
    compiler: Compiler,
    compile: impl FnOnce() -> Option<Response>,
) -> Option<Response> {
    catch_unwind(AssertUnwindSafe(compile))
        .unwrap_or_else(|_| Some(Response::after_fault(INTERNAL_ERROR, compiler)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Answer;

    #[test]
    fn a_panic_becomes_a_fallback_and_a_cancellation_does_not() {
        let response = fall_back_on_panic(Compiler::Ptxas, || panic!("a bug")).unwrap();
        assert!(matches!(response.answer, Answer::RunCompiler));
        let warning = response.warning.unwrap();
        assert!(warning.starts_with("internal error"));
        assert!(warning.ends_with("running ptxas without the cache"));
        assert!(fall_back_on_panic(Compiler::Ptxas, || None).is_none());
    }
}
