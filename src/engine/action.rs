//! An action says what to run, on which inputs, and under which key a stored result will do.
//!
//! It is plain data. The stages make actions, the shortcuts vary them, and the runner runs them.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;

use super::artifact::{Artifact, Files};
use crate::base::digest::Digest;
use crate::base::fields::Fields;
use crate::inputs::condition::Timestamp;
use crate::inputs::observer::Observations;
use crate::nvcc::plan::{Arg, FileId, Kind, Plan, Stage};

/// The file in its workspace in which the host compiler can be told to list the files that it read.
pub const LIST_OF_READS: &str = "reads.d";

/// One run of a program: a stage as nvcc would run it, or a variation of one.
#[derive(Clone)]
pub struct Action {
    /// What reports call the action. It also keeps the keys of different tools apart.
    pub name: &'static str,
    /// The index of the stage that this is done for, whose turn for a slot it takes.
    pub stage: usize,
    pub program: PathBuf,
    pub command: Stage,
    /// nvcache's own flags. They come before the command's, so that the user's flags win.
    pub leading_args: Vec<BString>,
    pub inputs: Files,
    /// An input that another stage is still making. The tool waits for it when it opens the file.
    pub late_input: Option<FileId>,
    pub output: Output,
    pub paths: Paths,
    pub place: Place,
    pub caching: Caching,
}

/// What an action writes.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Output {
    /// What the plan says of each file.
    AsPlanned,
    /// Text that can have line markers, where the plan expects an object.
    Text,
    /// What the plan says, and a list of the files that were read.
    WithListOfReads,
    /// What the plan says, and the device source that nvcc itself throws away.
    WithDeviceSource,
}

/// How a tool sees the paths that lie under a base.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Paths {
    /// As plain nvcc would show them.
    Absolute,
    /// Relative to the base, and with no working directory. This is for a tool that writes paths
    /// where nvcache cannot change them afterwards.
    Relative,
}

/// Where an action may run.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Place {
    ThisMachine,
    /// The tool needs only its arguments and inputs, so a remote executor can run it.
    Anywhere,
}

#[derive(Clone)]
pub enum Caching {
    /// The action is quick, or is what keys are made from. It always runs, and that is no miss.
    Never,
    /// The action is a compile that has no key. It always runs, and that is a miss.
    Unkeyed,
    Keyed(Box<Key>),
}

/// When a stored result can stand for an action, and what to check before a new one is stored.
#[derive(Clone)]
pub struct Key {
    pub fields: Fields,
    /// Other keys under which a result will do as well. Nothing is stored under them.
    pub alternatives: Vec<Digest>,
    pub line_numbers: LineNumbers,
    /// A digest of the inputs with their line numbers, which the fields may leave out.
    pub exact_inputs: Digest,
    /// The files whose digests are in the fields. If one changes during the run, nothing is stored.
    pub watched: Observations,
    pub quotes: Option<Quotes>,
    /// The sources whose timestamps the output may hold, as they were before the run.
    pub timestamps: Vec<Timestamp>,
    pub checkout_paths: CheckoutPaths,
    pub storing: Storing,
}

/// What the line numbers of an action's inputs mean for its key.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum LineNumbers {
    /// The fields hold the inputs whole, with any line numbers that they have.
    InKey,
    /// The fields leave them out, but only a result that was made from the same ones will do.
    Exact,
    /// A result that was made from other line numbers will do, unless it depends on them.
    Ignored,
    /// The same, but the task must mend the result's line markers if they are no longer right.
    IgnoredButForMarkers,
    /// The inputs' own line numbers are wrong, so no result may depend on them.
    Stale,
}

/// How a tool can repeat lines of the user's files, which its preprocessed input does not hold.
#[derive(Clone)]
pub struct Quotes {
    /// The text whose line markers name the files that the tool may read again.
    pub text: Arc<Artifact>,
    pub into: QuotedInto,
    /// The preprocessed texts that the tool's inputs come from. They show where each line stands.
    pub passes: Vec<Arc<Artifact>>,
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
    /// The tool is no compiler. Running it is no miss, and only a slow run is worth an entry.
    IfSlow,
}

impl Action {
    /// The action's name with its architecture, such as `cicc compute_80`.
    pub fn label(&self) -> String {
        let label = format!("{} {}", self.name, self.command.target());
        label.trim_end().to_owned()
    }

    pub fn with_key(self, key: Key) -> Self {
        Self {
            caching: Caching::Keyed(Box::new(key)),
            ..self
        }
    }

    pub fn key(&self) -> Option<&Key> {
        match &self.caching {
            Caching::Keyed(key) => Some(key),
            Caching::Never | Caching::Unkeyed => None,
        }
    }

    pub fn replace_arg(&mut self, old: &str, new: &str) {
        for arg in &mut self.command.args {
            if matches!(arg, Arg::Text(text) if text == old) {
                *arg = Arg::Text(new.into());
            }
        }
    }

    pub fn input_of_kind(&self, plan: &Plan, kind: Kind) -> Option<&Arc<Artifact>> {
        let is_wanted = |file: FileId| plan.files[file].kind == kind;
        let (_, artifact) = self.inputs.iter().find(|(file, _)| is_wanted(*file))?;
        Some(artifact)
    }

    /// The depfile that the user has asked gcc or clang for.
    pub fn depfile(&self, plan: &Plan) -> Option<FileId> {
        let mut written = self.command.writes.iter().copied();
        written.find(|&file| matches!(plan.files[file].kind, Kind::HostDepfile(_)))
    }

    /// The written files that someone needs, in the order in which an entry holds them.
    pub fn kept_files(&self, plan: &Plan) -> Vec<FileId> {
        let written = self.command.writes.iter().copied();
        let is_kept =
            |&file: &FileId| !matches!(plan.files[file].kind, Kind::Unused | Kind::DeviceSource);
        written.filter(is_kept).collect()
    }
}
