//! This file names an action's files in the directory where it runs, and translates their contents
//! between the portable form and what the tool must see.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::concat;
use crate::cpp::markers;
use crate::inputs::bases::paths;
use crate::plan::{
    Action, Arg, Artifact, Call, FileId, Files, Format, Messages, OLD_OUTPUT, Outcome, Paths, Plan,
    RawOutput, WORKSPACE_TOKEN, Wholeness,
};

pub struct Layout<'a> {
    pub action: &'a Action,
    pub plan: &'a Plan,
    call: &'a Call<'a>,

    directory: BString,
}

impl<'a> Layout<'a> {
    pub fn new(action: &'a Action, plan: &'a Plan, call: &'a Call<'a>, directory: &[u8]) -> Self {
        Self {
            action,
            plan,
            call,

            directory: directory.into(),
        }
    }

    /// A tool may read several files with one canonical name. All but the first get a directory.
    pub fn path(&self, file: FileId) -> BString {
        let name = &self.plan.files[file].name;
        let reads = self.action.command.reads.iter();
        let namesakes = reads.filter(|&&other| self.plan.files[other].name == *name);
        match namesakes.take_while(|&&other| other != file).count() {
            0 => concat(&[&self.directory, b"/", name]),
            earlier => concat(&[&self.directory, format!("/{earlier}/").as_bytes(), name]),
        }
    }

    pub fn argv(&self) -> Vec<BString> {
        let mut argv = vec![self.action.command.program.clone()];
        for arg in &self.action.leading_args {
            argv.push(arg.replace(WORKSPACE_TOKEN, &self.directory).into());
        }
        argv.extend(self.action.command.args.iter().map(|arg| self.word(arg)));
        argv
    }

    pub fn word(&self, arg: &Arg) -> BString {
        match arg {
            Arg::Text(text) | Arg::Source(text) => text.clone(),
            Arg::Path(prefix, file) if prefix.ends_with(b"\"") => {
                concat(&[prefix, &self.path(*file), b"\""])
            }
            Arg::Path(prefix, file) => concat(&[prefix, &self.path(*file)]),
            Arg::Name(file) => self.plan.files[*file].name.clone(),
        }
    }

    /// Each input's path, and its content as the tool must see it.
    pub fn inputs(&self) -> impl Iterator<Item = (BString, Arc<Artifact>)> {
        let inputs = self.action.inputs.iter();
        inputs.map(|(file, input)| (self.path(*file), self.as_tool_sees(*file, input)))
    }

    pub fn as_tool_sees(&self, file: FileId, input: &Arc<Artifact>) -> Arc<Artifact> {
        let has_tokens = self.plan.files[file].format.has_line_markers
            && (!self.call.bases.is_empty() || input.contains(WORKSPACE_TOKEN.as_bytes()));
        if !has_tokens {
            return input.clone();
        }
        Artifact::new(markers::rename(input.bytes(), |name| self.for_tool(name)))
    }

    fn for_tool(&self, portable: &[u8]) -> BString {
        let name = portable.replace(WORKSPACE_TOKEN, &self.directory);
        match self.action.paths {
            Paths::Absolute => self.call.bases.local(&name),
            Paths::Relative => self.call.relative_to_base(&name),
        }
    }

    /// The outcome of a run that succeeded. `read` gives the file at a path, if there is one.
    pub fn collect(
        &self,
        messages: Messages,
        mut read: impl FnMut(&BString) -> io::Result<Option<Artifact>>,
    ) -> Result<Outcome, Bypass> {
        let mut files = Files::new();
        for file in self.action.kept_files(self.plan) {
            files.push((file, self.accept(file, read(&self.path(file))?)?));
        }
        let mut outcome = Outcome::new(files, self.portable_messages(messages));
        if let Some(aside) = &self.action.aside
            && let Some(written) = read(&concat(&[&self.directory, b"/", &aside.name]))?
        {
            outcome.aside = Some(if aside.has_line_markers {
                self.with_portable_markers(written.bytes())
            } else {
                written.bytes().replace(&self.directory, WORKSPACE_TOKEN)
            });
        }
        Ok(outcome)
    }

    /// Checks that the tool has written all of the file, and returns its portable form.
    fn accept(&self, file: FileId, left: Option<Artifact>) -> Result<Arc<Artifact>, Bypass> {
        let planned = &self.plan.files[file];
        let format = self.action.format_of_output(self.plan, file);
        let is_taken_as_is =
            !planned.is_output || (self.action.writes_in_place && format.is_optional);
        let is_written =
            |left: &Artifact| is_taken_as_is || ![&b""[..], OLD_OUTPUT].contains(&left.bytes());
        let Some(written) = left.filter(is_written) else {
            let detail = format!("{} did not write {}", self.action.name, planned.name);
            let nothing = format.is_optional.then(|| Artifact::new(""));
            return nothing.ok_or(Reason::UnknownStage.because(detail));
        };
        if (self.action.command.tool.wholeness)(format, written.bytes()) == Wholeness::Cut {
            let detail = format!("{} left its output incomplete", self.action.name);
            return Err(Reason::Fault.because(detail));
        }
        self.portable_file(format, written)
    }

    pub fn portable_file(
        &self,
        format: Format,
        written: Artifact,
    ) -> Result<Arc<Artifact>, Bypass> {
        if format.has_line_markers {
            return Ok(Artifact::new(self.with_portable_markers(written.bytes())));
        }
        let portable = (self.action.command.tool.make_portable)(&RawOutput {
            content: &written,
            format,
            workspace: &self.directory,
            is_from_source: self.action.command.source().is_some(),
            has_relative_paths: self.action.paths == Paths::Relative,
            bases: &self.call.bases,
        })?;
        Ok(portable.map_or_else(|| written.into(), Artifact::new))
    }

    fn with_portable_markers(&self, text: &[u8]) -> Vec<u8> {
        let originals = self.original_names();
        markers::rename(text, |name| match originals.get(name.as_bstr()) {
            Some(original) => original.clone(),
            None => self.portable(name),
        })
    }

    pub fn portable_messages(&self, messages: Messages) -> Messages {
        if messages.is_empty() {
            return messages;
        }
        let originals = self.original_names();
        messages.map(|text| paths::replace_paths(self.portable(&text), &originals))
    }

    fn portable(&self, text: &[u8]) -> BString {
        let directory = concat(&[&self.directory, b"/"]);
        let text = text.replace(directory, format!("{WORKSPACE_TOKEN}/"));
        self.call.bases.portable(&text)
    }

    /// For a tool that sees relative paths: the portable name that each relative one came from.
    fn original_names(&self) -> HashMap<BString, BString> {
        if self.action.paths != Paths::Relative {
            return HashMap::new();
        }
        let inputs = self.action.inputs.iter();
        let texts = inputs.filter(|(file, _)| self.plan.files[*file].format.has_line_markers);
        let names = BTreeSet::from_iter(texts.flat_map(|(_, text)| markers::names(text.bytes())));
        let mut originals = HashMap::new();
        for &name in &names {
            let relative = self.call.relative_to_base(name);
            if !names.contains(&relative[..]) {
                originals.insert(relative, name.into());
            }
        }
        originals
    }
}
