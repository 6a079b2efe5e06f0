//! nvlink, which joins the relocatable device code of objects and libraries for one architecture.
//! Under `-dlto` it also generates all the code.
//!
//! It reads the user's files where they are. Their digests come with the tool's identity.

use super::context::Context;
use crate::base::bypass::{Bypass, Reason};
use crate::engine::action::Action;
use crate::engine::artifact::Files;
use crate::nvcc::plan::Kind;

pub fn action(context: Context, inputs: Files) -> Action {
    let action = context.action(inputs);
    let mut key = context.key(&action.command.args);
    context.add_inputs(&mut key.fields, &action.inputs);
    action.with_key(key)
}

/// Under nvcc, the run for each architecture merges its list of modules into one file. Here each
/// run writes its own, so that they can run side by side. One will do for all if they are equal.
pub fn check_module_lists(context: Context, inputs: &Files) -> Result<(), Bypass> {
    let is_list = |file: usize| context.plan.files[file].kind == Kind::LinkedModules;
    let lists = inputs.iter().filter(|(file, _)| is_list(*file));
    let digests: Vec<_> = lists.map(|(_, list)| list.digest).collect();
    if digests.windows(2).any(|pair| pair[0] != pair[1]) {
        return Err(Reason::UnknownStage.because("the architectures link different objects"));
    }
    Ok(())
}
