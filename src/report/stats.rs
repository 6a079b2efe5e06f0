//! Totals since the last `--zero-stats`, in a file that every server and library user updates.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Event, Outcome, StageOutcome};
use crate::files;
use crate::store::Usage;

const FILE: &str = "v1/stats.json";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub calls: Calls,
    pub calls_by_compiler: BTreeMap<String, Calls>,
    pub bypass_reasons: BTreeMap<String, u64>,
    pub stages: BTreeMap<String, StageStats>,
    pub time_saved_millis: u64,
    pub hit_micros: u64,
    pub compile_micros: u64,
    pub write_micros: u64,
    pub calls_stored: u64,
    pub calls_not_stored: u64,
    pub cache_faults: u64,
    pub verify_mismatches: u64,
    pub remote: RemoteStats,
    pub executor: ExecutorStats,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    pub hit: u64,
    /// Those of the hits that started no process.
    pub direct: u64,
    pub partial: u64,
    pub miss: u64,
    pub bypassed: u64,
    pub failed: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StageStats {
    pub hits: u64,
    pub runs: u64,
    pub run_millis: u64,
    pub saved_millis: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteStats {
    pub hits: u64,
    pub uploads: u64,
    pub errors: u64,
    pub last_error: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecutorStats {
    pub stages: u64,
    pub errors: u64,
    pub last_error: Option<String>,
}

impl Calls {
    fn count(&mut self, event: &Event) {
        self.direct += u64::from(event.direct);
        *match event.outcome {
            Outcome::Hit => &mut self.hit,
            Outcome::Partial => &mut self.partial,
            Outcome::Miss => &mut self.miss,
            Outcome::Bypassed => &mut self.bypassed,
            Outcome::Failed => &mut self.failed,
        } += 1;
    }

    pub fn total(&self) -> u64 {
        self.cacheable() + self.bypassed + self.failed
    }

    pub fn cacheable(&self) -> u64 {
        self.hit + self.partial + self.miss
    }
}

impl Stats {
    pub fn read(dir: &Path) -> Self {
        // Under the lock if the cache can be written; one that cannot is not changing.
        let _lock = dir
            .join(FILE)
            .exists()
            .then(|| files::open_locked(&dir.join(FILE)));
        std::fs::read(dir.join(FILE))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub fn count(&mut self, event: &Event) {
        self.calls.count(event);
        self.calls_by_compiler
            .entry(event.compiler.clone())
            .or_default()
            .count(event);
        self.time_saved_millis += event.saved_millis;
        self.verify_mismatches += u64::from(event.verify_mismatch);
        *(if event.outcome == Outcome::Hit {
            &mut self.hit_micros
        } else {
            &mut self.compile_micros
        }) += event.micros;
        if let Some(reason) = &event.bypass_reason {
            *self.bypass_reasons.entry(reason.clone()).or_default() += 1;
        }
        if let Some(fault) = &event.executor_fault {
            self.executor.errors += 1;
            self.executor.last_error = Some(fault.clone());
        }
        for stage in &event.stages {
            let totals = self.stages.entry(stage.tool.clone()).or_default();
            if stage.outcome == StageOutcome::Hit {
                totals.hits += 1;
                totals.saved_millis += stage.saved_millis;
            } else {
                totals.runs += 1;
                totals.run_millis += stage.micros / 1000;
            }
            self.executor.stages += u64::from(stage.outcome == StageOutcome::Remote);
        }
    }

    pub fn count_usage(&mut self, usage: &Usage) {
        self.calls_stored += u64::from(usage.writes > 0 && usage.write_errors == 0);
        self.calls_not_stored += u64::from(usage.write_errors > 0);
        self.write_micros += usage.write_time.as_micros() as u64;
        self.cache_faults += u64::from(!usage.faults.is_empty());
        self.remote.hits += usage.remote_hits;
        usage
            .remote_faults
            .iter()
            .for_each(|fault| self.remote.count_error(fault));
    }
}

impl RemoteStats {
    fn count_error(&mut self, fault: &str) {
        self.errors += 1;
        self.last_error = Some(fault.into());
    }
}

/// Uploads end after their calls have been counted.
pub fn count_upload(dir: &Path, result: Result<(), String>) {
    let _ = update(dir, |stats| {
        match &result {
            Ok(()) => stats.remote.uploads += 1,
            Err(fault) => stats.remote.count_error(fault),
        }
        Ok(())
    });
}

/// Runs `change` under the file's lock. A damaged file starts again from zero.
pub fn update(dir: &Path, change: impl FnOnce(&mut Stats) -> io::Result<()>) -> io::Result<()> {
    let mut locked = files::open_locked(&dir.join(FILE))?;
    let mut old = Vec::with_capacity(4096);
    locked.0.by_ref().take(1 << 20).read_to_end(&mut old)?;
    let mut stats = serde_json::from_slice(&old).unwrap_or_default();
    let changed = change(&mut stats);
    let mut new = serde_json::to_vec(&stats)?;
    // Padding instead of truncating makes this one write, which a kill cannot cut in two.
    new.resize(new.len().max(old.len()), b' ');
    locked.0.write_all_at(&new, 0).and(changed)
}
