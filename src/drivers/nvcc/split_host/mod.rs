//! `split-host-compile`: the fatbin's data is no part of the host compile's key, and goes into the
//! result afterwards. So the compile is reused after a kernel edit, and can often run beside ptxas.
//!
//! This is sound because the data stands in an `asm` statement, which a compiler hands to its
//! assembler without reading it. The C around the data must be the same as was compiled.

mod fatbin;
mod halves;
mod host_source;
mod object_file;
mod predicted_stub;

use std::sync::{Arc, LazyLock};

use super::line_numbers::host_compile;
use super::tools::FATBIN_SOURCE;
use crate::base::bypass::Reason;
use crate::base::digest::Digest;
use crate::drivers::gcc::compile::{self, Prepared};
use crate::drivers::gcc::compiler::HostCompiler;
use crate::engine::Task;
use crate::inputs::memo::Memo;
use crate::plan::{Artifact, FileId, Files, Outcome, Setback, Stop};
use halves::{Method, SHORTCUT, StandIn};

/// What fatbinary writes without images, for each set of flags. The real fatbin is compared with it in the end.
static EMPTY_FATBINS: LazyLock<Memo<Digest, Arc<Artifact>>> = LazyLock::new(|| Memo::new(100));

/// `None` if the stage has to be compiled whole.
pub fn try_compile(task: &mut Task, compiler: &HostCompiler) -> Result<Option<Outcome>, Stop> {
    let context = task.context;
    let mut fatbins = context.stage().reads.clone();
    fatbins.retain(|&file| context.format_of(file) == FATBIN_SOURCE);
    let Some(&fatbin) = fatbins.first() else {
        return Ok(None);
    };
    let split = match halves::decide(compiler, &fatbins, task.mode.shortcuts) {
        Ok(Method::Overwrite) => compile_or_overwrite(task, compiler, fatbin),
        Ok(Method::OnStandIn(kind)) => compile_in_halves(task, compiler, kind, fatbin),
        Err(reason) => Err(reason.into()),
    };
    let Some(mut outcome) = task.conclude(SHORTCUT, split)? else {
        return Ok(None);
    };
    // An entry says nothing of the data that went in afterwards.
    let names_base = outcome
        .windows()
        .any(|bytes| context.call.bases.is_named_in(bytes));
    outcome.evidence.names_checkout |= names_base;
    Ok(Some(outcome))
}

/// Compiles with the real fatbin, or takes an object that was compiled with one of the same size.
fn compile_or_overwrite(
    task: &mut Task,
    compiler: &HostCompiler,
    fatbin: FileId,
) -> Result<Outcome, Setback> {
    let context = task.context;
    let inputs = task.wait_for_inputs()?;
    let real = task.wait_for_one(fatbin)?;
    let mut prepared = host_compile::prepare(task, compile::action(context, compiler, inputs))?;
    halves::leave_out_device_code(context, &mut prepared.action);
    halves::leave_out_data(&mut prepared.action, &real);
    let compiled = host_compile::run(task, prepared)?;
    if compiled.run.is_some() {
        return Ok(compiled);
    }
    let real = real.bytes();
    Ok(halves::fill_object(context.call, compiled, real, real)?)
}

fn compile_in_halves(
    task: &mut Task,
    compiler: &HostCompiler,
    kind: StandIn,
    fatbin: FileId,
) -> Result<Outcome, Setback> {
    let context = task.context;
    let prepare =
        |task: &mut Task, inputs| prepare_first_half(task, compiler, kind, fatbin, inputs);
    let early = predicted_stub::compile_early(task, fatbin, |task, inputs| {
        Some(prepare(task, inputs).ok()?.0)
    })?;
    let inputs = task.wait_for_all_but(fatbin)?;
    let (prepared, stand_in) = prepare(task, inputs)?;
    let result = host_compile::run(task, prepared);
    task.activity.add_guess(early);
    predicted_stub::remember(task);
    let compiled = match result {
        Err(Stop::CompileError(error)) => {
            let error = halves::error_of_whole(context, kind, error)?;
            return Err(Stop::CompileError(error).into());
        }
        compiled => compiled?,
    };

    let real = task.wait_for_one(fatbin)?;
    let real = real.bytes();
    halves::confirm(kind, &stand_in, real)?;
    if kind == StandIn::Zeros {
        return Ok(halves::fill_object(
            context.call,
            compiled,
            &stand_in,
            real,
        )?);
    }
    let assembled = match task.run(&halves::assembling(context, &compiled, real)?) {
        // The whole compile will report the error in nvcc's words.
        Err(Stop::CompileError(_)) => return Err("the assembler failed".into()),
        assembled => assembled?,
    };
    if !assembled.messages.is_empty() {
        return Err("the assembler has a message, which would name another file".into());
    }
    let files = assembled.files;
    Ok(Outcome { files, ..compiled })
}

/// Returns the compile, and the source that it reads in place of the fatbin's.
fn prepare_first_half(
    task: &mut Task,
    compiler: &HostCompiler,
    kind: StandIn,
    fatbin: FileId,
    inputs: Files,
) -> Result<(Prepared, Vec<u8>), Setback> {
    let context = task.context;
    let model = match any_fatbin_source(task, fatbin) {
        Err(Stop::CompileError(_)) => return Err("fatbinary needs its images".into()),
        model => model?,
    };
    let stand_in = halves::stand_in(kind, model.bytes())?;
    let whole = compile::action(context, compiler, inputs);
    let first_half = halves::first_half(kind, whole, fatbin, &stand_in);
    let mut prepared = host_compile::prepare(task, first_half)?;
    halves::leave_out_device_code(context, &mut prepared.action);
    Ok((prepared, stand_in))
}

/// The real fatbin's source if it is there already, or else the source of one with no images.
fn any_fatbin_source(task: &mut Task, fatbin: FileId) -> Result<Arc<Artifact>, Stop> {
    if let Some(real) = task.board.file(fatbin) {
        return Ok(real.clone());
    }
    let context = task.context;
    let missing = || Reason::Fault.because("no stage makes the fatbin");
    let fatbinary = context.at(context.plan.producer(fatbin).ok_or_else(missing)?);
    let action = halves::fatbinary_without_images(fatbinary, context.index);
    let flags = action
        .command
        .args
        .iter()
        .filter(|arg| arg.text().is_some());
    let question = fatbinary.key(flags).fields.key(action.name);
    if let Some(known) = EMPTY_FATBINS.get(&question) {
        return Ok(known);
    }
    let empty = task.run(&action)?.file(fatbin).ok_or_else(missing)?.clone();
    EMPTY_FATBINS.insert(question, empty.clone(), 1);
    Ok(empty)
}
