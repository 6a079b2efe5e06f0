//! `parsed-headers`: cudafe++, cicc and the probe run as forks of a front end that has already parsed the
//! same headers. `run/forking` does the work, and this module says what the front ends allow.
//!
//! A front end reads its text as a stream, and parses as it goes. So a fork that is given the rest of a
//! text is in the state of a plain run, and this needs no knowledge of C++.
//!
//! For two sources to share a front end, three things are taken out of the run:
//!
//! - The source's name. A front end only copies that until it comes to the source's own code, so the
//!   fork can write it into those copies.
//! - The way to the headers, as `idle_markers` says. Physical lines then have other numbers, which show in
//!   a result as [`NAME_WITH_POSITION`] if at all.
//! - The module id, which cicc may need in the middle of the headers. `neutral_id` replaces it afterwards.
//!
//! Debug information and IR hold all three in forms that cannot be searched for. With those, only the
//! runs for one source share a front end.

mod idle_markers;
mod neutral_id;

use std::ops::RangeInclusive;

use super::module_id::{self, IdRole};
use super::recorded_positions::{self, NAME_WITH_POSITION};
use super::tools::{self, CICC};
use crate::config::shortcuts::Shortcut;
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::engine::Mode;
use crate::plan::{Action, Context, Decision, Forking, Sharing, require_on};
pub use idle_markers::without_idle_markers;

pub const SHORTCUT: Shortcut = Shortcut::ParsedHeaders;

/// `tests/suite/parsed_headers` must pass with a toolkit before it is added here.
const TESTED_VERSIONS: RangeInclusive<(u32, u32)> = (12, 0)..=(13, 5);
/// A front end ends the list of a source's errors with their number and these words. After a fault of its
/// own, such as a file that it cannot write, it speaks of a "catastrophic error" instead.
const ENDS_OF_ERRORS: &[&str] = &[
    "1 error detected in the compilation of \"",
    " errors detected in the compilation of \"",
];
const SOURCE_NAME_FLAGS: [&str; 2] = ["--orig_src_file_name", "--orig_src_path_name"];

pub fn decide(context: Context, front_end: &Action, mode: Mode) -> Decision<Forking> {
    require_on(SHORTCUT, mode.shortcuts)?;
    let version = tools::version(context.plan);
    let makes_id = matches!(module_id::role(context), IdRole::Generates(_));
    if !mode.may_reuse {
        return Err("the settings ask for a fresh compile".into());
    } else if !version.is_some_and(|version| TESTED_VERSIONS.contains(&version)) {
        return Err("it has not been tested with this version of CUDA".into());
    } else if let Some(flag) = &context.tool().flag_with_file {
        return Err(format!("the front end's argument {flag} names a file"));
    } else if makes_id && module_id::is_hidden(context) {
        return Err("the IR could get the module id of an earlier run".into());
    }
    let text = context.plan.file_in(&front_end.command.reads, PREPROCESSED);
    // cicc makes an id from the source's name as soon as it needs one. cudafe++ seldom needs one
    // before its end, and the id then shows the stand-in.
    let needs_name_early = makes_id && context.stage().tool == CICC;
    let can_share = !needs_name_early && !recorded_positions::flags_use_positions(context.stage());
    Ok(Forking {
        text: text.ok_or("the stage reads no preprocessed source")?,
        signs_of_compile_error: ENDS_OF_ERRORS,
        sharing: can_share.then(|| sharing(context, front_end)),
    })
}

fn sharing(context: Context, front_end: &Action) -> Sharing {
    let names = SOURCE_NAME_FLAGS
        .iter()
        .filter_map(|flag| front_end.command.value_of(flag));
    let neutral_input = match module_id::role(context) {
        IdRole::Reads(file) => Some(neutral_id::input(file)),
        IdRole::Generates(_) | IdRole::None => None,
    };
    Sharing {
        source_names: names.cloned().collect(),
        tidy: Some(without_idle_markers),
        neutral_input,
        spoilers: [&neutral_id::traces()[..], &[NAME_WITH_POSITION.into()]].concat(),
    }
}

/// Adapts the forking of cicc to the probe for a fingerprint. That has a tidy text and a fixed id whether
/// or not it is forked, so both ways give one fingerprint.
pub fn for_fingerprint(probe: &mut Action) {
    let forking = probe.forking.as_mut();
    if let Some(sharing) = forking.and_then(|forking| forking.sharing.as_mut()) {
        sharing.tidy = None;
        sharing.neutral_input = None;
        sharing.spoilers.clear();
    }
}
