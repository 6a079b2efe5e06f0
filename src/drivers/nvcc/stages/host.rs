//! This file is the task of the host compile. That compiles what the front ends have written, a user's
//! C or C++ source, or one of nvcc's own stubs.

use super::nvlink;
use crate::drivers::gcc::compile::{self, Prepared};
use crate::drivers::gcc::compiler::{self, HostCompiler};
use crate::drivers::gcc::source::{self, Job};
use crate::drivers::gcc::true_paths;
use crate::drivers::nvcc::line_numbers::host_compile;
use crate::drivers::nvcc::module_id::own_id;
use crate::drivers::nvcc::split_host;
use crate::drivers::nvcc::tools::MODULE_ID_DEFINE;
use crate::engine::Task;
use crate::plan::{Arg, CheckoutPaths, Files, Outcome, Plan, Stage, Stop};

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    true_paths::check_tool(context)?;
    let compiler = compiler::require(context)?;
    if own_id::hides_names(compiler)
        && let Some(inputs) = own_id::in_host_sources(task)?
    {
        return compile_unkeyed(task, compiler, inputs, own_id::NEW_EACH_TIME);
    }
    let has_source = context.stage().source().is_some();
    if !has_source
        && !compiler.traits.writes_side_files
        && let Some(outcome) = split_host::try_compile(task, compiler)?
    {
        return Ok(outcome);
    }

    let inputs = task.wait_for_inputs()?;
    nvlink::check_module_lists(context, &inputs)?;
    if compiler.traits.writes_side_files {
        let why = "the host compiler writes side files";
        return compile_unkeyed(task, compiler, inputs, why);
    }
    if has_source {
        return source::compile(task, Job::of_stage(context, inputs)?, |key| {
            // The id of an object that is made from PTX is its absolute path, with `_` for each `/`.
            if context.stage().joined_value_of(MODULE_ID_DEFINE).is_some() {
                key.checkout_paths = CheckoutPaths::Hidden;
            }
        });
    }
    let prepared = host_compile::prepare(task, compile::action(context, compiler, inputs))?;
    host_compile::run(task, prepared)
}

fn compile_unkeyed(
    task: &mut Task,
    compiler: &HostCompiler,
    inputs: Files,
    why: &str,
) -> Result<Outcome, Stop> {
    let mut action = compile::action(task.context, compiler, inputs);
    if compiler.traits.writes_side_files {
        write_in_place(task.context.plan, &mut action.command);
    }
    host_compile::run(task, Prepared::unkeyed(action, why))
}

/// Has the compile write its object where it belongs, so that its side files and the paths in them are
/// the compiler's own.
fn write_in_place(plan: &Plan, compile: &mut Stage) {
    let object = compile.writes.pop();
    for arg in &mut compile.args {
        if let Arg::Path(_, file) = *arg
            && Some(file) == object
        {
            *arg = Arg::Text(plan.files[file].path.clone());
        }
    }
}
