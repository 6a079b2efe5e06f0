//! This file keeps the totals since the last `--zero-stats`.
//!
//! They are one JSON file. It outlasts an upgrade, so a field must keep its name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{
    C_COMPILER, CLANG_CUDA_COMPILER, CXX_COMPILER, CallOutcome, Event, HIP_COMPILER, StageEvent,
    StageOutcome,
};
use super::periods::Totals;
use super::tally::Tally;
use crate::base::bypass;
use crate::store::Usage;

/// Any program can pass through nvcache. Beyond this many names, programs are counted together.
const MAX_COMPILERS: usize = 64;
const OTHER: &str = "other";

/// A change to the totals.
#[derive(Serialize, Deserialize)]
pub enum StatsChange {
    Call(Box<Event>, Usage),
    /// The report of a call that has been counted is replaced with a corrected one.
    Recount {
        was: Box<Event>,
        is: Box<Event>,
    },
    Upload(Result<(), String>),
    /// A call that was bypassed for this reason took this many microseconds.
    BypassTime(String, u64),
    Zero,
    /// The statistics of the cache with this name have been set to zero.
    ZeroStandIn(String),
}

/// Whether a call is added to the totals, or taken out again.
#[derive(Clone, Copy)]
enum Tallying {
    Add,
    Subtract,
}

impl Tallying {
    /// Subtracting stops at zero, because the totals may have been zeroed since the call was added.
    fn apply(self, total: &mut u64, amount: u64) {
        *total = match self {
            Self::Add => total.saturating_add(amount),
            Self::Subtract => total.saturating_sub(amount),
        };
    }
}

/// All the totals.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub calls: Calls,
    pub calls_by_compiler: BTreeMap<String, Calls>,
    /// For each other cache: the calls that nvcache has answered in its place, by language.
    pub stand_ins: BTreeMap<String, BTreeMap<String, Calls>>,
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
    /// The calls of gcc or clang among `cache_faults`.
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
    /// The hits that came from the remote cache. They are also counted in `hit`.
    pub remote: u64,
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
    /// What the hits have saved, and the parsed headers.
    pub saved_millis: u64,
    /// Those of the runs that started with their headers parsed.
    pub runs_with_parsed_headers: u64,
    /// The size of the parsed headers that the runs have left, whether or not they are still kept.
    pub kept_bytes: u64,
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

impl Tally for Stats {
    type Change = StatsChange;
    const FILE: &str = "stats.json";

    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("plain data always encodes")
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    fn apply(&mut self, change: StatsChange) {
        match change {
            StatsChange::Call(event, usage) => {
                self.tally(&event, Tallying::Add);
                self.count_usage(&usage, &event.compiler);
            }
            StatsChange::Recount { was, is } => {
                self.tally(&was, Tallying::Subtract);
                self.tally(&is, Tallying::Add);
            }
            StatsChange::Upload(Ok(())) => self.remote.uploads += 1,
            StatsChange::Upload(Err(fault)) => self.remote.count_error(&fault),
            StatsChange::BypassTime(reason, micros) => {
                *self.bypass_micros.entry(reason).or_default() += micros;
            }
            StatsChange::Zero => *self = Self::default(),
            StatsChange::ZeroStandIn(cache) => drop(self.stand_ins.remove(&cache)),
        }
    }
}

impl Stats {
    /// The calls for C, C++ and CUDA, and for any other language that had some.
    pub fn calls_by_language(&self) -> BTreeMap<&'static str, Calls> {
        let mut by_language =
            BTreeMap::from(["C", "C++", "CUDA"].map(|name| (name, Calls::default())));
        for (compiler, calls) in &self.calls_by_compiler {
            let language = language_of(compiler);
            by_language.entry(language).or_default().add(calls);
        }
        by_language
    }

    pub fn totals(&self) -> Totals {
        let calls = &self.calls;
        let mut totals = Totals {
            hit: calls.hit,
            remote: calls.remote,
            partial: calls.partial,
            miss: calls.miss,
            failed: calls.failed,
            saved_millis: self.time_saved_millis,
            spent_micros: self.hit_micros + self.compile_micros,
            ..Totals::default()
        };
        for (reason, count) in &self.bypass_reasons {
            if !bypass::is_of_compile(reason) {
                totals.other_calls += count;
                continue;
            }
            totals.bypassed += count;
            match self.bypass_micros.get(reason) {
                Some(micros) => totals.spent_micros += micros,
                None => totals.untimed += count,
            }
        }
        totals
    }

    fn tally(&mut self, event: &Event, tallying: Tallying) {
        self.calls.tally(event, tallying);
        let language = language_of(&event.compiler);
        let has_own_row = language != OTHER
            || self.calls_by_compiler.len() < MAX_COMPILERS
            || self.calls_by_compiler.contains_key(&event.compiler);
        let compiler = if has_own_row { &event.compiler } else { OTHER };
        let calls_of_compiler = self.calls_by_compiler.entry(compiler.into()).or_default();
        calls_of_compiler.tally(event, tallying);
        // The real cache gets a bypassed call, and counts it.
        if let Some(cache) = &event.stand_in
            && event.outcome != CallOutcome::Bypassed
        {
            let by_language = self.stand_ins.entry(cache.clone()).or_default();
            let calls = by_language.entry(language.into()).or_default();
            calls.tally(event, tallying);
        }

        tallying.apply(&mut self.time_saved_millis, event.saved_millis);
        match event.outcome {
            CallOutcome::Hit => tallying.apply(&mut self.hit_micros, event.micros),
            _ => tallying.apply(&mut self.compile_micros, event.micros),
        }
        tallying.apply(&mut self.verify_mismatches, event.verify_mismatch.into());
        if let Some(reason) = &event.bypass_reason {
            tallying.apply(self.bypass_reasons.entry(reason.clone()).or_default(), 1);
        }
        tallying.apply(&mut self.executor.failed_stages, event.failed_on_executor);
        if let Some(fault) = &event.executor_fault {
            tallying.apply(&mut self.executor.errors, 1);
            self.executor.last_error = Some(fault.clone());
        }
        for stage in &event.stages {
            self.tally_stage(stage, tallying);
        }
    }

    fn tally_stage(&mut self, stage: &StageEvent, tallying: Tallying) {
        let totals = self.stages.entry(stage.tool.clone()).or_default();
        if stage.outcome == StageOutcome::Hit {
            tallying.apply(&mut totals.hits, 1);
        } else {
            tallying.apply(&mut totals.runs, 1);
            tallying.apply(&mut totals.run_millis, stage.micros / 1000);
        }
        tallying.apply(&mut totals.saved_millis, stage.saved_millis);
        tallying.apply(
            &mut totals.runs_with_parsed_headers,
            stage.had_parsed_headers.into(),
        );
        tallying.apply(&mut totals.kept_bytes, stage.kept_bytes);
        if stage.outcome == StageOutcome::OnExecutor {
            tallying.apply(&mut self.executor.stages, 1);
        }
    }

    /// Adds what one call did with the store.
    fn count_usage(&mut self, usage: &Usage, compiler: &str) {
        if usage.write_errors > 0 {
            self.calls_not_stored += 1;
        } else if usage.writes > 0 {
            self.calls_stored += 1;
        }
        self.write_micros += usage.write_time.as_micros() as u64;
        if !usage.faults.is_empty() {
            self.cache_faults += 1;
            self.host_cache_faults += u64::from([C_COMPILER, CXX_COMPILER].contains(&compiler));
        }
        self.remote.hits += usage.remote_hits;
        self.remote.untrusted += usage.untrusted;
        for fault in &usage.remote_faults {
            self.remote.count_error(fault);
        }
    }
}

fn language_of(compiler: &str) -> &'static str {
    match compiler {
        C_COMPILER => "C",
        CXX_COMPILER => "C++",
        HIP_COMPILER => "HIP",
        "nvcc" | "ptxas" | "library" | CLANG_CUDA_COMPILER => "CUDA",
        _ => OTHER,
    }
}

impl Calls {
    fn tally(&mut self, event: &Event, tallying: Tallying) {
        let with_that_outcome = match event.outcome {
            CallOutcome::Hit => &mut self.hit,
            CallOutcome::Partial => &mut self.partial,
            CallOutcome::Miss => &mut self.miss,
            CallOutcome::Bypassed => &mut self.bypassed,
            CallOutcome::Failed => &mut self.failed,
        };
        tallying.apply(with_that_outcome, 1);
        tallying.apply(&mut self.direct, event.direct.into());
        tallying.apply(&mut self.remote, event.is_remote_hit.into());
    }

    pub fn add(&mut self, other: &Self) {
        self.hit += other.hit;
        self.direct += other.direct;
        self.remote += other.remote;
        self.partial += other.partial;
        self.miss += other.miss;
        self.bypassed += other.bypassed;
        self.failed += other.failed;
    }

    pub fn total(&self) -> u64 {
        self.hit + self.partial + self.miss + self.bypassed + self.failed
    }
}

impl RemoteStats {
    fn count_error(&mut self, fault: &str) {
        self.errors += 1;
        self.last_error = Some(fault.into());
    }
}
