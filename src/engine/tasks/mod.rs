//! A task carries out one stage. It waits for the stage's inputs, has `stages` make an action, asks
//! the `shortcuts` whether to vary it, and gives it to the runner.

mod base_errors;
mod device_code;
mod draft;
mod front_end;
mod host;
mod stale_errors;
mod stub;
mod task;

use super::outcome::Outcome;
use super::stages;
use super::stop::Stop;
use crate::nvcc::plan::Tool;
pub use task::Task;

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let result = carry_out_for_tool(task);
    if let Err(Stop::CompileError(error)) = &result {
        base_errors::check(task, error)?;
    }
    result
}

fn carry_out_for_tool(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    let reads = &context.stage().reads;
    match context.stage().tool {
        Tool::Preprocess => task.preprocess(&stages::preprocess::action(context)),
        Tool::Depfile => {
            let passes = task.wait_for(reads)?;
            Ok(stages::depfile::make(context, &passes, |path| {
                path.exists()
            })?)
        }
        Tool::Cudafe | Tool::Cicc => front_end::carry_out(task),
        Tool::Ptxas | Tool::Tileiras => {
            let inputs = task.wait_for(reads)?;
            task.run(&stages::ptxas::action(context, inputs))
        }
        Tool::Fatbinary => {
            let inputs = task.wait_for(reads)?;
            task.run(&stages::fatbinary::action(context, inputs))
        }
        Tool::Nvlink => {
            let inputs = task.wait_for(reads)?;
            task.run(&stages::nvlink::action(context, inputs))
        }
        Tool::Host => host::carry_out(task),
    }
}
