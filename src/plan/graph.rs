//! This file defines a plan: a graph of stages, joined by the files that they read and write.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;

use super::artifact::Artifact;
use super::identity::Identity;
use super::messages::Messages;
use super::response::LinkCommand;
use super::tool::{Format, Tool};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::Env;
use crate::inputs::observer::Observations;

/// The name of each temporary file starts with this, in a compiler's own commands and in ours.
pub const TEMPORARY_PREFIX: &str = "tmpxft_";
/// The start of every intermediate file's name. It is shaped like nvcc's own temporary names, which
/// tools that compare objects already overlook.
pub const CANONICAL_PREFIX: &str = "tmpxft_00000000_00000000-0_";

/// An index into a plan's files.
pub type FileId = usize;

/// Some of a plan's files, with their contents.
pub type Files = Vec<(FileId, Arc<Artifact>)>;

/// All that a driver finds out about a call. It stays the same however often the stages run.
#[derive(Default)]
pub struct Plan {
    pub files: Vec<File>,
    /// The stages in the compiler's order, so each comes after those that it reads from.
    pub stages: Vec<Stage>,
    /// The identity of each stage's program, in the order of the stages.
    pub tools: Vec<Identity>,
    /// The contents of the files that no stage writes. The engine reads those that are missing
    /// here, and only those are in the condition of a record.
    pub inputs: Files,
    pub link: Option<LinkPlan>,
    /// The caller's environment, with what the compiler adds for its tools.
    pub env: Env,
    /// What the compiler says before it runs a stage.
    pub warnings: Messages,
    /// The files that the plan came from.
    pub observed: Observations,
    /// The same command line and files could give another plan on another GPU or CPU.
    pub is_for_this_machine: bool,
    /// What reports call the input, if its path would say nothing.
    pub title: Option<BString>,
}

/// The commands that follow the stages in a call that links or archives. They are never cached.
pub struct LinkPlan {
    pub commands: Vec<LinkCommand>,
    /// The intermediate files that the commands may read, at the paths that the plan gives.
    pub inputs: Vec<FileId>,
    /// The status of the call if a command fails, unless it is that command's own.
    pub status_of_failure: Option<u8>,
}

#[derive(Clone, Debug)]
pub struct File {
    /// The path in the compiler's own commands. It is empty for standard output.
    pub path: BString,
    /// The name that the file has when nvcache runs a stage. The name of an intermediate file is
    /// free of process ids, counters and architectures, so that it is the same in every call.
    pub name: BString,
    pub format: Format,
    /// Whether the user gets this file, at `path`.
    pub is_output: bool,
}

/// One command of the plan.
#[derive(Clone, Debug)]
pub struct Stage {
    pub tool: Tool,
    /// The architecture that the stage works for. It is empty if there is none.
    pub target: String,
    pub program: BString,
    pub args: Vec<Arg>,
    pub reads: Vec<FileId>,
    pub writes: Vec<FileId>,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Arg {
    Text(BString),
    /// The path of the user's source, which the tool reads where it is, with its headers.
    Source(BString),
    /// A prefix such as `--create=`, which may be empty, followed by the file's path. If the
    /// prefix ends in a quote, another one follows the path.
    Path(BString, FileId),
    /// The file's name without a directory. The tool writes it into an `#include`.
    Name(FileId),
}

impl Plan {
    pub fn add_file(&mut self, file: File) -> FileId {
        self.files.push(file);
        self.files.len() - 1
    }

    /// Adds a file that the user gets at `path`.
    pub fn add_output(
        &mut self,
        path: &[u8],
        name: &[u8],
        format: Format,
    ) -> Result<FileId, Bypass> {
        if path == b"-" || matches!(name, b"" | b"." | b"..") {
            return Err(Reason::SpecialFile.at(path));
        }
        Ok(self.add_file(File {
            path: path.into(),
            name: name.into(),
            format,
            is_output: true,
        }))
    }

    /// The index of the stage that writes `file`.
    pub fn producer(&self, file: FileId) -> Option<usize> {
        self.stages
            .iter()
            .position(|stage| stage.writes.contains(&file))
    }

    /// The files that the producer of `file` reads.
    pub fn sources_of(&self, file: FileId) -> &[FileId] {
        self.producer(file)
            .map_or(&[], |stage| &self.stages[stage].reads)
    }

    /// The stage at `index` and every stage that waits for it, directly or not, in order.
    pub fn downstream(&self, index: usize) -> Vec<usize> {
        let mut reached = vec![index];
        for (later, stage) in self.stages.iter().enumerate().skip(index + 1) {
            let mut written = reached
                .iter()
                .flat_map(|&earlier| &self.stages[earlier].writes);
            if written.any(|file| stage.reads.contains(file)) {
                reached.push(later);
            }
        }
        reached
    }

    /// The first of `files` that has this format.
    pub fn file_in(&self, files: &[FileId], format: Format) -> Option<FileId> {
        let mut files = files.iter().copied();
        files.find(|&file| self.files[file].format == format)
    }

    /// The stages that run this tool.
    pub fn stages_of(&self, tool: Tool) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(move |stage| stage.tool == tool)
    }

    /// The files that some stage reads.
    pub fn read_files(&self) -> BTreeSet<FileId> {
        let reads = self.stages.iter().flat_map(|stage| &stage.reads);
        reads.copied().collect()
    }
}

impl Arg {
    /// `None` if the argument names one of the plan's files.
    pub fn text(&self) -> Option<&BString> {
        match self {
            Self::Text(text) | Self::Source(text) => Some(text),
            Self::Path(..) | Self::Name(_) => None,
        }
    }
}

impl Stage {
    pub fn new(tool: Tool, program: &[u8]) -> Self {
        Self {
            tool,
            target: String::new(),
            program: program.into(),
            args: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
        }
    }

    /// A name such as `cicc compute_80`, for the stage or for one of its actions.
    pub fn label(&self, name: &str) -> String {
        format!("{name} {}", self.target).trim_end().to_owned()
    }

    /// Ends the command with `-o FILE`.
    pub fn push_output(&mut self, file: FileId) {
        self.args.push(Arg::Text("-o".into()));
        self.args.push(Arg::Path(BString::default(), file));
        self.writes.push(file);
    }

    /// The arguments that name none of the plan's files.
    pub fn texts(&self) -> impl Iterator<Item = &BString> {
        self.args.iter().filter_map(Arg::text)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.texts().any(|text| text == flag)
    }

    /// The text that follows the first use of `flag`.
    pub fn value_of(&self, flag: &str) -> Option<&BString> {
        self.texts().skip_while(|text| *text != flag).nth(1)
    }

    pub fn joined_value_of(&self, prefix: &str) -> Option<&[u8]> {
        self.texts()
            .find_map(|text| text.strip_prefix(prefix.as_bytes()))
    }

    pub fn source(&self) -> Option<&BString> {
        self.args.iter().find_map(|arg| match arg {
            Arg::Source(path) => Some(path),
            _ => None,
        })
    }
}
