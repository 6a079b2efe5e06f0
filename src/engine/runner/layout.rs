//! How an action's files are named in the directory where it runs, and how their contents are
//! translated between the portable form and what the tool must see.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::os::concat;
use crate::engine::action::{Action, LIST_OF_READS, Output, Paths};
use crate::engine::artifact::{Artifact, Files, WORKSPACE_TOKEN};
use crate::engine::call::Call;
use crate::engine::outcome::{Evidence, Outcome};
use crate::host::dependencies::{self, Stored};
use crate::host::markers;
use crate::inputs::bases::{Bases, paths};
use crate::nvcc::plan::{Arg, File, FileId, Kind, Plan, Tool};
use crate::nvcc::{ptxas, whole};
use crate::plan::Messages;

/// What a tool takes for its directory when it must not learn the real one.
pub const NO_DIRECTORY: &str = "/proc/self/cwd";
/// What stands in for the user's old output before a tool runs.
pub const OLD_OUTPUT: &[u8] = b"not yet written";

pub struct Layout<'a> {
    pub action: &'a Action,
    pub plan: &'a Plan,
    call: &'a Call<'a>,
    bases: &'a Bases,
    directory: BString,
}

impl<'a> Layout<'a> {
    pub fn new(action: &'a Action, plan: &'a Plan, call: &'a Call<'a>, directory: &[u8]) -> Self {
        Self {
            action,
            plan,
            call,
            bases: &call.bases,
            directory: directory.into(),
        }
    }

    /// fatbinary reads several files with one canonical name. All but the first get a directory.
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
        for arg in &self.action.command.args {
            argv.push(match arg {
                Arg::Text(text) => text.clone(),
                Arg::Path(prefix, file) if prefix.ends_with(b"\"") => {
                    concat(&[prefix, &self.path(*file), b"\""])
                }
                Arg::Path(prefix, file) => concat(&[prefix, &self.path(*file)]),
                Arg::Name(file) => self.plan.files[*file].name.clone(),
            });
        }
        argv
    }

    /// Each input's path, and its content as the tool must see it.
    pub fn inputs(&self) -> impl Iterator<Item = (BString, Cow<'a, [u8]>)> {
        self.action.inputs.iter().map(|(file, artifact)| {
            let has_tokens = match self.plan.files[*file].kind {
                Kind::HostSource => true,
                Kind::Preprocessed => !self.bases.is_empty(),
                _ => false,
            };
            let content = if has_tokens {
                Cow::Owned(markers::rename(&artifact.bytes, |name| self.for_tool(name)))
            } else {
                Cow::Borrowed(&artifact.bytes[..])
            };
            (self.path(*file), content)
        })
    }

    fn for_tool(&self, portable: &[u8]) -> BString {
        let name = portable.replace(WORKSPACE_TOKEN, &self.directory);
        match self.action.paths {
            Paths::Absolute => self.bases.local(&name),
            Paths::Relative => self.call.relative_to_base(&name),
        }
    }

    /// The outcome of a run that succeeded. `read` gives the content of a file, by its path.
    pub fn collect(
        &self,
        messages: Messages,
        mut read: impl FnMut(&BString) -> Option<Vec<u8>>,
    ) -> Result<Outcome, Bypass> {
        let mut files = Files::new();
        for file in self.action.kept_files(self.plan) {
            let planned = &self.plan.files[file];
            let is_written =
                |bytes: &Vec<u8>| !planned.is_output || !(bytes.is_empty() || bytes == OLD_OUTPUT);
            let bytes = match read(&self.path(file)).filter(is_written) {
                Some(bytes) => bytes,
                // cicc writes no id where it writes no stub.
                None if planned.kind == Kind::ModuleId => Vec::new(),
                None => {
                    let detail = format!("{} did not write {}", self.action.name, planned.name);
                    return Err(Reason::UnknownStage.because(detail));
                }
            };
            if !whole::ends_properly(self.action.command.tool, planned.kind, &bytes) {
                let detail = format!("{} left its output incomplete", self.action.name);
                return Err(Reason::Fault.because(detail));
            }
            if self.has_workspace_in_object(planned, &bytes) {
                return Err(Reason::UntrackedInput.because("the object records its command line"));
            }
            files.push((file, Artifact::new(self.portable_file(planned.kind, bytes))));
        }
        let mut listed_reads = Vec::new();
        if self.action.output == Output::WithListOfReads {
            let list = read(&self.list_of_reads());
            let unlisted = || Reason::UnknownCompiler.because("the host compiler ignores -MD");
            listed_reads = list
                .and_then(|list| dependencies::prerequisites(&list))
                .ok_or_else(unlisted)?;
            listed_reads.retain(|path| !path.starts_with(&self.directory));
        }
        let mut device_source = Vec::new();
        let written = &self.action.command.writes;
        if self.action.output == Output::WithDeviceSource
            && let Some(file) = self.plan.file_of_kind(written, Kind::DeviceSource)
            && let Some(bytes) = read(&self.path(file))
        {
            device_source = self.portable_file(Kind::DeviceSource, bytes);
        }
        Ok(Outcome {
            files,
            device_source,
            listed_reads,
            messages: self.portable_messages(messages),
            evidence: Evidence::default(),
            working_id: None,
            run: None,
        })
    }

    /// The compile of a user's source is given no path of the workspace that should reach its object.
    fn has_workspace_in_object(&self, file: &File, content: &[u8]) -> bool {
        let is_object = self.action.name == Tool::Host.name() && file.kind == Kind::Other;
        is_object && self.action.command.source().is_some() && content.contains_str(&self.directory)
    }

    /// gcc writes only one depfile, so the user's has to serve if there is one.
    fn list_of_reads(&self) -> BString {
        match self.action.depfile(self.plan) {
            Some(depfile) => self.path(depfile),
            None => concat(&[&self.directory, b"/", LIST_OF_READS.as_bytes()]),
        }
    }

    pub fn portable_file(&self, kind: Kind, bytes: Vec<u8>) -> Vec<u8> {
        if let Kind::HostDepfile(dialect) = kind {
            return codec::encode(&Stored::new(&bytes, dialect, |text| {
                self.bases.portable(text)
            }));
        }
        if kind.has_line_markers() || self.action.output == Output::Text {
            let originals = self.original_names();
            return markers::rename(&bytes, |name| match originals.get(name.as_bstr()) {
                Some(original) => original.clone(),
                None => self.portable(name),
            });
        }
        let start = &bytes[..bytes.len().min(4096)];
        if self.action.paths == Paths::Relative && ptxas::looks_like_ptx(start) {
            // cicc puts its directory before each relative name in `.file`.
            return bytes.replace(format!("\"{NO_DIRECTORY}/"), "\"");
        }
        bytes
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
        self.bases.portable(&text)
    }

    /// For a tool that sees relative paths: the portable name that each relative one came from.
    fn original_names(&self) -> HashMap<BString, BString> {
        let source = self.action.input_of_kind(self.plan, Kind::Preprocessed);
        let Some(source) = source.filter(|_| self.action.paths == Paths::Relative) else {
            return HashMap::new();
        };
        let markers = markers::all(&source.bytes);
        let names: BTreeSet<&[u8]> = markers.map(|marker| marker.name).collect();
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
