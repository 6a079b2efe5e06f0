//! This file holds one stage of one call, and the parts of an action and a key that are the same for
//! every tool.

use super::action::{Action, Caching, Paths, Place};
use super::call::Call;
use super::graph::{Arg, FileId, Files, Plan, Stage};
use super::identity::Identity;
use super::key::{CheckoutPaths, Key, Storing};
use super::tool::{Format, InKey};
use crate::base::fields::{Fields, Label};
use crate::base::os::concat;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub call: &'a Call<'a>,
    pub plan: &'a Plan,
    /// Which stage this is.
    pub index: usize,
}

impl<'a> Context<'a> {
    pub fn new(call: &'a Call<'a>, plan: &'a Plan, index: usize) -> Self {
        Self { call, plan, index }
    }

    pub fn stage(&self) -> &'a Stage {
        &self.plan.stages[self.index]
    }

    pub fn tool(&self) -> &'a Identity {
        &self.plan.tools[self.index]
    }

    /// Another stage of the same call.
    pub fn at(&self, index: usize) -> Self {
        Self { index, ..*self }
    }

    /// The stage as the compiler would run it: on this machine, and every time.
    pub fn action(&self, inputs: Files) -> Action {
        let mut command = self.stage().clone();
        if let Some(name) = &self.tool().called_by {
            command.program = name.clone();
        }
        Action {
            name: self.stage().tool.name,
            stage: self.index,
            program: self.tool().program.clone(),
            command,
            leading_args: Vec::new(),
            inputs,
            late_input: None,
            output_format: None,
            aside: None,
            writes_in_place: false,
            paths: Paths::Absolute,
            place: Place::ThisMachine,
            caching: Caching::Never,
            forking: None,
            spared_millis: None,
        }
    }

    /// A key of the program and these arguments. The inputs are still to be added.
    pub fn key<'b>(&self, args: impl IntoIterator<Item = &'b Arg>) -> Key {
        let mut fields = self.call.common_fields();
        fields.0.extend(self.tool().fields.0.iter().cloned());
        for arg in args {
            fields.flag(match arg {
                Arg::Text(text) | Arg::Source(text) => self.call.bases.portable(text),
                Arg::Path(prefix, file) => concat(&[prefix, b"./", &self.plan.files[*file].name]),
                Arg::Name(file) => self.plan.files[*file].name.clone(),
            });
        }
        Key {
            fields,
            alternatives: Vec::new(),
            watched: self.tool().observed.only_files(),
            quotes: None,
            proviso: None,
            checkout_paths: CheckoutPaths::Searchable,
            storing: Storing::Always,
        }
    }

    /// Adds the inputs to a key's fields, under the names that `explain` gives them.
    pub fn add_inputs(&self, fields: &mut Fields, inputs: &Files) {
        for (file, artifact) in inputs {
            let file = &self.plan.files[*file];
            match file.format.in_key {
                InKey::UnderFileName => fields.content(Label::Input, &file.name, artifact.digest()),
                InKey::Digest(name) => fields.content(Label::Input, name, artifact.digest()),
                InKey::Text(name) => fields.text(Label::Input, name, artifact.bytes()),
            }
        }
    }

    /// The action with a key of its program, its arguments and its inputs.
    pub fn keyed(&self, action: Action, adjust: impl FnOnce(&mut Key)) -> Action {
        let mut key = self.key(&action.command.args);
        self.add_inputs(&mut key.fields, &action.inputs);
        adjust(&mut key);
        action.with_key(key)
    }

    pub fn format_of(&self, file: FileId) -> Format {
        self.plan.files[file].format
    }
}
