//! This file works out what an action needs in order to be forked, before it has a slot: its text and
//! command with stand-ins, and its stops.

use bstr::BString;

use super::command::Command;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::as_bytes;
use crate::cpp::markers;
use crate::plan::{Action, Arg, Decision, Forking, Paths};
use crate::run::kept::text::{Outline, Stop};
use crate::run::layout::Layout;
use crate::run::session::ProgramRunner;

/// Parsing this much again costs less than a process that fewer texts can use.
const SLACK_BYTES: usize = 32 << 10;
/// A process must spare this many bytes, and one part in this many of the text, to be worth its memory.
const LEAST_GAIN_BYTES: usize = 256 << 10;
const PARTS_FOR_LEAST_GAIN: usize = 16;

pub struct Attempt<'a> {
    pub action: &'a Action,
    pub forking: &'a Forking,
    /// What the tool is to parse.
    pub text: Vec<u8>,
    pub command: Command,
    pub stops: Vec<Stop>,
    pub least_gain: usize,
    /// This names the command together with its source, whatever the source holds.
    pub name: Digest,
}

impl<'a> Attempt<'a> {
    pub fn new(runner: &ProgramRunner, action: &'a Action, forking: &'a Forking) -> Decision<Self> {
        let (call, plan) = (runner.call, runner.plan);
        check_surroundings(runner)?;
        let (_, input) = action
            .inputs
            .iter()
            .find(|(file, _)| *file == forking.text)
            .ok_or("the text comes late")?;
        // No path of a workspace is in the text, since the preprocessor has made that from the source.
        let seen = Layout::new(action, plan, call, b"").as_tool_sees(forking.text, input);
        let mut text = forking
            .tidy
            .map_or_else(|| seen.bytes().to_vec(), |tidy| tidy(seen.bytes()));

        let is_forced = call.config.shortcuts.are_forced();
        let slack = if is_forced { 0 } else { SLACK_BYTES };
        let source = BString::from(markers::source_name(&text));
        let is_shared = can_be_shared(forking, &source, &Outline::of(&text, &source), slack);
        let source_names = if is_shared {
            &forking.source_names[..]
        } else {
            &[]
        };
        let mut command = Command::new(plan, action, forking.text, source_names)?;
        if let Some(first) = markers::at(&text, 0).filter(|_| is_shared) {
            let stand_in = command.stand_in_for(plan, &Arg::Text(source.clone()))?;
            text.splice(first.name_at, stand_in.iter().copied());
        }

        let outline = Outline::of(&text, &source);
        let mut last = outline.end_of_headers(slack);
        if is_shared {
            last = last.min(outline.start_of_own_code());
        }
        let start = all_but_the_text(runner, action, &command);
        let usual_gain = LEAST_GAIN_BYTES.max(text.len() / PARTS_FOR_LEAST_GAIN);
        Ok(Self {
            action,
            forking,
            stops: outline.stops(&text, start, last),
            least_gain: if is_forced { 1 } else { usual_gain },
            name: Digest::of_parts([&start.0[..], &source]),
            text,
            command,
        })
    }
}

fn check_surroundings(runner: &ProgramRunner) -> Decision {
    let is_set = |name| runner.plan.env.non_empty(name).is_some();
    if !runner.call.is_in_server() {
        Err("the call runs without a server, which would keep the process".into())
    } else if runner.call.config.kept_memory == Some(0) {
        Err("NVCACHE_KEPT_MEMORY is 0".into())
    } else if is_set("LD_PRELOAD") || is_set("LD_AUDIT") {
        Err("the build loads a library of its own into the tools".into())
    } else if runner.call.command_line.needs_jobserver {
        Err("the tool needs its caller's jobserver".into())
    } else {
        Ok(())
    }
}

/// Whether the run is to share processes with other sources. It can then stop only before the source's
/// own code, so that must not come before a large part of the headers.
fn can_be_shared(forking: &Forking, source: &[u8], outline: &Outline, slack: usize) -> bool {
    // A marker spells any other byte with an escape, which the tool decodes as it reads the name.
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"\\\"".contains(byte);
    !forking.source_names.is_empty()
        && !source.is_empty()
        && source.iter().all(is_plain)
        && outline.start_of_own_code() >= outline.end_of_headers(slack) / 4 * 3
}

/// A digest of all that a process has been given when it starts to read its text. Of the variables, it
/// holds those that the keys hold.
fn all_but_the_text(runner: &ProgramRunner, action: &Action, command: &Command) -> Digest {
    let call = runner.call;
    let tool = &runner.plan.tools[action.stage];
    let directory = (action.paths == Paths::Absolute)
        .then(|| (&call.request.cwd, call.cwd_name(), call.bases.identity()));
    Digest::of(&codec::encode(&(
        (as_bytes(&action.program), tool.fields.key("tool")),
        &command.argv,
        directory,
        call.common_fields().key("variables"),
        call.view().presentation,
        &runner.caller.inheritance,
    )))
}
