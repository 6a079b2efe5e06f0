//! This file runs the preprocessor, and works out from its text what the call's record must depend on.
//! The preprocessor always runs, because every later key is made from its text.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bstr::BString;

use super::tools::PREPROCESS;
use super::true_paths;
use crate::base::bypass::{Bypass, Reason};
use crate::cpp::{clock, markers};
use crate::engine::Task;
use crate::inputs::bases::prefix_maps::Target;
use crate::inputs::includes::{self, Purpose};
use crate::inputs::per_process;
use crate::plan::{Action, Context, Evidence, Outcome, Pass, Stop, is_intermediate};

/// The task of a stage that only preprocesses.
pub fn carry_out(task: &mut Task) -> Result<Outcome, Stop> {
    let context = task.context;
    true_paths::check_tool(context)?;
    let action = Action {
        leading_args: context.call.bases.prefix_maps(Target::Macro),
        ..context.action(Vec::new())
    };
    let result = run(task, &action);
    true_paths::check_result(context, result, &[])
}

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
    check_shows_source(context, preprocessed.bytes())?;

    let during = clock::seconds_since(task.began);
    let mut evidence = evidence(context, preprocessed.bytes(), during.clone());
    let is_per_process = |path: &BString| {
        per_process::names_descriptor(path)
            || (context.call.is_in_server() && per_process::is_named_in(path))
    };
    let read = &evidence.passes[0].read;
    if read.iter().any(is_per_process) {
        return Err(special().into());
    }
    true_paths::check_text(context, preprocessed.bytes())?;

    let survey = includes::survey(context.call.view(), read);
    evidence.files = survey.unsteady;
    if survey.has_computed_include {
        // Only the record needs these names, so the next stages start at once.
        if context.stage().tool == PREPROCESS {
            task.board.publish(outcome.files[0].0, &preprocessed);
            task.board.demote(context.index);
        }
        match included_names(task, action)? {
            Some(names) => evidence.passes[0].included_names = names,
            None => evidence.merge(Evidence::against_record("the preprocessor fails with -dI")),
        }
    }
    if clock::mentions_clock(&outcome.messages.joined(), during) {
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
    Ok(outcome.map(|outcome| includes::listed_names(outcome.only_file().bytes())))
}

/// Refuses a text whose first line marker does not name the source. Some flag or variable has then
/// changed what the preprocessor prints, and the text does not say which files were read.
fn check_shows_source(context: Context, text: &[u8]) -> Result<(), Bypass> {
    let first = markers::all(text).next().map(|marker| marker.name);
    let is_source = |name: &[u8]| match context.stage().source() {
        Some(source) => markers::unescape(&context.call.bases.local(name)) == *source,
        None => is_intermediate(name),
    };
    if !first.is_some_and(is_source) {
        let detail = "the preprocessed text has no line marker for its source";
        return Err(Reason::UnsupportedOption.because(detail));
    }
    Ok(())
}

/// What a preprocessed text shows of the things that it depends on.
///
/// The preprocessor ran at some time within `seconds`, which count from 1970.
fn evidence(context: Context, text: &[u8], seconds: RangeInclusive<u64>) -> Evidence {
    let bases = &context.call.bases;
    let entered = markers::entered(text).map(|marker| marker.name);
    let names: BTreeSet<&[u8]> = entered.filter(|name| !is_intermediate(name)).collect();
    let local_path = |name: &&[u8]| markers::unescape(&bases.local(name));
    let pass = Pass {
        stage: context.index,
        purpose: match context.stage().source() {
            _ if context.stage().tool == PREPROCESS => Purpose::Preprocessing,
            Some(_) => Purpose::CompilingSource,
            None => Purpose::CompilingIntermediate,
        },
        read: names.iter().map(local_path).collect(),
        included_names: BTreeSet::new(),
    };
    // A name with an escape in it would not be recognised as lying under a base.
    let may_hide_base = !bases.is_empty() && names.iter().any(|name| name.contains(&b'\\'));
    let reads_clock = clock::has_clock_reading(text, seconds);
    Evidence {
        passes: vec![pass],
        names_checkout: may_hide_base || bases.is_named_in(text),
        why_no_record: reads_clock
            .then(|| "the source uses __DATE__, __TIME__ or __TIMESTAMP__".into()),
        ..Evidence::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{CallFixture, toy_plan};

    fn evidence_of(text: &str) -> Evidence {
        let fixture = CallFixture::new(&[("NVCACHE_BASEDIRS", "/src")]);
        let (call, plan) = (fixture.call(), toy_plan(&[&[]]));
        evidence(Context::new(&call, &plan, 0), text.as_bytes(), 0..=1)
    }

    #[test]
    fn the_evidence_names_local_files_and_no_intermediates() {
        let text = "# 0 \"<nvcache-scratch>/a.cpp\"\n# 1 \"<nvcache-base-0>/a.h\" 1\nint x;\n";
        let evidence = evidence_of(text);
        assert_eq!(evidence.passes[0].read, ["/src/a.h".into()].into());
        assert!(!evidence.names_checkout && evidence.why_no_record.is_none());
    }

    #[test]
    fn a_date_or_a_path_in_the_code_limits_the_record() {
        assert!(evidence_of("s = \"Jan  5 2027\";").why_no_record.is_some());
        assert!(evidence_of("s = \"/src/data\";").names_checkout);
    }
}
