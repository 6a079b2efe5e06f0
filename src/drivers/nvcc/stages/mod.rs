//! This module has the task of each of nvcc's stages. A task waits for the stage's inputs, makes an
//! action, asks the shortcuts whether to vary it, and has it run.

pub mod depfile;
mod fatbinary;
mod front_end;
mod host;
mod nvlink;

#[cfg(test)]
mod key_tests;

use std::sync::Arc;

use super::invocation::Invocation;
use super::module_id::own_id;
use super::tools::{self, DEPFILE_WRITER, FATBIN_SOURCE, FATBINARY, MODULE_ID, NVLINK};
use crate::drivers::gcc::tools::{HOST_COMPILE, PREPROCESS, PREPROCESSED};
use crate::drivers::gcc::{self, true_paths};
use crate::drivers::ptxas;
use crate::drivers::ptxas::stage::PTXAS;
use crate::engine::Task;
use crate::plan::{Artifact, Outcome, Stop};

pub fn carry_out(task: &mut Task, invocation: &Invocation) -> Result<Outcome, Stop> {
    let result = carry_out_for_tool(task, invocation);
    let outcome = true_paths::check_result(task.context, result, &preprocessed_texts(task))?;
    own_id::settle(task, outcome)
}

fn carry_out_for_tool(task: &mut Task, invocation: &Invocation) -> Result<Outcome, Stop> {
    let context = task.context;
    let tool = context.stage().tool;
    if tool == PREPROCESS {
        return gcc::preprocess::carry_out(task);
    } else if tool == HOST_COMPILE {
        return host::carry_out(task);
    } else if tools::is_front_end(context.stage()) {
        return front_end::carry_out(task);
    }

    let inputs = task.wait_for_inputs()?;
    let action = if tool == DEPFILE_WRITER {
        return Ok(depfile::make(context, invocation, &inputs)?);
    } else if tool == PTXAS {
        ptxas::stage::action(context, inputs)
    } else if tool == FATBINARY {
        own_id::in_device_code(task, fatbinary::action(context, inputs))?
    } else if tool == NVLINK {
        nvlink::action(context, inputs)
    } else {
        context.keyed(context.action(inputs), |_| {})
    };
    task.run(&action)
}

/// The preprocessed texts that the stage's inputs were made from.
fn preprocessed_texts(task: &Task) -> Vec<Arc<Artifact>> {
    let context = task.context;
    let plan = context.plan;
    let mut files = context.stage().reads.clone();
    let mut texts = Vec::new();
    while let Some(file) = files.pop() {
        match plan.files[file].format {
            PREPROCESSED => texts.extend(task.board.file(file).cloned()),
            // No code of another pass comes through these.
            MODULE_ID | FATBIN_SOURCE => {}
            _ => files.extend(plan.sources_of(file)),
        }
    }
    texts
}
