//! This file defines an *action*: what to run, on which inputs, and under which key a stored result
//! can be reused.
//!
//! It is plain data. A driver makes actions, its shortcuts vary them, and the runner runs them.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;

use super::artifact::Artifact;
use super::forking::Forking;
use super::graph::{Arg, FileId, Files, Plan, Stage};
use super::key::Key;
use super::tool::Format;

/// One run of a program: a stage as the compiler would run it, or a variation of one.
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
    /// The format of the first file that the action writes, if that is not the planned one.
    pub output_format: Option<Format>,
    pub aside: Option<Aside>,
    /// The command names the user's own outputs, so the tool writes them where they belong.
    pub writes_in_place: bool,
    pub paths: Paths,
    pub place: Place,
    pub caching: Caching,
    pub forking: Option<Forking>,
    /// For an action that starts from headers which are parsed already: about what that spares.
    pub spared_millis: Option<u64>,
}

/// A file in the workspace that the task wants to see, but that is never stored.
#[derive(Clone)]
pub struct Aside {
    pub name: BString,
    pub has_line_markers: bool,
}

/// How a tool sees the paths that lie under a base.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Paths {
    /// The tool sees them as it would under the plain compiler.
    Absolute,
    /// Relative to the base, and with no working directory. This is for a tool that writes paths
    /// where nvcache cannot change them afterwards.
    Relative,
}

/// Where an action may run.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Place {
    ThisMachine,
    /// The tool needs only its arguments and inputs, so an executor can run it.
    Anywhere,
}

#[derive(Clone)]
pub enum Caching {
    /// The action is quick, or keys are made from its output. It always runs, and does not count as
    /// a miss.
    Never,
    /// The action is a compile that has no key. It always runs, and that is a miss.
    Unkeyed,
    Keyed(Box<Key>),
}

impl Action {
    /// The action's name with its architecture.
    pub fn label(&self) -> String {
        self.command.label(self.name)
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

    pub fn key_mut(&mut self) -> Option<&mut Key> {
        match &mut self.caching {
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

    /// The first input that has this format.
    pub fn input_in(&self, plan: &Plan, format: Format) -> Option<&Arc<Artifact>> {
        let is_wanted = |file: FileId| plan.files[file].format == format;
        let (_, artifact) = self.inputs.iter().find(|(file, _)| is_wanted(*file))?;
        Some(artifact)
    }

    pub fn format_of_output(&self, plan: &Plan, file: FileId) -> Format {
        let is_first = self.command.writes.first() == Some(&file);
        let changed = self.output_format.filter(|_| is_first);
        changed.unwrap_or(plan.files[file].format)
    }

    /// The written files that someone needs, in the order in which an entry holds them.
    pub fn kept_files(&self, plan: &Plan) -> Vec<FileId> {
        let written = self.command.writes.iter().copied();
        written
            .filter(|&file| plan.files[file].format.is_kept)
            .collect()
    }
}
