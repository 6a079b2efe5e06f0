//! This module asks nvcc for its dry run, and turns that into a plan.

pub mod planner;
pub mod printed;

#[cfg(test)]
mod tests;

use bstr::ByteSlice;

use super::failure::STATUS_WITH_THREADS;
use super::invocation::Invocation;
use super::probe;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{self, Env, as_bytes, as_path, concat};
use crate::drivers::common::arguments;
use crate::drivers::gcc::tools::{HOST_COMPILE, PREPROCESS};
use crate::drivers::gcc::{self, flags};
use crate::engine::Site;
use crate::plan::{Call, LinkCommand, LinkPlan, Messages, Plan, Stage};
use crate::run::Query;
use printed::DryRun;

/// Returns the plan without the identities of its tools, and the variables that nvcc has set.
pub fn plan(site: Site, invocation: &Invocation) -> Result<(Plan, Env), Bypass> {
    let (dry_run, stdout) = ask_for_dry_run(site, invocation)?;
    let mut plan = planner::plan(dry_run.steps, as_bytes(site.scratch), invocation.links)?;
    plan.env = site.env.clone();
    for (name, value) in &dry_run.variables.0 {
        plan.env.set(name, value);
    }
    plan.warnings = Messages::new(&stdout, &users_warnings(invocation, &dry_run.warnings));
    if let Some(link) = &mut plan.link {
        complete_link(link, site.call, invocation);
    }
    probe::add_spare_files(&mut plan);
    prepare_for_side_files(&mut plan)?;
    check_reread_outputs(site.call, &plan)?;
    Ok((plan, dry_run.variables))
}

/// Returns the dry run, with its temporary files in the scratch directory, and nvcc's standard output.
fn ask_for_dry_run(site: Site, invocation: &Invocation) -> Result<(DryRun, Vec<u8>), Bypass> {
    let Site { call, scratch, .. } = site;
    // nvcc runs gcc even in a dry run. A cache around gcc may then start a server, which would
    // outlive the scratch directory if that were its `TMPDIR`.
    let temporary = as_bytes(scratch.parent().unwrap_or(scratch));
    let mut env = site.env.clone();
    env.set("TMPDIR", temporary);
    // With more threads the dry run is full of redirections. The last value counts.
    if invocation.overrides_threads {
        let appended = env.get("NVCC_APPEND_FLAGS").unwrap_or_default();
        let appended = concat(&[appended, b" --threads 1"]);
        env.set("NVCC_APPEND_FLAGS", appended);
    }
    let mut argv = vec![call.request.program.clone(), "--dryrun".into()];
    argv.extend_from_slice(&invocation.args);
    let query = Query {
        program: as_path(&call.request.program),
        argv: &argv,
        env: &env,
        has_terminal: true,
    };
    let reply = site.ask(&query)?;
    if !reply.succeeded {
        let last_line = reply.stderr.lines().next_back().unwrap_or_default();
        return Err(Reason::Rejected.at(last_line));
    }

    let nvccs_prefix = concat(&[temporary, b"/tmpxft_"]);
    let our_prefix = concat(&[as_bytes(scratch), b"/tmpxft_"]);
    let dry_run = DryRun::parse(&reply.stderr.replace(nvccs_prefix, our_prefix))?;
    Ok((dry_run, reply.stdout))
}

/// nvcc warns when `--threads` changes its value. One such warning is about the `--threads 1` that
/// the dry run added.
fn users_warnings(invocation: &Invocation, warnings: &[u8]) -> Vec<u8> {
    let changed_threads = invocation.overrides_threads && invocation.threads.last() != Some(&1);
    let mut lines = warnings.lines_with_terminator();
    match lines.find(|line| line.contains_str("option 'threads'")) {
        Some(added) if changed_threads => warnings.replacen(added, "", 1),
        _ => warnings.to_vec(),
    }
}

fn complete_link(link: &mut LinkPlan, call: &Call, invocation: &Invocation) {
    link.status_of_failure = (call.threads() > 1).then_some(STATUS_WITH_THREADS);
    // `ar` adds to an archive that exists. nvcc deletes the archive just before it runs `ar`, which
    // is its last command, though its dry run does not say so.
    if invocation.archives {
        let by_default = || invocation.in_output_directory(b"a.a");
        let archive = invocation.output.clone().unwrap_or_else(by_default);
        let last = link.commands.len() - 1;
        link.commands
            .insert(last, LinkCommand::RemoveArchive(archive));
    }
}

/// With flags such as `--coverage`, the host compile writes its object and its side files where they
/// belong, and only the stages before it are cached. This refuses the plans in which that would not
/// be exact or would gain nothing.
fn prepare_for_side_files(plan: &mut Plan) -> Result<(), Bypass> {
    let host_stages = plan.stages.iter().filter(|it| gcc::tools::runs_in(it));
    let host_flags: Vec<_> = host_stages.flat_map(Stage::texts).cloned().collect();
    let Some(flag) = host_flags.into_iter().find(flags::asks_for_side_file) else {
        return Ok(());
    };
    // A second compile could write its files although nvcc would have stopped before it.
    let compiles = Vec::from_iter(plan.stages_of(HOST_COMPILE));
    let is_one_with_device_code = matches!(compiles[..], [only] if !only.reads.is_empty());
    if !is_one_with_device_code || plan.link.is_some() {
        return Err(Reason::SideOutput.at(&flag));
    }

    // The compile would overwrite the depfile of each pass, or else it would be a temporary file.
    for stage in &mut plan.stages {
        if stage.tool == PREPROCESS {
            let texts = arguments::words_of(stage);
            let mut is_for_depfile = flags::depfile_mask(texts).into_iter();
            stage.args.retain(|_| is_for_depfile.next() != Some(true));
        }
    }
    Ok(())
}

/// A file such as `/dev/null` does not give back what was written to it.
fn check_reread_outputs(call: &Call, plan: &Plan) -> Result<(), Bypass> {
    let read = plan.read_files().into_iter().map(|file| &plan.files[file]);
    for output in read.filter(|file| file.is_output) {
        let path = call.cwd().join(as_path(&output.path));
        if os::names_descriptor(&path) || (path.exists() && !path.is_file()) {
            return Err(Reason::SpecialFile.at(&output.path));
        }
    }
    Ok(())
}
