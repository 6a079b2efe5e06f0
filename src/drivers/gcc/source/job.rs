//! This file defines what a driver hands over to have a user's source compiled.

use crate::base::bypass::Bypass;
use crate::drivers::gcc::{compile, compiler};
use crate::plan::{Action, Context, Files};

/// Refuses a call because of its preprocessed text.
pub type TextCheck = fn(&[u8]) -> Result<(), Bypass>;

pub struct Job {
    /// It has no key yet.
    pub compile: Action,
    pub text: Text,
    pub is_assembly: bool,
    /// The output is a precompiled header.
    pub precompiles: bool,
    /// Any flag, macro or comment may reach the output.
    pub records_everything: bool,
    pub check_text: Option<TextCheck>,
}

/// Where the text for the key comes from.
pub enum Text {
    Preprocessed(Box<Action>),
    IsTheSource,
}

impl Job {
    /// The job of a stage that compiles C or C++ to an object in its workspace.
    pub fn of_stage(context: Context, inputs: Files) -> Result<Self, Bypass> {
        let host = compiler::require(context)?;
        let compile = compile::action(context, host, inputs);
        Ok(Self {
            text: Text::Preprocessed(compile::preprocessing(host, &compile, true).into()),
            compile,
            is_assembly: false,
            precompiles: false,
            records_everything: false,
            check_text: None,
        })
    }
}
