//! This file defines the report of one call and its stages.
//!
//! The journal stores these types as JSON and users' scripts read them, so a field must keep its
//! name. A new field gets its default in the events that were stored without it.

use std::ops::Range;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::base::bypass;
use crate::base::os::Env;

/// `nvcache run` sets this variable, so that it can tell the calls of its build from others.
pub const RUN_VARIABLE: &str = "NVCACHE_RUN_ID";

/// A call of gcc or clang is counted under one of these names, by its language.
pub const C_COMPILER: &str = "cc";
pub const CXX_COMPILER: &str = "c++";
pub const CLANG_CUDA_COMPILER: &str = "clang-cuda";
pub const HIP_COMPILER: &str = "hip";

/// Returns the time in microseconds since 1970, which is how every `start` is given.
pub fn now() -> u64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_micros() as u64
}

/// The report of one call.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// When the call began, as [`now`] gives it.
    pub start: u64,
    /// How long the call took.
    pub micros: u64,
    /// How much compiling the cache spared the call, less the runs that only the cache needs.
    pub saved_millis: u64,
    /// What was called: `nvcc`, `ptxas`, `library`, one of the names above, or any other program's name.
    pub compiler: String,
    /// The name of the other cache, if the build called nvcache in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<String>,
    pub source: String,
    pub output: String,
    pub outcome: CallOutcome,
    /// Whether the call was a hit that started no process.
    pub direct: bool,
    /// Whether the call was a hit, and fetched an entry from the remote cache.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_remote_hit: bool,
    pub bypass_reason: Option<String>,
    /// Why the call was not a direct hit, in words for the user.
    pub causes: Vec<String>,
    /// This is there if this machine had no earlier call for the output to compare with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_question: Option<OpenQuestion>,
    pub stages: Vec<StageEvent>,
    /// The value of [`RUN_VARIABLE`], if the call was made under `nvcache run`.
    pub run: Option<String>,
    /// The ids of the store's entries that the call used or made.
    pub entries: Vec<String>,
    /// Whether `NVCACHE_VERIFY` found that a stored result differs from a fresh one.
    pub verify_mismatch: bool,
    /// The message about the executor's fault, if one happened during the call.
    pub executor_fault: Option<String>,
    /// The stages that failed on the executor, and then ran here.
    #[serde(rename = "failed_remotely")]
    pub failed_on_executor: u64,
    /// The shortcuts that the call could not take.
    pub refused_shortcuts: Vec<RefusedShortcut>,
    /// The call's base directories.
    pub bases: Vec<Base>,
    /// Whether this line of the journal replaces the earlier one with the same start and output.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_correction: bool,
}

/// What `explain` needs in order to compare a call with those of other machines.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenQuestion {
    /// The key under which the store has the inputs of the calls for this source and output.
    pub key: String,
    /// The causes that come from a call for another file of the same name, or else say that there
    /// was none.
    pub guesses: Range<usize>,
    pub is_first_of_its_name: bool,
}

/// A directory whose location did not matter to a call.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Base {
    /// What the directory is to the call, in words for the user.
    pub role: String,
    pub path: String,
}

impl Event {
    /// Starts the report of a call that begins now.
    pub fn begin(compiler: &str, env: &Env) -> Self {
        Self {
            start: now(),
            compiler: compiler.into(),
            run: env.non_empty(RUN_VARIABLE).map(ToString::to_string),
            ..Self::default()
        }
    }

    pub fn is_compile(&self) -> bool {
        let reason = self.bypass_reason.as_deref();
        reason.is_none_or(bypass::is_of_compile)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    /// Nothing was compiled, though the preprocessor may have run.
    Hit,
    /// Some stages came from the store, and others ran.
    Partial,
    #[default]
    Miss,
    /// The call was handed to the compiler, without the cache.
    Bypassed,
    /// The source did not compile.
    Failed,
}

/// The report of one stage. Its times mean the same as those of an [`Event`].
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct StageEvent {
    pub tool: String,
    /// The GPU architecture. It is empty for a stage that has none.
    pub target: String,
    pub outcome: StageOutcome,
    pub start: u64,
    pub micros: u64,
    pub saved_millis: u64,
    /// The stage ran, but started with its headers parsed. `saved_millis` is what that spared.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub had_parsed_headers: bool,
    /// The size of the parsed headers that the stage has left for later runs.
    pub kept_bytes: u64,
    /// Why the stage missed, in words for the user.
    pub causes: Vec<String>,
}

impl StageEvent {
    /// Whether the stage was looked for in the cache, and had to run.
    pub fn has_missed(&self) -> bool {
        matches!(self.outcome, StageOutcome::Miss | StageOutcome::OnExecutor)
    }

    /// Returns the tool's name, followed by the target if there is one.
    pub fn name(&self) -> String {
        format!("{} {}", self.tool, self.target).trim_end().into()
    }
}

/// Where a stage's result came from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StageOutcome {
    Hit,
    /// The stage missed, and ran on this machine.
    #[default]
    Miss,
    /// The stage missed, and ran on the executor.
    #[serde(rename = "remote")]
    OnExecutor,
    /// The stage always runs: it is too quick to be worth storing, or keys are made from its
    /// output.
    Uncached,
}

/// A shortcut that a stage could not take, and why.
#[derive(Clone, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedShortcut {
    pub shortcut: String,
    pub stage: String,
    pub reason: String,
}

/// A stage in progress, for `nvcache top`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub source: String,
    pub stage: String,
    /// Where the stage runs, in words for the user.
    pub place: String,
    /// When the stage started, in microseconds since 1970.
    pub start: u64,
}

/// A tool that has parsed some headers, and that the server keeps to fork it. This is for `nvcache top`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeptProcess {
    pub stage: String,
    /// The source whose compile has left it.
    pub source: String,
    pub bytes: u64,
    /// The time that each fork is spared.
    pub millis: u64,
    pub forks: u64,
    /// In microseconds since 1970.
    pub last_use: u64,
}

/// What an engine finds when it tries what a call relies on, for `nvcache doctor`. An error is a message
/// for the user. A service that the settings do not name is `None`.
#[derive(Serialize, Deserialize)]
pub struct Checks {
    pub cache: Result<(), String>,
    pub remote: Option<Result<(), String>>,
    pub executor: Option<Result<(), String>>,
}
