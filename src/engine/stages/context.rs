//! One stage of one call, and the parts of an action and a key that are the same for every tool.

use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::concat;
use crate::engine::action::{
    Action, Caching, CheckoutPaths, Key, LineNumbers, Output, Paths, Place, Storing,
};
use crate::engine::artifact::Files;
use crate::engine::call::Call;
use crate::nvcc::plan::{Arg, Kind, Plan, Stage};
use crate::toolchain::Identity;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub call: &'a Call<'a>,
    pub plan: &'a Plan,
    /// The identity of every stage's program.
    pub tools: &'a [Identity],
    /// Which stage this is.
    pub index: usize,
}

impl<'a> Context<'a> {
    pub fn stage(&self) -> &'a Stage {
        &self.plan.stages[self.index]
    }

    pub fn tool(&self) -> &'a Identity {
        &self.tools[self.index]
    }

    /// Another stage of the same call.
    pub fn at(&self, index: usize) -> Self {
        Self { index, ..*self }
    }

    /// The stage as nvcc would run it: on this machine, and every time.
    pub fn action(&self, inputs: Files) -> Action {
        let mut command = self.stage().clone();
        if let Some(name) = &self.tool().called_by {
            command.program = name.clone();
        }
        Action {
            name: self.stage().tool.name(),
            stage: self.index,
            program: self.tool().program.clone(),
            command,
            leading_args: Vec::new(),
            inputs,
            late_input: None,
            output: Output::AsPlanned,
            paths: Paths::Absolute,
            place: Place::ThisMachine,
            caching: Caching::Never,
        }
    }

    /// A key of the program and these arguments. The inputs are still to be added.
    pub fn key<'b>(&self, args: impl IntoIterator<Item = &'b Arg>) -> Key {
        let mut fields = self.call.common_fields.clone();
        fields.0.extend(self.tool().fields.0.iter().cloned());
        for arg in args {
            fields.flag(match arg {
                Arg::Text(text) => self.call.bases.portable(text),
                Arg::Path(prefix, file) => concat(&[prefix, b"./", &self.plan.files[*file].name]),
                Arg::Name(file) => self.plan.files[*file].name.clone(),
            });
        }
        Key {
            fields,
            alternatives: Vec::new(),
            line_numbers: LineNumbers::InKey,
            exact_inputs: Digest::default(),
            watched: self.tool().observed.only_files(),
            quotes: None,
            timestamps: Vec::new(),
            checkout_paths: CheckoutPaths::Searchable,
            storing: Storing::Always,
        }
    }

    /// Adds the inputs to a key's fields, under the names that `explain` gives them.
    pub fn add_inputs(&self, fields: &mut Fields, inputs: &Files) {
        for (file, artifact) in inputs {
            let file = &self.plan.files[*file];
            let digest = artifact.digest;
            match file.kind {
                Kind::ModuleId => fields.text(Label::Input, "the module id", &artifact.bytes),
                Kind::Preprocessed => {
                    fields.content(Label::Input, "the preprocessed source", digest);
                }
                Kind::Ptx => fields.content(Label::Input, "the PTX", digest),
                _ => fields.content(Label::Input, &file.name, digest),
            }
        }
    }
}
