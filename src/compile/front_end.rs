//! cudafe++ and cicc, and the module id that they must agree on.

use std::sync::Arc;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};

use super::board::{Artifact, State};
use super::cached::Keyed;
use super::call::Stop;
use super::execute::Product;
use super::graph::Step;
use super::host;
use super::workspace::Job;
use crate::digest::Digest;
use crate::exec::late_file::LateFile;
use crate::fields::Label;
use crate::nvcc::module_id::{self, GENERATE_FLAG};
use crate::nvcc::plan::{Arg, FileId, Kind, Tool};
use crate::nvcc::positions;
use crate::os::concat;
use crate::report::StageOutcome;

pub fn run(step: Step) -> Result<Product, Stop> {
    let id_among = |files| step.plan.file_of_kind(files, Kind::ModuleId);
    if let Some(id_file) = id_among(&step.stage.writes).filter(|_| step.stage.has(GENERATE_FLAG)) {
        return generate(step, id_file);
    }
    if let Some(id_file) = id_among(&step.stage.reads).filter(|_| step.build.mode.shortcuts)
        && let Some(product) = speculate(step, id_file)?
    {
        return Ok(product);
    }
    run_cached(step, step.job()?, &|product| step.publish(product))
}

fn run_cached(step: Step, job: Job, early: &dyn Fn(&Product)) -> Result<Product, Stop> {
    let (job, keyed) = prepare(step, job);
    step.run_cached(&job, keyed, early)
}

/// Decides how the tool sees paths, and whether its key can do without line numbers.
fn prepare(step: Step<'_>, mut job: Job) -> (Job, Keyed<'_>) {
    let (bases, source) = (
        &step.call.bases,
        job.input_of_kind(step.plan, Kind::Preprocessed).cloned(),
    );
    let uses_positions = positions::flags_use_positions(step.stage)
        || source
            .as_ref()
            .is_none_or(|source| positions::text_uses_positions(&source.bytes));
    let copies_source = step
        .stage
        .texts()
        .any(|flag| flag.starts_with(b"-") && flag.ends_with(b"-src"));
    let writes_paths = uses_positions && step.stage.tool == Tool::Cicc;
    job.is_anonymous = writes_paths
        && !bases.is_empty()
        && !copies_source
        && !step.build.planned.identities[step.index].names_files;
    job.can_run_remotely = !writes_paths;
    for index in 1..job.stage.args.len() {
        match &mut job.stage.args[index - 1..=index] {
            // The module id is made from this path.
            [Arg::Text(flag), Arg::Text(path)] if flag == "--orig_src_path_name" => {
                *path = bases.distinct_relative(&bases.portable(path))
            }
            [Arg::Text(flag), Arg::Text(path)]
                if flag == "--orig_src_file_name" && job.is_anonymous =>
            {
                *path = bases.relative(&bases.portable(path))
            }
            _ => {}
        }
    }

    let mut keyed = step.keyed(&job, |_| true);
    match source.as_ref().filter(|_| !uses_positions) {
        Some(source) => {
            step.add_inputs(&job, &mut keyed.fields, Some(Kind::Preprocessed));
            keyed.fields.content(
                Label::Input,
                "the preprocessed source",
                Digest::of(&positions::without_line_numbers(
                    &source.bytes,
                    positions::LineBreaks::Kept,
                )),
            );
            keyed.positions = Some(source.digest);
            keyed.may_displace =
                step.build.mode.shortcuts && host::accepts_displaced(step, &source.bytes);
        }
        None => {
            step.add_inputs(&job, &mut keyed.fields, None);
            keyed.fields.text(
                Label::Setting,
                "line numbers",
                if job.is_anonymous {
                    "relative"
                } else {
                    "absolute"
                },
            );
        }
    }
    if writes_paths && !job.is_anonymous {
        step.call.add_directory(&mut keyed.fields);
        keyed.is_pinned = true;
    }
    (keyed.quotable, keyed.quotes_all) = (source, copies_source);
    (job, keyed)
}

/// Runs the stage that makes the id. An id that ends in a process id is replaced by a repeatable one.
fn generate(step: Step, id_file: FileId) -> Result<Product, Stop> {
    let id_of = |product: &Product| {
        product
            .files
            .iter()
            .find(|(file, _)| *file == id_file)
            .map(|(_, id)| id.bytes.clone())
            .unwrap_or_default()
    };
    let repeatable = Artifact::new(repeatable_id(step, step.index).into());
    let is_unstable = |product: &Product| match &id_of(product)[..] {
        [] => product.files.iter().any(|(_, output)| {
            module_id::is_unstable_in(&output.bytes, &source_path(step, step.index))
        }),
        id => module_id::ends_in_process_id(id),
    };
    let early = |product: &Product| match is_unstable(product) {
        true => step.build.board.publish(id_file, &repeatable),
        false => step.publish(product),
    };
    let mut job = step.job()?;
    let (first, mut keyed) = prepare(step, job.clone());
    // In IR an id cannot be seen, so each output keeps the one that it was first given.
    if !step.stage.has("--stub_file_name")
        && step
            .stage
            .texts()
            .any(|flag| flag.contains_str("-lto") || flag.contains_str("optix"))
    {
        keyed
            .fields
            .text(Label::Input, "the module id", &repeatable.bytes);
    }
    let product = step.run_cached(&first, keyed, &early)?;
    let generated = id_of(&product);
    if !generated.is_empty() {
        step.build.hints.record_module_id(&generated);
    }
    if !is_unstable(&product) {
        return Ok(product);
    }
    tracing::debug!("repeatable module id {}", repeatable.bytes.as_bstr());
    step.build.board.publish(id_file, &repeatable);
    if let Some(swapped) = swap_id(step, product, &generated, &repeatable.bytes) {
        return Ok(swapped);
    }
    job.stage
        .args
        .retain(|arg| *arg != Arg::Text(GENERATE_FLAG.into()));
    job.stage.writes.retain(|&file| file != id_file);
    job.stage.reads.push(id_file);
    job.inputs.push((id_file, repeatable));
    run_cached(step, job, &|product| step.publish(product))
}

/// The product under the new id, if that needs no second run.
fn swap_id(step: Step, product: Product, old: &[u8], new: &[u8]) -> Option<Product> {
    // Relocatable code mangles the id into names, and debug and LTO output spell it in bytes.
    if !step.build.mode.shortcuts
        || old.is_empty()
        || step.stage.has("--device-c")
        || positions::flags_use_positions(step.stage)
        || product.messages.mention(old)
    {
        return None;
    }
    let swap = |(file, artifact): (FileId, Arc<Artifact>)| {
        let bytes = match (step.plan.files[file].kind, step.stage.tool) {
            (Kind::ModuleId, _) => new.to_vec(),
            _ if !artifact.bytes.contains_str(old) => return Some((file, artifact)),
            (Kind::HostSource, Tool::Cudafe) => {
                module_id::swap_in_host_source(&artifact.bytes, old, new)?
            }
            _ => return None,
        };
        Some((
            file,
            Arc::new(Artifact {
                digest: Digest::of(&bytes),
                bytes,
                is_displaced: artifact.is_displaced,
            }),
        ))
    };
    Some(Product {
        files: product.files.into_iter().map(swap).collect::<Option<_>>()?,
        messages: product.messages,
    })
}

/// The id for the object that `generator` works towards.
fn repeatable_id(step: Step, generator: usize) -> BString {
    let (call, plan) = (step.call, step.plan);
    let relative = |path: &[u8]| call.bases.distinct_relative(&call.bases.portable(path));
    let written = plan
        .downstream(generator)
        .into_iter()
        .flat_map(|stage| &plan.stages[stage].writes);
    let object = match written
        .map(|&file| &plan.files[file])
        .find(|file| file.is_output)
    {
        Some(output) => relative(&call.absolute(&output.path)),
        // The object is a temporary one, in a call that links.
        None => {
            let earlier = plan.stages[..generator]
                .iter()
                .filter(|stage| stage.has(GENERATE_FLAG))
                .count();
            concat(&[
                &relative(&call.absolute(&call.invocation.likely_output())),
                format!("#{earlier}").as_bytes(),
            ])
        }
    };
    module_id::repeatable(&source_path(step, generator), &object)
}

/// The path that the id is made from.
fn source_path(step: Step, generator: usize) -> BString {
    let (bases, path) = (
        &step.call.bases,
        step.plan.stages[generator].value_of("--orig_src_path_name"),
    );
    bases.distinct_relative(&bases.portable(path.map_or(b"", |path| path)))
}

/// Starts cicc on a predicted id while the stage that makes the id still runs. `None` unless that confirms it.
fn speculate(step: Step, id_file: FileId) -> Result<Option<Product>, Stop> {
    let (board, Some(generator)) = (&step.build.board, step.plan.producer(id_file)) else {
        return Ok(None);
    };
    let others: Vec<FileId> = step
        .stage
        .reads
        .iter()
        .copied()
        .filter(|&file| file != id_file)
        .collect();
    let mut job = Job::new(step.stage, step.wait_for(&others)?);
    let confirmed = || board.file(id_file);
    // A stored id comes within moments; there is only something to gain while it is being made.
    step.set_state(State::Needs(step.stage.reads.clone()));
    board.wait_until(
        |states| confirmed().is_some() || states[generator] == State::Running,
        step.cancelled,
    );
    if confirmed().is_some() {
        return Ok(None);
    }
    step.set_state(State::Needs(Vec::new()));

    let predicted = match step.build.hints.module_id() {
        Some(last) if !module_id::ends_in_process_id(&last) => last,
        None if can_start_without_id(step) => return start_without_id(step, job, id_file),
        _ => repeatable_id(step, generator),
    };
    let is_refuted =
        || (step.cancelled)() || confirmed().is_some_and(|id| id.bytes != predicted[..]);
    job.inputs
        .push((id_file, Artifact::new(predicted.to_vec())));
    let early = |product: &Product| {
        if confirmed().is_some_and(|id| id.bytes == predicted[..]) {
            step.publish(product);
        }
    };
    let result = run_cached(
        Step {
            cancelled: &is_refuted,
            ..step
        },
        job,
        &early,
    );
    step.wait_for(&[id_file])?;
    if is_refuted() {
        Ok(None)
    } else {
        result.map(Some)
    }
}

fn can_start_without_id(step: Step) -> bool {
    let trial = step
        .build
        .planned
        .scratch
        .path()
        .join(format!("lease{}", step.index));
    step.call.config.executor.is_none() && LateFile::new(&trial).is_ok()
}

/// With no id to go by, the tool starts without one. It reads the id only after parsing, and waits there if need be.
fn start_without_id(step: Step, mut job: Job, id_file: FileId) -> Result<Option<Product>, Stop> {
    let (board, started) = (&step.build.board, SystemTime::now());
    // Once the id is known, a run that has not begun should look in the store instead.
    let is_pointless =
        || (step.cancelled)() || (board.file(id_file).is_some() && !board.is_running(step.index));
    let waiting = Job {
        awaited: Some(id_file),
        ..prepare(step, job.clone()).0
    };
    let result = Step {
        cancelled: &is_pointless,
        ..step
    }
    .execute(&waiting, StageOutcome::Miss, &|product| {
        step.publish(product)
    });
    job.inputs.extend(step.wait_for(&[id_file])?);
    let Ok(ran) = result else { return Ok(None) };
    let (job, keyed) = prepare(step, job);
    step.save(&job, keyed, &ran, started);
    Ok(Some(ran.product))
}
