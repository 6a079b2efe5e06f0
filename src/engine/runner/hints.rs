//! What the last compile of a source took. Hints order and place the work, and never decide a result.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::base::{codec, files};
use crate::config::Config;
use crate::engine::call::Call;
use crate::nvcc::plan::{Stage, Tool};

const MAX_FILES_PER_SHARD: usize = 128;
/// A damaged file must not make the sums of costs overflow.
const MAX_COST: Cost = Cost {
    millis: 1 << 32,
    memory: 1 << 48,
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub millis: u64,
    /// The peak, in bytes. It is zero for a run on the executor.
    pub memory: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Known {
    costs: BTreeMap<String, Cost>,
    /// As the front end generated it.
    module_id: Option<BString>,
}

pub struct Hints {
    path: PathBuf,
    known: Mutex<Known>,
}

impl Hints {
    pub fn load(call: &Call) -> Self {
        let source = call.bases.portable(&call.source().unwrap_or_default());
        let name = Digest::of(&source).short();
        let path = call.config.dir.join("v1/hints").join(&name[..2]).join(name);
        let known = fs::read(&path).ok().and_then(|bytes| codec::decode(&bytes));
        Self {
            path,
            known: Mutex::new(known.unwrap_or_default()),
        }
    }

    /// Hints are safe to lose, so a failure is ignored.
    pub fn save(&self, config: &Config) {
        let Some(shard) = self.path.parent().filter(|_| !config.readonly) else {
            return;
        };
        // Some file systems flush a file that is renamed over another.
        let _ = fs::remove_file(&self.path);
        let _ = files::write_atomically(&self.path, shard, &codec::encode(&*lock(&self.known)));
        files::keep_newest(shard, MAX_FILES_PER_SHARD);
    }

    pub fn last_cost(&self, stage: &Stage) -> Option<Cost> {
        lock(&self.known).costs.get(&name(stage)).copied()
    }

    /// The last cost with a quarter more memory, or else a cautious guess.
    pub fn expected_cost(&self, stage: &Stage) -> Cost {
        if let Some(last) = self.last_cost(stage).filter(|cost| cost.memory > 0) {
            return Cost {
                millis: last.millis.min(MAX_COST.millis),
                memory: last.memory.min(MAX_COST.memory) / 4 * 5,
            };
        }
        let (millis, megabytes) = match stage.tool {
            Tool::Depfile | Tool::Fatbinary => (10, 128),
            Tool::Preprocess => (300, 256),
            Tool::Cudafe => (2000, 1024),
            Tool::Ptxas | Tool::Tileiras | Tool::Nvlink => (1500, 2048),
            Tool::Host => (3000, 2048),
            Tool::Cicc => (5000, 2048),
        };
        Cost {
            millis,
            memory: megabytes << 20,
        }
    }

    pub fn record_cost(&self, stage: &Stage, cost: Cost) {
        lock(&self.known).costs.insert(name(stage), cost);
    }

    /// Notes on what the host compile has failed. This has a file of its own, because the other
    /// hints are saved only after a success, in a form that release 0.1.0 reads.
    pub fn record_host_failure(&self, input: Digest, config: &Config) {
        if let Some(shard) = self.path.parent().filter(|_| !config.readonly) {
            let _ = files::write_atomically(&self.host_failure_path(), shard, &input.0);
            files::keep_newest(shard, MAX_FILES_PER_SHARD);
        }
    }

    /// Whether the host compile last failed on this input. It may not fail again, so the note goes.
    pub fn take_host_failure(&self, input: Digest, config: &Config) -> bool {
        let path = self.host_failure_path();
        let has_failed = fs::read(&path).is_ok_and(|noted| noted == input.0);
        if has_failed && !config.readonly {
            let _ = fs::remove_file(path);
        }
        has_failed
    }

    fn host_failure_path(&self) -> PathBuf {
        self.path.with_extension("failed")
    }

    pub fn module_id(&self) -> Option<BString> {
        lock(&self.known).module_id.clone()
    }

    pub fn record_module_id(&self, id: &[u8]) {
        lock(&self.known).module_id = Some(id.into());
    }
}

fn name(stage: &Stage) -> String {
    format!("{} {}", stage.tool.name(), stage.target())
}
