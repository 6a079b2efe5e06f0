//! This file keeps the totals since the last `--zero-stats`.
//!
//! They are one JSON file, which every server and every user of the library updates under a lock.
//! Other releases read the same file, so a field must keep its name. A change that finds the
//! file locked goes to a backlog, so a holder that has been stopped delays nobody.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{C_COMPILER, CXX_COMPILER, Event, Outcome, StageEvent, StageOutcome};
use crate::base::files::{self, Backlog};
use crate::store::Usage;

const FILE: &str = "v1/stats.json";
const BACKLOG: &str = "v1/stats.backlog";
/// A buffer of this size usually takes the whole file in one read.
const USUAL_FILE_BYTES: usize = 4096;
/// No more than this is read, in case the file is damaged.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A change to the totals.
#[derive(Serialize, Deserialize)]
enum Change {
    Call(Box<Event>, Usage),
    /// A call that has been counted turned out otherwise.
    Recount {
        was: Box<Event>,
        is: Box<Event>,
    },
    Upload(Result<(), String>),
    /// A call that was bypassed for this reason took this many microseconds.
    BypassTime(String, u64),
    Zero,
}

/// All the totals.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub calls: Calls,
    pub calls_by_compiler: BTreeMap<String, Calls>,
    pub bypass_reasons: BTreeMap<String, u64>,
    /// The time spent in bypassed calls, by reason. Only a server can measure it.
    pub bypass_micros: BTreeMap<String, u64>,
    /// The totals of the stages, by tool.
    pub stages: BTreeMap<String, StageStats>,
    pub time_saved_millis: u64,
    /// The time spent in calls that were hits.
    pub hit_micros: u64,
    /// The time spent in all other calls.
    pub compile_micros: u64,
    /// The time spent writing to the local store.
    pub write_micros: u64,
    /// The calls that wrote to the store, and whose writes all succeeded.
    pub calls_stored: u64,
    /// The calls in which a write failed.
    pub calls_not_stored: u64,
    /// The calls that met at least one fault of the local store.
    pub cache_faults: u64,
    /// Those of them that were calls of gcc or clang.
    pub host_cache_faults: u64,
    pub verify_mismatches: u64,
    pub remote: RemoteStats,
    pub executor: ExecutorStats,
}

/// The number of calls with each outcome.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    pub hit: u64,
    /// The hits that started no process. They are also counted in `hit`.
    pub direct: u64,
    pub partial: u64,
    pub miss: u64,
    pub bypassed: u64,
    pub failed: u64,
}

/// The totals of one tool's stages.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StageStats {
    pub hits: u64,
    pub runs: u64,
    pub run_millis: u64,
    pub saved_millis: u64,
}

/// The totals of the remote cache.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteStats {
    pub hits: u64,
    pub uploads: u64,
    /// The look-ups that found entries, but none with a trusted signature.
    pub untrusted: u64,
    pub errors: u64,
    pub last_error: Option<String>,
}

/// The totals of the executor.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecutorStats {
    /// The stages that ran on the executor.
    pub stages: u64,
    /// The stages that failed there, by a compile error or by a fault of the worker.
    pub failed_stages: u64,
    pub errors: u64,
    pub last_error: Option<String>,
}

impl Stats {
    /// Reads the totals. If the file is missing or damaged, they are all zero.
    pub fn read(cache_dir: &Path) -> Self {
        let path = cache_dir.join(FILE);
        // Locking would create the file, which merely looking at the totals must not do.
        if !path.exists() {
            return Self::default();
        }
        // Locking fails in a cache that cannot be written, but such a cache is not changing.
        let _lock = files::lock_if_free(&path);
        let json = std::fs::read(&path).unwrap_or_default();
        let mut stats: Self = serde_json::from_slice(&json).unwrap_or_default();
        for change in Backlog(cache_dir.join(BACKLOG)).read() {
            stats.apply(change);
        }
        stats
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Call(event, usage) => {
                self.count(&event);
                self.count_usage(&usage);
                if !usage.faults.is_empty()
                    && [C_COMPILER, CXX_COMPILER].contains(&&*event.compiler)
                {
                    self.host_cache_faults += 1;
                }
            }
            Change::Recount { was, is } => {
                take_from_totals(self, &was);
                self.count(&is);
            }
            Change::Upload(Ok(())) => self.remote.uploads += 1,
            Change::Upload(Err(fault)) => self.remote.count_error(&fault),
            Change::BypassTime(reason, micros) => {
                *self.bypass_micros.entry(reason).or_default() += micros;
            }
            Change::Zero => *self = Self::default(),
        }
    }

    /// The calls for C, C++ and CUDA. Those of ptxas and of the library count as CUDA.
    pub fn calls_by_language(&self) -> BTreeMap<&'static str, Calls> {
        let mut by_language =
            BTreeMap::from(["C", "C++", "CUDA"].map(|name| (name, Calls::default())));
        for (compiler, calls) in &self.calls_by_compiler {
            let language = match compiler.as_str() {
                C_COMPILER => "C",
                CXX_COMPILER => "C++",
                _ => "CUDA",
            };
            by_language.entry(language).or_default().add(calls);
        }
        by_language
    }

    /// Adds one call and its stages.
    pub fn count(&mut self, event: &Event) {
        self.calls.count(event);
        let compiler = event.compiler.clone();
        let calls_of_compiler = self.calls_by_compiler.entry(compiler).or_default();
        calls_of_compiler.count(event);

        self.time_saved_millis += event.saved_millis;
        if event.outcome == Outcome::Hit {
            self.hit_micros += event.micros;
        } else {
            self.compile_micros += event.micros;
        }
        if event.verify_mismatch {
            self.verify_mismatches += 1;
        }
        if let Some(reason) = &event.bypass_reason {
            *self.bypass_reasons.entry(reason.clone()).or_default() += 1;
        }
        self.executor.failed_stages += event.failed_remotely;
        if let Some(fault) = &event.executor_fault {
            self.executor.errors += 1;
            self.executor.last_error = Some(fault.clone());
        }
        for stage in &event.stages {
            self.count_stage(stage);
        }
    }

    fn count_stage(&mut self, stage: &StageEvent) {
        let totals = self.stages.entry(stage.tool.clone()).or_default();
        if stage.outcome == StageOutcome::Hit {
            totals.hits += 1;
            totals.saved_millis += stage.saved_millis;
        } else {
            totals.runs += 1;
            totals.run_millis += stage.micros / 1000;
        }
        if stage.outcome == StageOutcome::Remote {
            self.executor.stages += 1;
        }
    }

    /// Adds what one call did with the store.
    fn count_usage(&mut self, usage: &Usage) {
        if usage.write_errors > 0 {
            self.calls_not_stored += 1;
        } else if usage.writes > 0 {
            self.calls_stored += 1;
        }
        self.write_micros += usage.write_time.as_micros() as u64;
        if !usage.faults.is_empty() {
            self.cache_faults += 1;
        }
        self.remote.hits += usage.remote_hits;
        self.remote.untrusted += usage.untrusted;
        for fault in &usage.remote_faults {
            self.remote.count_error(fault);
        }
    }
}

impl Calls {
    fn count(&mut self, event: &Event) {
        match event.outcome {
            Outcome::Hit => self.hit += 1,
            Outcome::Partial => self.partial += 1,
            Outcome::Miss => self.miss += 1,
            Outcome::Bypassed => self.bypassed += 1,
            Outcome::Failed => self.failed += 1,
        }
        if event.direct {
            self.direct += 1;
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.hit += other.hit;
        self.direct += other.direct;
        self.partial += other.partial;
        self.miss += other.miss;
        self.bypassed += other.bypassed;
        self.failed += other.failed;
    }

    pub fn total(&self) -> u64 {
        self.cacheable() + self.bypassed + self.failed
    }

    /// Returns the number of calls that could have been hits.
    pub fn cacheable(&self) -> u64 {
        self.hit + self.partial + self.miss
    }
}

impl RemoteStats {
    fn count_error(&mut self, fault: &str) {
        self.errors += 1;
        self.last_error = Some(fault.into());
    }
}

/// Returns the function that adds the outcome of an upload. Uploads are counted apart because they
/// outlast their calls.
#[cfg(feature = "cli")]
pub fn upload_counter(cache_dir: &Path) -> crate::store::remote::UploadListener {
    let cache_dir = cache_dir.to_owned();
    std::sync::Arc::new(move |result| drop(update(&cache_dir, Change::Upload(result))))
}

pub fn count_bypass_time(cache_dir: &Path, reason: &str, time: Duration) {
    let change = Change::BypassTime(reason.into(), time.as_micros() as u64);
    let _ = update(cache_dir, change);
}

pub(super) fn count_call(cache_dir: &Path, event: Event, usage: &Usage) -> io::Result<()> {
    update(cache_dir, Change::Call(Box::new(event), usage.clone()))
}

pub(super) fn recount_call(cache_dir: &Path, was: Event, is: Event) -> io::Result<()> {
    let change = Change::Recount {
        was: Box::new(was),
        is: Box::new(is),
    };
    update(cache_dir, change)
}

pub fn zero(cache_dir: &Path) -> io::Result<()> {
    update(cache_dir, Change::Zero)
}

/// Changes the totals, or leaves the change in the backlog. A damaged file starts again from zero.
fn update(cache_dir: &Path, change: Change) -> io::Result<()> {
    let backlog = Backlog(cache_dir.join(BACKLOG));
    let Some(locked) = files::lock_if_free(&cache_dir.join(FILE))? else {
        return backlog.add(&change);
    };
    let file: &File = &locked;
    let mut old_json = Vec::with_capacity(USUAL_FILE_BYTES);
    file.take(MAX_FILE_BYTES).read_to_end(&mut old_json)?;

    let mut stats: Stats = serde_json::from_slice(&old_json).unwrap_or_default();
    for earlier_change in backlog.take() {
        stats.apply(earlier_change);
    }
    stats.apply(change);

    // Shorter text is padded, so that the file need not be truncated. The update is then a single
    // write, and a process that is killed cannot leave it half done.
    let mut new_json = serde_json::to_vec(&stats)?;
    if new_json.len() < old_json.len() {
        new_json.resize(old_json.len(), b' ');
    }
    file.write_all_at(&new_json, 0)
}

/// Takes away the call's outcome, its time, and all that it is said to have saved.
fn take_from_totals(stats: &mut Stats, event: &Event) {
    take_from_calls(&mut stats.calls, event);
    if let Some(calls) = stats.calls_by_compiler.get_mut(&event.compiler) {
        take_from_calls(calls, event);
    }
    subtract(&mut stats.time_saved_millis, event.saved_millis);
    match event.outcome {
        Outcome::Hit => subtract(&mut stats.hit_micros, event.micros),
        _ => subtract(&mut stats.compile_micros, event.micros),
    }
    for stage in &event.stages {
        if stage.outcome == StageOutcome::Hit
            && let Some(totals) = stats.stages.get_mut(&stage.tool)
        {
            subtract(&mut totals.hits, 1);
            subtract(&mut totals.saved_millis, stage.saved_millis);
        }
    }
}

fn take_from_calls(calls: &mut Calls, event: &Event) {
    let with_that_outcome = match event.outcome {
        Outcome::Hit => &mut calls.hit,
        Outcome::Partial => &mut calls.partial,
        Outcome::Miss => &mut calls.miss,
        Outcome::Bypassed => &mut calls.bypassed,
        Outcome::Failed => &mut calls.failed,
    };
    subtract(with_that_outcome, 1);
    subtract(&mut calls.direct, event.direct.into());
}

/// The totals may have been zeroed since the call was counted.
fn subtract(total: &mut u64, amount: u64) {
    *total = total.saturating_sub(amount);
}
