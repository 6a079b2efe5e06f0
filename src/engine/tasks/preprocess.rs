//! Runs the preprocessor, and works out from its text what the call's record must depend on.

use std::collections::BTreeSet;

use bstr::BString;

use super::task::Task;
use super::true_paths;
use crate::base::bypass::Reason;
use crate::engine::action::Action;
use crate::engine::outcome::{Evidence, Outcome};
use crate::engine::stages::preprocess;
use crate::engine::stop::Stop;
use crate::host::text;
use crate::inputs::{includes, per_process};
use crate::nvcc::plan::Tool;

/// The outcome's evidence says what the preprocessor read.
pub fn run(task: &mut Task, action: &Action) -> Result<Outcome, Stop> {
    let context = task.context;
    // The source itself can include a path such as `/dev/fd/3`, which is not the caller's here.
    let special = || Reason::SpecialFile.because("the source includes a per-process path");
    let mut outcome = match task.run(action) {
        Err(Stop::CompileError(error)) if per_process::is_named_in(&error.messages.joined()) => {
            return Err(special().into());
        }
        result => result?,
    };
    let preprocessed = outcome.only_file().clone();
    preprocess::check_shows_source(context, &preprocessed.bytes)?;

    let during = text::seconds_since(task.began);
    let mut evidence = preprocess::evidence(context, &preprocessed.bytes, during.clone());
    let is_per_process = |path: &BString| {
        per_process::names_descriptor(path)
            || (context.call.is_in_server() && per_process::is_named_in(path))
    };
    let read = &evidence.passes[0].read;
    if read.iter().any(is_per_process) {
        return Err(special().into());
    }
    true_paths::check_text(context, &preprocessed.bytes)?;
    task.preprocessed = Some(preprocessed.clone());

    let survey = includes::survey(context.call.view(), read);
    evidence.files = survey.unsteady;
    if survey.has_computed_include {
        // Only the record needs these names, so the next stages start at once.
        if context.stage().tool == Tool::Preprocess {
            task.board.publish(outcome.files[0].0, &preprocessed);
        }
        match included_names(task, action)? {
            Some(names) => evidence.passes[0].included_names = names,
            None => evidence.merge(Evidence::against_record("the preprocessor fails with -dI")),
        }
    }
    if text::mentions_clock(&outcome.messages.joined(), during) {
        evidence.merge(Evidence::against_record(
            "a message holds the date or the time",
        ));
    }
    outcome.evidence = evidence;
    Ok(outcome)
}

/// Asks the preprocessor which names it looked for. Its usual text does not show the name that an
/// `#include MACRO` gave, and gcc may even name the header by the target of a link.
fn included_names(task: &mut Task, action: &Action) -> Result<Option<BTreeSet<BString>>, Stop> {
    let mut listing = action.clone();
    listing.leading_args.push("-dI".into());
    let outcome = task.try_unless(&listing, &|| false)?;
    Ok(outcome.map(|outcome| includes::listed_names(&outcome.only_file().bytes)))
}
