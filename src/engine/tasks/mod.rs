//! A task carries out one stage. It waits for the stage's inputs, has `stages` make an action, asks
//! the `shortcuts` whether to vary it, and gives it to the runner.

mod device_code;
mod draft;
mod front_end;
mod host;
mod own_id;
mod preprocess;
mod stale_errors;
mod stub;
mod task;
mod true_paths;

use super::outcome::Outcome;
use super::stages;
use super::stop::Stop;
use crate::nvcc::plan::Tool;
pub use task::Task;

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    true_paths::check_tool(task.context)?;
    match carry_out_for_tool(task) {
        Ok(outcome) => own_id::settle(task, outcome),
        Err(Stop::CompileError(error)) => {
            true_paths::check_error(task, &error)?;
            Err(Stop::CompileError(error))
        }
        Err(stop) => Err(stop),
    }
}

fn carry_out_for_tool(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    let reads = &context.stage().reads;
    match context.stage().tool {
        Tool::Preprocess => preprocess::run(task, &stages::preprocess::action(context)),
        Tool::Depfile => {
            let passes = task.wait_for(reads)?;
            Ok(stages::depfile::make(context, &passes)?)
        }
        Tool::Cudafe | Tool::Cicc => front_end::carry_out(task),
        Tool::Ptxas | Tool::Tileiras => {
            let inputs = task.wait_for(reads)?;
            task.run(&stages::ptxas::action(context, inputs))
        }
        Tool::Fatbinary => {
            let inputs = task.wait_for(reads)?;
            let action = stages::fatbinary::action(context, inputs);
            task.run(&own_id::in_device_code(task, action))
        }
        Tool::Nvlink => {
            let inputs = task.wait_for(reads)?;
            task.run(&stages::nvlink::action(context, inputs))
        }
        Tool::Host => host::carry_out(task),
    }
}
