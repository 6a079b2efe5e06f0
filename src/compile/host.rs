//! The host compile. Its key is made from its own preprocessed text, in which kernel bodies no longer stand.
//!
//! Where it is sound, the compile is split: the compiler runs on a fatbin without data, beside ptxas, and the data
//! goes in when the result is assembled.

use std::sync::Arc;

use bstr::ByteSlice;

use super::board::Artifact;
use super::call::Stop;
use super::execute::Product;
use super::graph::Step;
use super::tools::Host;
use super::workspace::{self, Job};
use crate::bypass::Reason;
use crate::codec;
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::host::flags::{self as host_flags, PREPROCESSOR_FLAGS};
use crate::host::text;
use crate::inputs::includes;
use crate::nvcc::plan::{Arg, FileId, Kind, Tool};
use crate::nvcc::positions::LineBreaks;
use crate::nvcc::{fatbin, positions};
use crate::os::{concat, lock};
use crate::report::StageOutcome;

pub fn run(step: Step) -> Result<Product, Stop> {
    let host = host_of(step, step.index).ok_or(Stop::Cancelled)?;
    let fatbins: Vec<FileId> = step
        .stage
        .reads
        .iter()
        .copied()
        .filter(|&file| step.plan.files[file].kind == Kind::FatbinSource)
        .collect();
    // clang's assembly does not always assemble to the object that clang would have written.
    let can_split = step.build.mode.shortcuts
        && !host.is_clang
        && !host.is_wrapped
        && !host.traits.looks_at_fatbin;
    if let ([fatbin], true) = (&fatbins[..], can_split) {
        match run_split(step, host, *fatbin) {
            Ok(Some(product)) => return Ok(product),
            // The whole compile will say it in nvcc's words.
            Ok(None) | Err(Stop::Failed { .. }) => {}
            Err(stop) => return Err(stop),
        }
    }
    compile(step, host, step.job()?)
}

fn host_of<'a>(step: Step<'a>, index: usize) -> Option<&'a Host> {
    step.build.planned.identities[index].host.as_ref()
}

/// clang spells unnamed types, and names OpenMP target regions, with their positions.
fn uses_positions(host: &Host, text: &[u8]) -> bool {
    host.traits.uses_positions
        || positions::text_uses_positions(text)
        || (host.is_clang
            && ["__PRETTY_FUNCTION__", "__builtin_dump_struct", "omp target"]
                .iter()
                .any(|sign| text.contains_str(sign)))
}

/// Whether the host compile, if it reads what this step writes, is likely to do with wrong line numbers there.
pub fn accepts_displaced(step: Step, source: &[u8]) -> bool {
    let reads_ours = |index: &usize| {
        let stage = &step.plan.stages[*index];
        stage.tool == Tool::Host
            && stage
                .reads
                .iter()
                .any(|file| step.stage.writes.contains(file))
    };
    (0..step.plan.stages.len())
        .filter(reads_ours)
        .filter_map(|index| host_of(step, index))
        .all(|host| !uses_positions(host, source))
}

fn run_split(step: Step, host: &Host, fatbin_file: FileId) -> Result<Option<Product>, Stop> {
    let others: Vec<FileId> = step
        .stage
        .reads
        .iter()
        .copied()
        .filter(|&file| file != fatbin_file)
        .collect();
    let mut job = Job::new(step.stage, step.wait_for(&others)?);
    let Some(expected) = fatbin::split(&empty_or_real_fatbin(step, fatbin_file)?.bytes) else {
        return Ok(None);
    };
    job.inputs
        .push((fatbin_file, Artifact::new(expected.hollow.clone())));
    job.replace_arg("-c", "-S");
    job.output_has_markers = true;
    let compiled = compile(step, host, job)?;

    let real = fatbin::split(&step.wait_for(&[fatbin_file])?[0].1.bytes)
        .filter(|real| real.hollow == expected.hollow);
    // Lines in the fatbin's source have moved.
    let assembly = real
        .filter(|_| !compiled.messages.mention(b".fatbin.c"))
        .and_then(|real| fatbin::fill(&compiled.files[0].1.bytes, &real.data));
    let Some(assembly) = assembly else {
        return Ok(None);
    };
    let mut job = Job::new(
        step.stage,
        vec![(step.stage.reads[0], Artifact::new(assembly))],
    );
    job.name = "assemble";
    job.replace_arg("c++", "assembler");
    let assembled = step.execute(&job, StageOutcome::Uncached, &|_| ())?.product;
    Ok(assembled.messages.is_empty().then_some(Product {
        files: assembled.files,
        messages: compiled.messages,
    }))
}

/// Before the images exist, fatbinary run without them shows the C that it will put around them.
fn empty_or_real_fatbin(step: Step, file: FileId) -> Result<Arc<Artifact>, Stop> {
    if let Some(real) = step.build.board.file(file) {
        return Ok(real.clone());
    }
    let mut job = Job::new(
        &step.plan.stages[step.plan.producer(file).ok_or(Stop::Cancelled)?],
        Vec::new(),
    );
    let images = std::mem::take(&mut job.stage.reads);
    job.stage
        .args
        .retain(|arg| !matches!(arg, Arg::Path(_, file) if images.contains(file)));
    let product = step.execute(&job, StageOutcome::Uncached, &|_| ())?.product;
    product
        .files
        .into_iter()
        .find(|(written, _)| *written == file)
        .map(|(_, artifact)| artifact)
        .ok_or(Stop::Cancelled)
}

fn compile(step: Step, host: &Host, mut job: Job) -> Result<Product, Stop> {
    let bases = &step.call.bases;
    job.leading_args = [bases.prefix_maps("macro"), bases.prefix_maps("debug")].concat();
    if host.traits.has_debug_info {
        job.leading_args.push(workspace::debug_prefix_map());
    }
    let is_displaced = job.inputs.iter().any(|(_, artifact)| artifact.is_displaced);
    match compile_prepared(step, host, &job, is_displaced) {
        // The error would name the wrong line.
        Err(Stop::Failed { .. }) if is_displaced => Err(Stop::Inexact),
        result => result,
    }
}

fn compile_prepared(
    step: Step,
    host: &Host,
    job: &Job,
    is_displaced: bool,
) -> Result<Product, Stop> {
    let uncached = |why: &str| {
        lock(&step.build.log).doubt = Some(why.into());
        if is_displaced {
            Err(Stop::Inexact)
        } else {
            Ok(step.execute(job, StageOutcome::Miss, &|_| ())?.product)
        }
    };
    let mut preprocess = Job {
        name: Tool::Preprocess.name(),
        output_has_markers: true,
        ..job.clone()
    };
    preprocess.replace_arg("-c", "-E");
    preprocess.replace_arg("-S", "-E");
    let preprocessed = match step.execute(&preprocess, StageOutcome::Uncached, &|_| ()) {
        Err(Stop::Failed { .. }) => return uncached("the host source does not preprocess"),
        result => result?.product,
    };
    let tokens = &preprocessed.files[0].1;
    let headers = step.note_preprocessed(&tokens.bytes);
    if text::has_assembler_input(&tokens.bytes) {
        return uncached("the source uses .incbin or .include");
    }

    // What these flags do shows in the preprocessed text.
    let texts = job.stage.args.iter().map(|arg| {
        if let Arg::Text(text) = arg {
            &text[..]
        } else {
            b""
        }
    });
    let acts_on_text = host_flags::mask(texts, PREPROCESSOR_FLAGS);
    let mut keyed = step.keyed(job, |index| {
        host.traits.records_macros || !acts_on_text[index]
    });
    for header in &headers {
        keyed.fields.content(
            Label::File,
            step.call.bases.portable(header),
            keyed.watched.file(header).unwrap_or_default(),
        );
    }
    // A user's own source may begin with a header that is precompiled.
    if step.stage.source().is_some() {
        let precompiled =
            includes::precompiled_header(&mut keyed.watched.clone(), &Default::default(), &headers);
        precompiled.map_or(Ok(()), |header| {
            Err(Reason::UntrackedInput.at(&concat(&[b"the precompiled header ", &header])))
        })?;
    }
    keyed.fields.content(
        Label::Input,
        "the preprocessor's messages",
        Digest::of(&codec::encode(&preprocessed.messages)),
    );

    let mut exact = Fields::default();
    exact.content(Label::Input, "the host source", tokens.digest);
    step.add_inputs(job, &mut exact, None);
    // A user's own source has comments and macros, which warnings depend on.
    if step.stage.source().is_some() || uses_positions(host, &tokens.bytes) {
        if is_displaced {
            return Err(Stop::Inexact);
        }
        keyed.fields.0.extend(exact.0);
        step.call.add_directory(&mut keyed.fields);
    } else {
        let breaks = if host.is_clang {
            LineBreaks::Kept
        } else {
            LineBreaks::Dropped
        };
        keyed.fields.content(
            Label::Input,
            "the host source",
            Digest::of(&positions::without_line_numbers(&tokens.bytes, breaks)),
        );
        (keyed.positions, keyed.may_displace) =
            (Some(exact.key("positions")), step.build.mode.shortcuts);
    }
    (keyed.quotable, keyed.is_pinned) = (Some(tokens.clone()), host.traits.hides_paths);
    step.run_cached(job, keyed, &|_| ())
}
