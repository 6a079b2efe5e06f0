//! Remembers what the probes of host compilers have shown. A probe takes as long as the compile of a
//! small C file, and a build gives most of its files the same flags.

use std::sync::Arc;

use bstr::ByteSlice;

use super::identity::{Identity, Wrapper};
use crate::base::bypass::Bypass;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::in_flight::InFlight;
use crate::inputs::condition::CallCondition;
use crate::inputs::memo::Memo;
use crate::inputs::observer::Observer;
use crate::inputs::scan::Wanted;
use crate::inputs::view::View;

/// An identity weighs as much as this many directories, on top of those that it searches.
const BASE_WEIGHT: usize = 100;
const MAX_WEIGHT: usize = 50_000;

/// An identity, and the condition under which it holds.
type Answer = Arc<(Identity, CallCondition)>;

pub struct Probes {
    /// `None` for a compiler that has to be asked each time.
    answers: Memo<Digest, Option<Answer>>,
    running: InFlight,
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            answers: Memo::new(MAX_WEIGHT),
            running: InFlight::default(),
        }
    }
}

impl Probes {
    /// The answer to `question`, which is a digest of all that the probe is given.
    pub(super) fn answer(
        &self,
        question: Digest,
        view: View,
        cancelled: Cancelled,
        probe: impl FnOnce() -> Result<Identity, Bypass>,
    ) -> Result<Identity, Bypass> {
        // The first calls of a build come together, and one probe will do for all of them.
        let is_new = self.answers.get(&question).is_none();
        let turn = is_new.then(|| self.running.try_turn(question)).flatten();
        if is_new && turn.is_none() {
            drop(self.running.wait_for_turn(question, cancelled));
        }
        if let Some(known) = self.recall(question, view) {
            return Ok(known);
        }
        let identity = probe();
        let answer = identity.as_ref().ok().and_then(|it| lasting(it, view));
        let (answer, weight) = answer.unzip();
        self.answers.insert(question, answer, weight.unwrap_or(1));
        identity
    }

    /// An answer holds under the same condition under which a call's record spares the probe.
    fn recall(&self, question: Digest, view: View) -> Option<Identity> {
        let (identity, condition) = &*self.answers.get(&question)??;
        let holds = identity.observed.confirm(view).is_ok() && view.satisfies_call(condition);
        holds.then(|| identity.clone())
    }
}

/// The answer to keep, and its weight. `None` if the next probe could give another.
fn lasting(identity: &Identity, view: View) -> Option<(Answer, usize)> {
    let host = identity.host.as_ref()?;
    if host.wrapper != Wrapper::None || host.traits.is_volatile {
        return None;
    }
    let search = &host.search;
    let directories = [&search.left_out()[..], &search.quoted, &search.angled].concat();
    let weight = BASE_WEIGHT + directories.len();

    let mut observer = Observer::new(view);
    observer.merge(&identity.observed);
    for directory in search.missing.iter().chain(&search.unusable) {
        observer.file(directory.trim_end_with(|c| c == '/'));
    }
    // A scan for no names notes which directories exist, and which are the same.
    observer.scan(&Wanted {
        unordered: directories,
        ..Wanted::default()
    });
    let condition = observer.call_condition();
    observer.confirm().ok()?;
    Some((Arc::new((identity.clone(), condition)), weight))
}
