//! This file keeps *hints*, which say what the last compile of a source took. They decide when and
//! where a stage runs, and never what its result is.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::config::Config;
use crate::plan::{Call, Cost, Stage};
use crate::store::notes::{Notes, Topic};

/// A damaged file must not make the sums of costs overflow.
const MAX_COST: Cost = Cost {
    millis: 1 << 32,
    memory: 1 << 48,
};

#[derive(Default, Serialize, Deserialize)]
struct Known {
    costs: BTreeMap<String, Cost>,
    /// Something that the driver expects to be the same next time.
    guess: Option<BString>,
}

pub struct Hints {
    notes: Notes,
    name: String,
    known: Mutex<Known>,
}

impl Hints {
    pub fn load(call: &Call) -> Self {
        let source = call.bases.portable(&call.source().unwrap_or_default());
        let name = Digest::of(&source).short();
        let notes = Notes::new(&call.config.dir, Topic::Hints);
        let known = notes.read(&name).and_then(|bytes| codec::decode(&bytes));
        Self {
            notes,
            name,
            known: Mutex::new(known.unwrap_or_default()),
        }
    }

    /// Hints are safe to lose, so a failure is ignored.
    pub fn save(&self, config: &Config) {
        if !config.readonly {
            let encoded = codec::encode(&*lock(&self.known));
            self.notes.write(&self.name, &encoded);
        }
    }

    pub fn last_cost(&self, stage: &Stage) -> Option<Cost> {
        lock(&self.known).costs.get(&name(stage)).copied()
    }

    /// The last cost with a quarter more memory, or else a cautious guess.
    pub fn expected_cost(&self, stage: &Stage) -> Cost {
        match self.last_cost(stage).filter(|cost| cost.memory > 0) {
            Some(last) => Cost {
                millis: last.millis.min(MAX_COST.millis),
                memory: last.memory.min(MAX_COST.memory) / 4 * 5,
            },
            None => stage.tool.usual_cost,
        }
    }

    pub fn record_cost(&self, stage: &Stage, cost: Cost) {
        lock(&self.known).costs.insert(name(stage), cost);
    }

    pub fn guess(&self) -> Option<BString> {
        lock(&self.known).guess.clone()
    }

    pub fn record_guess(&self, guess: &[u8]) {
        lock(&self.known).guess = Some(guess.into());
    }
}

fn name(stage: &Stage) -> String {
    format!("{} {}", stage.tool.name, stage.target)
}
