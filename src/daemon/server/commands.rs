//! This file holds the state that the server's connections share, and carries out their commands.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::sync::Notify;

use super::bypass_clock;
use super::panics::fall_back_on_panic;
use crate::base::cancel::{Cancelled, POLL};
use crate::base::os::{as_path, lock, names_descriptor};
use crate::base::watchdog;
use crate::config::Config;
use crate::daemon::logging;
use crate::daemon::wire::protocol::{Command, Reply, Status};
use crate::drivers;
use crate::engine::{self, Engine};
use crate::plan::{CallId, Request, Response};

/// The server uses this timeout until the first call brings its own setting.
const FIRST_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The watchdog excuses a wait for eviction this long, because that is slow in a large cache.
const LONGEST_EVICTION: Duration = Duration::from_secs(900);

pub struct Server {
    cache_dir: PathBuf,
    engine: Engine,
    calls_in_progress: AtomicUsize,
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
            calls_in_progress: AtomicUsize::new(0),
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

    pub fn has_calls(&self) -> bool {
        self.calls_in_progress.load(Relaxed) > 0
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
            Command::Status => {}
            Command::Drain(limit) => self.drain(limit),
            Command::Stop(limit) => self.stop(limit),
        }
        Some(Reply::Status(self.status()))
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
            && let Err(error) = bypass_clock::start(self.cache_dir.clone(), caller, reason)
        {
            tracing::debug!("the time of this bypass will not be counted: {error}");
        }
        response
    }

    fn stop(&self, upload_limit: Duration) {
        self.stop_requested.notify_one();
        while self.has_calls() {
            // Each of those calls has a watchdog of its own.
            watchdog::note();
            std::thread::sleep(POLL);
        }
        self.drain(upload_limit);
    }

    fn status(&self) -> Status {
        Status {
            pid: std::process::id(),
            calls: self.calls_in_progress.load(Relaxed),
            waiting_uploads: self.waiting_uploads(),
            running: self.engine.running(),
        }
    }
}

/// A log such as `/dev/stderr` or `/dev/fd/5` would be some other file in the server.
pub fn logs_to_callers_descriptor(config: &Config) -> bool {
    let setting = config.log.as_ref();
    setting.is_some_and(|log| names_descriptor(as_path(log)))
}

/// Counts a call as in progress until it is dropped. The connection holds this, because the thread
/// of a call that is stuck drops nothing.
pub struct CountedCall(Arc<Server>);

impl CountedCall {
    pub fn new(server: &Arc<Server>) -> Self {
        server.calls_in_progress.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        self.0.calls_in_progress.fetch_sub(1, Relaxed);
    }
}
