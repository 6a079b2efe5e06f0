//! Remembers what the probes of host compilers have shown. A probe takes as long as the compile of a
//! small C file, and a build gives most of its files the same flags.

use std::sync::Arc;

use bstr::ByteSlice;

use super::identity::{Identity, Wrapper};
use crate::digest::Digest;
use crate::inputs::condition::CallCondition;
use crate::inputs::memo::Memo;
use crate::inputs::observer::Observer;
use crate::inputs::scan::Wanted;
use crate::inputs::view::View;

/// An identity weighs as much as this many directories, on top of those that it searches.
const BASE_WEIGHT: usize = 100;
const MAX_WEIGHT: usize = 50_000;

pub struct Probes(Memo<Digest, Arc<(Identity, CallCondition)>>);

impl Default for Probes {
    fn default() -> Self {
        Self(Memo::new(MAX_WEIGHT))
    }
}

impl Probes {
    /// `question` is a digest of all that the probe is given. An answer holds under the same
    /// condition under which a call's record spares the probe.
    pub(super) fn recall(&self, question: Digest, view: View) -> Option<Identity> {
        let (identity, condition) = &*self.0.get(&question)?;
        let holds = identity.observed.confirm(view).is_ok() && view.satisfies_call(condition);
        holds.then(|| identity.clone())
    }

    pub(super) fn remember(&self, question: Digest, identity: &Identity, view: View) {
        let Some(host) = &identity.host else { return };
        if host.wrapper != Wrapper::None || host.traits.is_volatile {
            return;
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
        if observer.confirm().is_ok() {
            let answer = Arc::new((identity.clone(), condition));
            self.0.insert(question, answer, weight);
        }
    }
}
