//! This file remembers the identities of programs that had to be asked about themselves. Asking takes
//! as long as the compile of a small C file, and a build gives most of its files the same flags.

use std::sync::Arc;

use bstr::ByteSlice;

use crate::base::bypass::Bypass;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::in_flight::InFlight;
use crate::inputs::condition::CallCondition;
use crate::inputs::memo::Memo;
use crate::inputs::observer::Observer;
use crate::inputs::scan::Wanted;
use crate::inputs::view::View;
use crate::plan::Identity;

/// An identity weighs as much as this many directories, on top of those that it searches.
const BASE_WEIGHT: usize = 100;
const MAX_WEIGHT: usize = 50_000;

/// An identity, and the condition under which it holds.
type Remembered = Arc<(Identity, CallCondition)>;

pub struct Identities {
    /// `None` for a compiler that has to be asked each time.
    answers: Memo<Digest, Option<Remembered>>,
    running: InFlight,
}

impl Default for Identities {
    fn default() -> Self {
        Self {
            answers: Memo::new(MAX_WEIGHT),
            running: InFlight::default(),
        }
    }
}

impl Identities {
    /// The answer to `question`, which is a digest of all that `identify` depends on.
    pub fn answer(
        &self,
        question: Digest,
        view: View,
        cancelled: Cancelled,
        identify: impl FnOnce() -> Result<Identity, Bypass>,
    ) -> Result<Identity, Bypass> {
        // The first calls of a build come together, and one answer will do for all of them.
        let is_new = self.answers.get(&question).is_none();
        let turn = is_new.then(|| self.running.try_turn(question)).flatten();
        if is_new && turn.is_none() {
            drop(self.running.wait_for_turn(question, cancelled));
        }
        if let Some(known) = self.recall(question, view) {
            return Ok(known);
        }
        let identity = identify();
        let answer = identity.as_ref().ok().and_then(|it| lasting(it, view));
        let (answer, weight) = answer.unzip();
        self.answers.insert(question, answer, weight.unwrap_or(1));
        identity
    }

    /// A remembered identity holds under the same condition that a record would have for it.
    fn recall(&self, question: Digest, view: View) -> Option<Identity> {
        let (identity, condition) = &*self.answers.get(&question)??;
        let holds = identity.observed.confirm(view).is_ok() && view.satisfies_call(condition);
        holds.then(|| identity.clone())
    }
}

/// The answer to keep, and its weight. `None` if the program could give another next time.
fn lasting(identity: &Identity, view: View) -> Option<(Remembered, usize)> {
    let headers = identity
        .headers
        .as_ref()
        .filter(|_| !identity.is_volatile)?;
    let search = &headers.path;
    let directories = [&search.left_out()[..], &search.quoted, &search.angled].concat();
    let weight = BASE_WEIGHT + directories.len();

    let mut observer = Observer::new(view);
    observer.merge(&identity.observed);
    for directory in search.missing.iter().chain(&search.unusable) {
        observer.file(directory.trim_end_with(|c| c == '/'));
    }
    // A scan for no names still observes which directories exist, and which are the same.
    observer.scan(&Wanted {
        unordered: directories,
        ..Wanted::default()
    });
    let condition = observer.call_condition();
    observer.confirm().ok()?;
    Some((Arc::new((identity.clone(), condition)), weight))
}
