//! What the last compile of a source took. Hints order and place the work; they never decide a result.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::call::Call;
use crate::digest::Digest;
use crate::nvcc::plan::{Stage, Tool};
use crate::os::lock;
use crate::{codec, files};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub millis: u64,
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
    pub fn load(call: &Call, portable_source: &[u8]) -> Self {
        let name = Digest::of(portable_source).short();
        let path = call.config.dir.join("v1/hints").join(&name[..2]).join(name);
        let known = std::fs::read(&path)
            .ok()
            .and_then(|bytes| codec::decode(&bytes))
            .unwrap_or_default();
        Self {
            path,
            known: Mutex::new(known),
        }
    }

    pub fn save(&self, call: &Call) {
        if let Some(shard) = self.path.parent().filter(|_| !call.config.readonly) {
            let _ = std::fs::remove_file(&self.path);
            let _ = files::write_atomically(&self.path, shard, &codec::encode(&*lock(&self.known)));
            files::keep_newest(shard, 128);
        }
    }

    pub fn recorded(&self, stage: &Stage) -> Option<Cost> {
        lock(&self.known).costs.get(&name(stage)).copied()
    }

    /// The recorded cost with room to grow, or a cautious guess.
    pub fn cost(&self, stage: &Stage) -> Cost {
        let (millis, megabytes) = match stage.tool {
            Tool::Depfile | Tool::Fatbinary => (10, 128),
            Tool::Preprocess => (300, 256),
            Tool::Cudafe => (2000, 1024),
            Tool::Ptxas | Tool::Tileiras => (1500, 2048),
            Tool::Host => (3000, 2048),
            Tool::Cicc => (5000, 2048),
        };
        let recorded = self.recorded(stage).filter(|cost| cost.memory > 0);
        let with_room = |cost: Cost| Cost {
            millis: cost.millis.min(1 << 32),
            memory: cost.memory.min(1 << 48) / 4 * 5,
        };
        recorded.map_or(
            Cost {
                millis,
                memory: megabytes << 20,
            },
            with_room,
        )
    }

    pub fn record(&self, stage: &Stage, cost: Cost) {
        lock(&self.known).costs.insert(name(stage), cost);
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
