//! This file defines when a stored result can stand for an action.

use std::sync::Arc;

use super::artifact::{Artifact, Fit};
use super::outcome::{Outcome, Run};
use super::stop::Decision;
use crate::base::digest::Digest;
use crate::base::fields::Fields;
use crate::config::shortcuts::Shortcut;
use crate::inputs::condition::Condition;
use crate::inputs::observer::Observations;
use crate::inputs::view::View;

#[derive(Clone)]
pub struct Key {
    pub fields: Fields,
    /// Other keys whose results can be reused as well. Nothing is stored under them.
    pub alternatives: Vec<Digest>,
    /// The files whose digests are in the fields. If one changes during the run, nothing is stored.
    pub watched: Observations,
    pub quotes: Option<Quotes>,
    pub checkout_paths: CheckoutPaths,
    pub storing: Storing,
    pub proviso: Option<Arc<dyn Proviso>>,
}

/// A driver's own rule for the entries under a key, beyond those that hold for every tool.
pub trait Proviso: Send + Sync {
    /// Adds to what a new entry depends on. The error says why the result must not be stored.
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String>;

    /// Whether a stored entry will do, if its condition holds. `terms` are those of [`NewEntry`].
    fn judge(&self, _condition: &Condition, _terms: &[u8]) -> Decision<Fit> {
        Ok(Fit::Exact)
    }

    /// The shortcut that a refusal of [`Self::judge`] is reported under.
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }
}

/// The result of a run, on its way into the store.
pub struct NewEntry<'a> {
    pub key: &'a Key,
    pub outcome: &'a Outcome,
    pub run: Run,
    pub view: View<'a>,
    /// The outcome may quote a file that does not exist, and so is not in the condition.
    pub quotes_missing_file: bool,
    pub condition: Condition,
    /// Whatever else the proviso needs to judge the entry. It is stored after the condition.
    pub terms: Vec<u8>,
}

/// How a tool can repeat lines of the user's files, which its preprocessed input does not hold.
#[derive(Clone)]
pub struct Quotes {
    /// The text whose line markers name the files that the tool may read again.
    pub text: Arc<Artifact>,
    pub into: QuotedInto,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum QuotedInto {
    /// Only the files that a message mentions matter.
    Messages,
    /// Every file matters, as with `-src-in-ptx`.
    Output,
}

/// How to tell whether an output holds a path of this checkout.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum CheckoutPaths {
    Searchable,
    /// Paths may be compressed or encoded, so the output is taken to hold one.
    Hidden,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Storing {
    Always,
    /// The tool is quick as a rule. Its run does not count as a miss, and is stored only if it was
    /// slow.
    IfSlow,
}
