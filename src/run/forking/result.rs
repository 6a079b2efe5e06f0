//! This file makes the result of a forked run that of a plain run, or else refuses it.

use std::path::Path;

use bstr::ByteSlice;

use super::attempt::Attempt;
use crate::plan::{Artifact, Decision, Messages, NeutralInput, Outcome, Stop};
use crate::run::kept::protocol::STAND_IN_SIGN;

/// Puts the true content of the neutral input into the outputs. Large ones go to `directory`.
pub fn restore(
    outcome: &mut Outcome,
    input: NeutralInput,
    true_content: &Artifact,
    directory: &Path,
) -> Decision {
    for (_, output) in &mut outcome.files {
        if output.contains(input.content.as_bytes()) {
            let pieces = (input.restore)(output, true_content.bytes());
            let pieces =
                pieces.ok_or("the result holds the source's identity in an unknown form")?;
            let restored = output.spliced(&pieces, directory);
            *output = restored.map_err(|error| error.to_string())?.into();
        }
    }
    Ok(())
}

/// Refuses a result that shows a trace of the fork, and any failure but a plain compile error.
pub fn check(attempt: &Attempt, result: &Result<Outcome, Stop>) -> Decision {
    let is_plain_error = |messages: &Messages| {
        let mut signs = attempt.forking.signs_of_compile_error.iter();
        signs.any(|sign| messages.mention(sign.as_bytes()))
    };
    let messages = match result {
        Ok(outcome) => &outcome.messages,
        Err(Stop::CompileError(error)) if is_plain_error(&error.messages) => &error.messages,
        Err(_) => return Err("the forked run has failed".into()),
    };
    let shows = |sign: &&str| {
        let mut outputs = result.iter().flat_map(Outcome::windows);
        messages.mention(sign.as_bytes()) || outputs.any(|output| output.contains_str(sign))
    };
    let spoilers = attempt.sharing.iter().flat_map(|sharing| &sharing.spoilers);
    let mut signs = spoilers.map(String::as_str).chain([STAND_IN_SIGN]);
    match signs.find(shows) {
        Some(sign) => Err(format!("the result of the forked run holds {sign}")),
        None => Ok(()),
    }
}
