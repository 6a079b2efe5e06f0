//! The stages after cicc: ptxas, tileiras and fatbinary.

use bstr::ByteSlice;

use super::call::Stop;
use super::execute::Product;
use super::graph::Step;
use super::workspace::Job;
use crate::nvcc::plan::{Arg, Kind, Tool};
use crate::nvcc::ptxas;
use crate::os::concat;

pub fn assemble(step: Step) -> Result<Product, Stop> {
    let (bases, mut job) = (&step.call.bases, step.job()?);
    let mut sources = job
        .input_of_kind(step.plan, Kind::Ptx)
        .map(|ptx| ptxas::source_files(&ptx.bytes))
        .unwrap_or_default();
    job.can_run_remotely = step.stage.tool == Tool::Ptxas && sources.is_empty();
    // Under base directories the sources' timestamps, which no two checkouts share, stay out of the cubin.
    job.is_anonymous = !bases.is_empty()
        && !sources.is_empty()
        && !step.build.planned.identities[step.index].names_files;
    sources.retain(|path| !job.is_anonymous || path.starts_with(b"/"));
    let mut keyed = step.keyed(&job, |_| true);
    step.add_inputs(&job, &mut keyed.fields, None);
    keyed.timestamps = sources
        .iter()
        .map(|path| step.call.view().timestamp(&bases.portable(path)))
        .collect();
    step.run_cached(&job, keyed, &|product| step.publish(product))
}

pub fn pack(step: Step) -> Result<Product, Stop> {
    let job = with_relative_ident(step, step.job()?);
    let mut keyed = step.keyed(&job, |_| true);
    step.add_inputs(&job, &mut keyed.fields, None);
    keyed.is_minor = true;
    step.run_cached(&job, keyed, &|product| step.publish(product))
}

fn with_relative_ident(step: Step, mut job: Job) -> Job {
    let bases = &step.call.bases;
    for arg in &mut job.stage.args {
        if let Arg::Text(text) = arg
            && let Some(source) = text.strip_prefix(b"--ident=")
        {
            *text = concat(&[
                b"--ident=",
                bases.relative(&bases.portable(source)).as_bytes(),
            ]);
        }
    }
    job
}
