//! This file works out what an action needs in order to be forked, before it has a slot: its text and
//! command with stand-ins, and its stops.

use std::sync::Arc;

use bstr::BString;

use super::command::Command;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::as_bytes;
use crate::cpp::markers;
use crate::cpp::outline::{Border, Outline};
use crate::plan::{
    Action, Arg, Artifact, Decision, FileId, Files, Forking, NeutralInput, Paths, Sharing,
};
use crate::run::board::Board;
use crate::run::layout::Layout;
use crate::run::process::memory::total_memory;
use crate::run::session::ProgramRunner;

/// Unless a setting says otherwise, kept processes may take one part in this many of the memory.
const PARTS_FOR_BUDGET: u64 = 3;
/// Parsing this much again costs less than a process that fewer texts can use.
const SLACK_BYTES: usize = 32 << 10;
/// A process must spare this many bytes, and one part in this many of the text, to be worth its memory.
const LEAST_GAIN_BYTES: usize = 256 << 10;
const PARTS_FOR_LEAST_GAIN: usize = 16;

pub struct Attempt<'a> {
    pub action: &'a Action,
    pub forking: &'a Forking,
    /// `None` if the run shares processes only with runs for the same source.
    pub sharing: Option<&'a Sharing>,
    /// The inputs that the tool gets in place of the action's, as it is to see them.
    pub replaced: Files,
    pub command: Command,
    pub stops: Vec<Border>,
    pub least_gain: usize,
    /// This names the command together with its source, whatever the source holds.
    pub name: Digest,
}

impl<'a> Attempt<'a> {
    /// Prepares for sharing with other sources, unless that is not allowed or has gone wrong before.
    pub fn new(runner: &ProgramRunner, action: &'a Action, forking: &'a Forking) -> Decision<Self> {
        // The budget may be another than the last call had.
        runner.resources.pool.shrink_to(budget(runner));
        check_surroundings(runner)?;
        let mut inputs = action.inputs.iter();
        let found = inputs.find(|(file, _)| *file == forking.text);
        let (_, input) = found.ok_or("the text comes late")?;
        // No path of a workspace is in the text, since the preprocessor has made that from the source.
        let layout = Layout::new(action, runner.plan, runner.call, b"");
        let text = layout.as_tool_sees(forking.text, input);

        let refusal = |attempt: &Self| {
            let mut names = attempt
                .stops
                .iter()
                .map(|stop| stop.name)
                .chain([attempt.name]);
            names.find_map(|name| runner.resources.pool.refusals.get(&name))
        };
        if let Some(sharing) = &forking.sharing
            && let Some(shared) = Self::shared(runner, action, forking, sharing, text.bytes())
            && refusal(&shared).is_none()
        {
            return Ok(shared);
        }
        let command = Command::new(runner.plan, action, forking.text, &[])?;
        let source = markers::source_name(text.bytes());
        let alone = Self::with(runner, action, forking, None, command, text.clone(), source);
        refusal(&alone).map_or(Ok(alone), Err)
    }

    /// A shared process can stop only before the source's own code. So this gives `None` if that comes
    /// before a large part of the headers.
    fn shared(
        runner: &ProgramRunner,
        action: &'a Action,
        forking: &'a Forking,
        sharing: &'a Sharing,
        text: &[u8],
    ) -> Option<Self> {
        let mut text = sharing
            .tidy
            .map_or_else(|| text.to_vec(), |tidy| tidy(text));
        let first_marker = markers::at(&text, 0)?;
        let (source, place) = (BString::from(first_marker.name), first_marker.name_at);
        // A marker spells any other byte with an escape, which the tool decodes as it reads the name.
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'\\';
        let outline = Outline::of(&text, &source);
        let starts_with_headers =
            outline.start_of_own_code() >= outline.end_of_headers(SLACK_BYTES) / 4 * 3;
        if !source.iter().all(is_plain) || !starts_with_headers {
            return None;
        }

        let plan = runner.plan;
        let mut command = Command::new(plan, action, forking.text, &sharing.source_names).ok()?;
        let stand_in = command
            .stand_in_for(plan, &Arg::Text(source.clone()))
            .ok()?;
        text.splice(place, stand_in.iter().copied());
        let text = Artifact::new(text);
        let mut attempt = Self::with(
            runner,
            action,
            forking,
            Some(sharing),
            command,
            text,
            &source,
        );
        if let Some(input) = sharing.neutral_input {
            attempt
                .replaced
                .push((input.file, Artifact::new(input.content)));
        }
        Some(attempt)
    }

    fn with(
        runner: &ProgramRunner,
        action: &'a Action,
        forking: &'a Forking,
        sharing: Option<&'a Sharing>,
        command: Command,
        text: Arc<Artifact>,
        source: &[u8],
    ) -> Self {
        let bytes = text.bytes();
        let (slack, least_gain) = if runner.call.config.shortcuts.are_forced() {
            (0, 1)
        } else {
            (
                SLACK_BYTES,
                LEAST_GAIN_BYTES.max(bytes.len() / PARTS_FOR_LEAST_GAIN),
            )
        };
        let outline = Outline::of(bytes, source);
        let mut last = outline.end_of_headers(slack);
        if sharing.is_some() {
            last = last.min(outline.start_of_own_code());
        }
        let start = all_but_the_inputs(runner, action, &command, sharing);
        Self {
            action,
            forking,
            sharing,
            stops: outline.named_borders(bytes, start, last),
            least_gain,
            name: Digest::of_parts([&start.0[..], source]),
            replaced: vec![(forking.text, text)],
            command,
        }
    }

    pub fn neutral_input(&self) -> Option<NeutralInput> {
        self.sharing?.neutral_input
    }

    /// A digest of the inputs other than the text, as the tool gets them. `None` if one is still missing.
    pub fn other_inputs(&self, board: &Board) -> Option<Digest> {
        let digest_of = |&file: &FileId| {
            let mut given = self.replaced.iter().chain(&self.action.inputs);
            let content = given.find_map(|(known, content)| (*known == file).then_some(content));
            Some(content.or(board.file(file))?.digest().0)
        };
        let reads = self.action.command.reads.iter();
        let others = reads.filter(|&&file| file != self.forking.text);
        let digests: Vec<_> = others.map(digest_of).collect::<Option<_>>()?;
        Some(Digest::of_parts(digests))
    }
}

/// The bytes that all kept processes may take.
pub fn budget(runner: &ProgramRunner) -> u64 {
    let setting = runner.call.config.kept_memory;
    setting.unwrap_or_else(|| total_memory() / PARTS_FOR_BUDGET)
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

/// A digest of all that a process has been given when it starts to read its text. Of the variables, it
/// holds those that the keys hold.
fn all_but_the_inputs(
    runner: &ProgramRunner,
    action: &Action,
    command: &Command,
    sharing: Option<&Sharing>,
) -> Digest {
    let call = runner.call;
    let tool = &runner.plan.tools[action.stage];
    let directory = (action.paths == Paths::Absolute)
        .then(|| (&call.request.cwd, call.cwd_name(), call.bases.identity()));
    Digest::of(&codec::encode(&(
        (as_bytes(&action.program), tool.fields.key("tool")),
        (&command.argv, sharing.is_some()),
        directory,
        call.common_fields().key("variables"),
        call.view().presentation,
        &runner.caller.inheritance,
    )))
}
