//! This file runs the preprocessor, and works out from its text what the call's record must depend on.
//! The preprocessor always runs, because every later key is made from its text.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bstr::{BString, ByteSlice};

use super::tools::PREPROCESS;
use super::true_paths;
use crate::base::bypass::{Bypass, Reason};
use crate::cpp::lexer::{self, Holds};
use crate::cpp::{clock, markers};
use crate::engine::Task;
use crate::inputs::bases::prefix_maps::Target;
use crate::inputs::includes::{self, Purpose, Survey};
use crate::inputs::per_process;
use crate::plan::{
    Action, Artifact, Context, Evidence, FileId, Outcome, Pass, Stop, Stream, is_intermediate,
};

/// gcc puts this into preprocessed text in place of a precompiled header, with its path in quotes.
pub const PRECOMPILED_PRAGMA: &str = "#pragma GCC pch_preprocess ";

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
    run_beside(task, action, action)
}

/// Does what [`run`] does. `repeatable` reads the same files as `action`, and changes none of the user's.
pub fn run_beside(task: &mut Task, action: &Action, repeatable: &Action) -> Result<Outcome, Stop> {
    let mut outcome = execute(task, action)?;
    if examine(task, &mut outcome)?.has_computed_include {
        // Only the record needs these names, so the next stages start at once.
        if task.context.stage().tool == PREPROCESS {
            task.board.publish(outcome.files[0].0, outcome.only_file());
            task.board.demote(task.context.index);
        }
        let evidence = &mut outcome.evidence;
        match task.try_unless(&listing_includes(repeatable), &|| false)? {
            Some(listing) => {
                evidence.passes[0].included_names =
                    includes::listed_names(listing.only_file().bytes())
            }
            None => evidence.merge(Evidence::against_record("the preprocessor fails with -dI")),
        }
    }
    Ok(outcome)
}

/// Does what [`run`] does, for a text that only a key is made from. One run is enough for that. An action
/// without `-o` prints its text. Also returns the macros that the text lists, if the action has `-dU`.
pub fn run_for_key(task: &mut Task, action: &Action) -> Result<(Outcome, BTreeSet<BString>), Stop> {
    let mut outcome = execute(task, &listing_includes(action))?;
    if !action.command.has("-o") {
        let printed = outcome
            .messages
            .0
            .extract_if(.., |(stream, _)| *stream == Stream::Stdout);
        let text = bstr::concat(printed.map(|(_, text)| text));
        outcome
            .files
            .insert(0, (FileId::default(), Artifact::new(text)));
    }
    let Listing {
        text,
        directives,
        macros,
    } = Listing::of(outcome.only_file().bytes());
    // gcc does not enter a header for which it reads a precompiled one.
    let hides_headers = text.contains_str(PRECOMPILED_PRAGMA);
    outcome.files[0].1 = Artifact::new(text);
    if examine(task, &mut outcome)?.has_computed_include || hides_headers {
        outcome.evidence.passes[0].included_names = includes::listed_names(&directives);
    }
    Ok((outcome, macros))
}

/// Has the preprocessor print its `#include` lines. Its usual text does not show the name that an
/// `#include MACRO` gave, and gcc may even name the header by the target of a link.
fn listing_includes(action: &Action) -> Action {
    let mut listing = action.clone();
    listing.leading_args.push("-dI".into());
    listing
}

/// A preprocessed text, and what `-dI` and `-dU` had added to it.
#[derive(Default)]
struct Listing {
    /// It has a blank line for each of the added ones.
    text: Vec<u8>,
    directives: Vec<u8>,
    macros: BTreeSet<BString>,
}

impl Listing {
    fn of(printed: &[u8]) -> Self {
        let mut listing = Self::default();
        listing.text.reserve(printed.len());
        for line in lexer::lines(printed) {
            let is_code = line.holds == Holds::Code;
            if is_code && includes::is_listed_include(line.text) {
                listing.directives.extend_from_slice(line.text);
                listing.text.push(b'\n');
            } else if is_code && let Some(definition) = line.text.strip_prefix(b"#define ") {
                let name = definition.split(|byte| b" (\n".contains(byte)).next();
                listing.macros.extend(name.map(BString::from));
                listing.text.push(b'\n');
            } else if is_code && line.text.starts_with(b"#undef ") {
                listing.text.push(b'\n');
            } else {
                listing.text.extend_from_slice(line.text);
            }
        }
        listing
    }
}

/// The source itself can include a path such as `/dev/fd/3`, which is not the caller's here.
fn special() -> Stop {
    Reason::SpecialFile
        .because("the source includes a per-process path")
        .into()
}

fn execute(task: &mut Task, action: &Action) -> Result<Outcome, Stop> {
    match task.run(action) {
        Err(Stop::CompileError(error)) if per_process::is_named_in(&error.messages.joined()) => {
            Err(special())
        }
        result => result,
    }
}

/// Gives the outcome its evidence.
fn examine(task: &Task, outcome: &mut Outcome) -> Result<Survey, Stop> {
    let context = task.context;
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
        return Err(special());
    }
    true_paths::check_text(context, preprocessed.bytes())?;

    let mut survey = includes::survey(context.call.view(), read);
    evidence.files = std::mem::take(&mut survey.unsteady);
    if clock::mentions_clock(&outcome.messages.joined(), during) {
        evidence.merge(Evidence::against_record(
            "a message holds the date or the time",
        ));
    }
    outcome.evidence = evidence;
    Ok(survey)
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
