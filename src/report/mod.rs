//! What is remembered about calls: totals, a journal of recent ones, and why each one missed.

mod causes;
pub mod history;
pub mod journal;
pub mod stats;

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::os::Env;
use crate::store::Usage;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// No compiler ran, but perhaps the preprocessor.
    Hit,
    Partial,
    #[default]
    Miss,
    Bypassed,
    /// The source did not compile.
    Failed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StageOutcome {
    Hit,
    #[default]
    Miss,
    /// A miss that ran on the remote executor.
    Remote,
    /// Too quick to cache, or what the keys are made from.
    Uncached,
}

/// One call, as the journal holds it.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// Microseconds since 1970, as is every time here.
    pub start: u64,
    pub micros: u64,
    pub saved_millis: u64,
    /// `nvcc`, `ptxas` or `library`.
    pub compiler: String,
    pub source: String,
    pub output: String,
    pub outcome: Outcome,
    /// A hit that started no process.
    pub direct: bool,
    pub bypass_reason: Option<String>,
    /// Why the call was not a direct hit, in a user's words.
    pub causes: Vec<String>,
    pub stages: Vec<StageEvent>,
    /// Set by `nvcache run`.
    pub run: Option<String>,
    /// The store's entries that the call used or made.
    pub entries: Vec<String>,
    pub verify_mismatch: bool,
    pub executor_fault: Option<String>,
    /// The shortcuts that the call could not take.
    pub refused_shortcuts: Vec<RefusedShortcut>,
}

/// A shortcut that a stage could not take, and why.
#[derive(Clone, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedShortcut {
    pub shortcut: String,
    pub stage: String,
    pub reason: String,
}

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct StageEvent {
    pub tool: String,
    /// The architecture, if the stage has one.
    pub target: String,
    pub outcome: StageOutcome,
    pub start: u64,
    pub micros: u64,
    pub saved_millis: u64,
    pub causes: Vec<String>,
}

pub const RUN_VARIABLE: &str = "NVCACHE_RUN_ID";

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or(Duration::ZERO)
        .as_micros() as u64
}

impl Event {
    pub fn begin(compiler: &str, env: &Env) -> Self {
        let run = env.non_empty(RUN_VARIABLE).map(ToString::to_string);
        Self {
            start: now(),
            compiler: compiler.into(),
            run,
            ..Self::default()
        }
    }

    /// Ends the call: counts it and adds it to the journal. A cache that cannot take this has said so already.
    pub fn publish(mut self, config: &Config, usage: &Usage) {
        self.micros = now().saturating_sub(self.start);
        tracing::info!(output = self.output, outcome = ?self.outcome, causes = ?self.causes, micros = self.micros);
        let counted = stats::update(&config.dir, |stats| {
            stats.count(&self);
            stats.count_usage(usage);
            journal::append(&config.dir, &self)
        });
        if let Err(error) = counted {
            tracing::warn!("cannot update the statistics: {error}");
        }
    }
}

impl StageEvent {
    pub fn name(&self) -> String {
        format!("{} {}", self.tool, self.target).trim_end().into()
    }
}
