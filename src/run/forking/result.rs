//! This file makes the result of a forked run that of a plain run, or else refuses it.

use std::path::Path;

use bstr::ByteSlice;

use super::attempt::Attempt;
use crate::plan::{Artifact, Messages, NeutralInput, Outcome, Stop};
use crate::run::kept::protocol::STAND_IN_SIGN;

/// Why the result of a forked run cannot be used.
pub struct Flaw {
    pub reason: String,
    /// Any source with the same headers would have it too.
    pub is_from_headers: bool,
}

impl<T: ToString> From<T> for Flaw {
    fn from(reason: T) -> Self {
        Self {
            reason: reason.to_string(),
            is_from_headers: false,
        }
    }
}

/// Puts the true content of the neutral input into the outputs. Large ones go to `directory`.
pub fn restore(
    outcome: &mut Outcome,
    input: NeutralInput,
    true_content: &Artifact,
    directory: &Path,
) -> Result<(), Flaw> {
    for (_, output) in &mut outcome.files {
        if output.contains(input.content.as_bytes()) {
            let pieces = (input.restore)(output, true_content.bytes());
            let pieces =
                pieces.ok_or("the result holds the source's identity in an unknown form")?;
            let restored = output.spliced(&pieces, directory);
            *output = restored?.into();
        }
    }
    Ok(())
}

/// Refuses a result that shows a trace of the fork, and any failure but a plain compile error.
pub fn check(attempt: &Attempt, result: &Result<Outcome, Stop>) -> Result<(), Flaw> {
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
    if shows(&STAND_IN_SIGN) {
        return Err(Flaw {
            reason: "the tool has used the name of a file while it parsed the headers".into(),
            is_from_headers: true,
        });
    }
    let spoilers = attempt.sharing.iter().flat_map(|sharing| &sharing.spoilers);
    match spoilers.map(String::as_str).find(shows) {
        Some(sign) => Err(format!("the result of the forked run holds {sign}").into()),
        None => Ok(()),
    }
}
