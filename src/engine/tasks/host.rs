//! The task of the host compile: preprocess for a key, then compile, whole or in two halves.

use std::sync::Arc;

use super::task::Task;
use super::{own_id, preprocess, stale_errors};
use crate::base::bypass::Reason;
use crate::engine::action::{Action, Caching};
use crate::engine::artifact::Artifact;
use crate::engine::outcome::{Evidence, Outcome};
use crate::engine::shortcuts::split_host_compile::{self as split, Method, StandIn};
use crate::engine::shortcuts::{Decision, line_numbers};
use crate::engine::stages::host::{self, Preview};
use crate::engine::stages::nvlink;
use crate::engine::stop::Stop;
use crate::host::text;
use crate::inputs::includes;
use crate::inputs::observer::Observer;
use crate::nvcc::plan::{FileId, Kind};
use crate::toolchain::{HostCompiler, Wrapper};

pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    let unknown = || Reason::Fault.because("the host compiler was not identified");
    let compiler = context.tool().host.as_ref().ok_or_else(unknown)?;
    if own_id::hides_names(compiler)
        && let Some(inputs) = own_id::in_host_sources(task)?
    {
        let mut action = host::action(context, compiler, inputs);
        action.caching = Caching::Unkeyed;
        if compiler.traits.writes_side_files {
            action = host::in_place(context, action);
        }
        return compile(
            task,
            &action,
            Evidence::against_record(own_id::NEW_EACH_TIME),
        );
    }
    if compiler.traits.writes_side_files || context.stage().source().is_some() {
        return compile_whole(task, compiler);
    }

    let mut fatbins = context.stage().reads.clone();
    fatbins.retain(|&file| context.plan.files[file].kind == Kind::FatbinSource);
    if let Some(&fatbin) = fatbins.first() {
        let decision = match split::decide(compiler, &fatbins, task.switches) {
            Decision::Taken(Method::Overwrite) => compile_or_overwrite(task, compiler, fatbin)?,
            Decision::Taken(Method::OnStandIn(kind)) => {
                compile_in_halves(task, compiler, kind, fatbin)?
            }
            Decision::Refused(reason) => Decision::Refused(reason),
        };
        if let Some(mut outcome) = task.consider(split::SHORTCUT, decision) {
            // An entry says nothing of the data that went in afterwards.
            let object = &outcome.only_file().bytes;
            outcome.evidence.names_checkout |= context.call.bases.is_named_in(object);
            return Ok(outcome);
        }
    }
    compile_whole(task, compiler)
}

fn compile_whole(task: &mut Task, compiler: &HostCompiler) -> Result<Outcome, Stop> {
    let context = task.context;
    let inputs = task.wait_for(&context.stage().reads)?;
    nvlink::check_module_lists(context, &inputs)?;
    let action = host::action(context, compiler, inputs);
    if compiler.traits.writes_side_files {
        let evidence = Evidence::against_record("the host compiler writes side files");
        return compile(task, &host::in_place(context, action), evidence);
    }
    let (action, evidence) = prepare(task, compiler, action)?;
    compile(task, &action, evidence)
}

/// Compiles with the real fatbin, or takes an object that was compiled with one of the same size.
fn compile_or_overwrite(
    task: &mut Task,
    compiler: &HostCompiler,
    fatbin: FileId,
) -> Result<Decision<Outcome>, Stop> {
    let context = task.context;
    let inputs = task.wait_for(&context.stage().reads)?;
    let real = real_fatbin_source(task, fatbin)?;
    let (mut action, evidence) = prepare(task, compiler, host::action(context, compiler, inputs))?;
    split::leave_out_device_code(context, &mut action);
    split::leave_out_data(&mut action, &real);
    let compiled = compile(task, &action, evidence)?;
    Ok(match compiled.run {
        Some(_) => Decision::Taken(compiled),
        None => split::fill_object(compiled, &real.bytes, &real.bytes),
    })
}

fn compile_in_halves(
    task: &mut Task,
    compiler: &HostCompiler,
    kind: StandIn,
    fatbin: FileId,
) -> Result<Decision<Outcome>, Stop> {
    let context = task.context;
    let inputs = task.wait_for_all_but(fatbin)?;
    let model = match any_fatbin_source(task, fatbin) {
        Err(Stop::CompileError(_)) => return Ok(Decision::refused("fatbinary needs its images")),
        model => model?,
    };
    let stand_in = match split::stand_in(kind, &model.bytes) {
        Decision::Taken(stand_in) => stand_in,
        Decision::Refused(reason) => return Ok(Decision::Refused(reason)),
    };
    let whole = host::action(context, compiler, inputs);
    let first_half = split::first_half(kind, whole, fatbin, &stand_in);
    let (mut action, evidence) = prepare(task, compiler, first_half)?;
    split::leave_out_device_code(context, &mut action);
    let compiled = match compile(task, &action, evidence) {
        Err(Stop::CompileError(error)) => {
            return match split::error_of_whole(context, kind, error) {
                Decision::Taken(error) => Err(Stop::CompileError(error)),
                Decision::Refused(reason) => Ok(Decision::Refused(reason)),
            };
        }
        compiled => compiled?,
    };

    let real = &real_fatbin_source(task, fatbin)?.bytes;
    if let Decision::Refused(reason) = split::confirm(kind, &stand_in, real) {
        return Ok(Decision::Refused(reason));
    }
    if kind == StandIn::Zeros {
        return Ok(split::fill_object(compiled, &stand_in, real));
    }
    match split::assembling(context, &compiled, real) {
        Decision::Taken(assembling) => match task.run(&assembling) {
            // The whole compile will say it in nvcc's words.
            Err(Stop::CompileError(_)) => Ok(Decision::refused("the assembler failed")),
            assembled => Ok(split::join(compiled, assembled?)),
        },
        Decision::Refused(reason) => Ok(Decision::Refused(reason)),
    }
}

fn real_fatbin_source(task: &Task, fatbin: FileId) -> Result<Arc<Artifact>, Stop> {
    let (_, source) = task.wait_for(&[fatbin])?.remove(0);
    Ok(source)
}

/// The real fatbin's source if it is there already, or else the source of one with no images.
fn any_fatbin_source(task: &mut Task, fatbin: FileId) -> Result<Arc<Artifact>, Stop> {
    if let Some(real) = task.board.file(fatbin) {
        return Ok(real.clone());
    }
    let context = task.context;
    let missing = || Reason::Fault.because("no stage makes the fatbin");
    let fatbinary = context.at(context.plan.producer(fatbin).ok_or_else(missing)?);
    let outcome = task.run(&split::fatbinary_without_images(fatbinary, context.index))?;
    Ok(outcome.file(fatbin).ok_or_else(missing)?.clone())
}

fn compile(task: &mut Task, action: &Action, evidence: Evidence) -> Result<Outcome, Stop> {
    let has_stale_input = line_numbers::has_stale_input(action);
    if has_stale_input && action.key().is_none() {
        return Err(line_numbers::failed("the host compile has no key"));
    }
    match task.run(action) {
        Err(Stop::CompileError(error)) => Err(stale_errors::judge(task, action, error)),
        Err(stop) => Err(stop),
        Ok(mut outcome) => {
            outcome.evidence.merge(evidence);
            Ok(outcome)
        }
    }
}

/// Preprocesses the compile's source, and gives the compile a key if it can have one. Also returns
/// what that showed for the call's record.
fn prepare(
    task: &mut Task,
    compiler: &HostCompiler,
    mut action: Action,
) -> Result<(Action, Evidence), Stop> {
    stale_errors::foresee(task, &action)?;
    let unkeyed = |action: Action, why: &str| {
        let caching = Caching::Unkeyed;
        Ok((Action { caching, ..action }, Evidence::against_record(why)))
    };
    if compiler.wrapper == Wrapper::Opaque {
        return unkeyed(
            action,
            "nvcache cannot tell what the host compiler's wrapper does without running it",
        );
    }
    let preprocessed = match preprocess::run(task, &host::preprocessing(compiler, &action)) {
        Err(Stop::CompileError(_)) => {
            return unkeyed(action, "the host source does not preprocess");
        }
        result => result?,
    };
    let text = &preprocessed.only_file().bytes;
    if text::has_assembler_input(text) {
        return unkeyed(action, "the source uses .incbin or .include");
    }
    if host::may_read_unlisted(compiler, &action, text) {
        return unkeyed(
            action,
            "the source has #pragma GCC target or optimize, and -MMD hides what that leads to",
        );
    }

    if host::uses_precompiled_header(text) {
        return Err(Reason::UntrackedInput
            .because("a precompiled header")
            .into());
    }

    host::list_reads(task.context, compiler, &mut action);
    let preview = preview(task, &preprocessed)?;
    let choice = line_numbers::for_host_compile(compiler, &action, text, task.switches)?;
    // The shortcut never applies to a C or C++ source, so its refusal would explain no miss.
    if action.command.source().is_none() {
        task.consider(line_numbers::SHORTCUT, choice.decision);
    }
    let mut key = host::key(
        task.context,
        compiler,
        &action,
        preview,
        choice.line_numbers,
    );
    line_numbers::add_asking_files(&mut key, &choice.asking_files);
    Ok((action.with_key(key), preprocessed.evidence))
}

/// Looks at the headers that the preprocessor read.
fn preview<'a>(task: &Task, preprocessed: &'a Outcome) -> Result<Preview<'a>, Stop> {
    let context = task.context;
    let view = context.call.view();
    let passes = preprocessed.evidence.passes.iter();
    let read: Vec<_> = passes.flat_map(|pass| &pass.read).collect();

    // A user's own source may begin with a header that has been precompiled.
    if context.stage().source().is_some() {
        let mut observer = Observer::new(view);
        let names = read.iter().copied();
        if let Some(path) = includes::precompiled_header(&mut observer, names) {
            let detail = format!("the precompiled header {path}");
            return Err(Reason::UntrackedInput.because(detail).into());
        }
    }

    let mut observer = Observer::new(view);
    observer.merge(&context.tool().observed.only_files());
    let mut headers = Vec::new();
    for path in read {
        headers.push((path.clone(), observer.file(path).unwrap_or_default()));
    }
    let plan = context.plan;
    let front_ends = context
        .stage()
        .reads
        .iter()
        .filter_map(|&file| plan.producer(file));
    let pass_files = front_ends
        .filter_map(|stage| plan.file_of_kind(&plan.stages[stage].reads, Kind::Preprocessed));
    let texts = pass_files.filter_map(|file| task.board.file(file).cloned());
    Ok(Preview {
        preprocessed,
        headers,
        watched: observer.finish(),
        passes: texts.collect(),
    })
}
