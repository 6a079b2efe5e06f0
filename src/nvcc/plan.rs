//! Turns a dry run into a graph of stages, joined by the files that they read and write.

use bstr::{BString, ByteSlice};

use super::dryrun::Line;
use crate::bypass::{Bypass, Reason};
use crate::os::{concat, file_name};

/// Shaped like nvcc's own temporary names, which tools that compare objects already overlook.
pub const CANONICAL_PREFIX: &str = "tmpxft_00000000_00000000-0_";

pub type FileId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Debug, serde::Serialize, serde::Deserialize)]
pub enum Tool {
    Preprocess,
    Depfile,
    Cudafe,
    Cicc,
    Ptxas,
    Tileiras,
    Fatbinary,
    Host,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Preprocessed,
    /// What cudafe++ and cicc write for the host compiler.
    HostSource,
    FatbinSource,
    ModuleId,
    Ptx,
    /// Written, but read by no stage.
    Unused,
    Other,
}

#[derive(Clone, Debug)]
pub struct File {
    /// The path in nvcc's own commands.
    pub path: BString,
    /// The name that it has here: free of process ids, counters and architectures.
    pub name: BString,
    pub kind: Kind,
    /// The user gets this file, at `path`.
    pub is_output: bool,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Arg {
    Text(BString),
    /// Text, then the file's path.
    Path(BString, FileId),
    /// The file's name alone, which the tool writes into an `#include`.
    Name(FileId),
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub tool: Tool,
    pub program: BString,
    pub args: Vec<Arg>,
    pub reads: Vec<FileId>,
    pub writes: Vec<FileId>,
}

/// Stages stand in nvcc's order, so each comes after those that it reads from.
#[derive(Default, Debug)]
pub struct Plan {
    pub files: Vec<File>,
    pub stages: Vec<Stage>,
    /// What follows the compiles in a call that links or archives. It is never cached.
    pub link: Vec<Line>,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preprocess => "preprocess",
            Self::Depfile => "depfile",
            Self::Cudafe => "cudafe++",
            Self::Cicc => "cicc",
            Self::Ptxas => "ptxas",
            Self::Tileiras => "tileiras",
            Self::Fatbinary => "fatbinary",
            Self::Host => "host compile",
        }
    }

    fn of(words: &[BString]) -> Option<Self> {
        let has = |flag: &str| words.iter().any(|word| word == flag);
        let by_name = [
            Self::Cudafe,
            Self::Cicc,
            Self::Ptxas,
            Self::Tileiras,
            Self::Fatbinary,
        ];
        match by_name
            .into_iter()
            .find(|tool| file_name(&words[0]) == tool.name())
        {
            Some(Self::Fatbinary) if has("-link") => None,
            None if has("-E") && has("-x") => Some(Self::Preprocess),
            None if has("-c") && has("-x") => Some(Self::Host),
            tool => tool,
        }
    }
}

impl Kind {
    pub fn of(name: &[u8]) -> Self {
        let by_ending = [
            (".ii", Self::Preprocessed),
            (".i", Self::Preprocessed),
            (".cudafe1.cpp", Self::HostSource),
            (".stub.c", Self::HostSource),
            (".fatbin.c", Self::FatbinSource),
            (".module_id", Self::ModuleId),
            (".ptx", Self::Ptx),
            (".cudafe1.gpu", Self::Unused),
            (".cudafe1.c", Self::Unused),
        ];
        by_ending
            .into_iter()
            .find(|(ending, _)| name.ends_with_str(ending))
            .map_or(Self::Other, |(_, kind)| kind)
    }

    pub fn has_line_markers(self) -> bool {
        matches!(self, Self::Preprocessed | Self::HostSource)
    }
}

impl Stage {
    pub fn texts(&self) -> impl Iterator<Item = &BString> {
        self.args.iter().filter_map(|arg| {
            if let Arg::Text(text) = arg {
                Some(text)
            } else {
                None
            }
        })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.texts().any(|text| text == flag)
    }

    pub fn value_of(&self, flag: &str) -> Option<&BString> {
        self.texts().skip_while(|text| *text != flag).nth(1)
    }

    /// The user's file that the host compiler is given, which nvcc puts before the last `-o`.
    pub fn source(&self) -> Option<&BString> {
        match (self.tool, &self.args[..]) {
            (Tool::Preprocess | Tool::Host, [.., Arg::Text(source), Arg::Text(flag), _])
                if flag == "-o" =>
            {
                Some(source)
            }
            _ => None,
        }
    }

    /// The architecture that the stage works for, if any.
    pub fn target(&self) -> String {
        let prefixed = |prefix: &str| {
            self.texts()
                .find_map(|text| text.strip_prefix(prefix.as_bytes()))
        };
        let target = match self.tool {
            Tool::Preprocess => prefixed("-D__CUDA_ARCH__=").or(Some(b"host")),
            _ => self
                .value_of("-arch")
                .map(|value| &value[..])
                .or(prefixed("-arch="))
                .or(prefixed("--gpu-name=")),
        };
        target.unwrap_or_default().to_str_lossy().into()
    }
}

impl Plan {
    /// `temporary` is the dry run's `TMPDIR`.
    pub fn new(lines: Vec<Line>, temporary: &[u8], links: bool) -> Result<Self, Bypass> {
        let mut plan = Self::default();
        let temporary = concat(&[temporary, b"/tmpxft_"]);
        for line in lines {
            let tool = if let Line::Command(words) = &line {
                Tool::of(words)
            } else {
                None
            };
            match (line, tool) {
                (Line::Command(words), Some(tool)) if plan.link.is_empty() => {
                    plan.add(tool, words, &temporary)?
                }
                (Line::Depfile(path), _) if plan.link.is_empty() => plan.add_depfile(path)?,
                (
                    line @ (Line::Command(_) | Line::Archive { .. }),
                    None | Some(Tool::Host | Tool::Fatbinary),
                ) if links => plan.link.push(line),
                (Line::Command(words), _) => return Err(Reason::UnknownStage.at(&words[0])),
                (line, _) => return Err(Reason::UnknownStage.because(format_args!("{line:?}"))),
            }
        }
        if plan.stages.is_empty() {
            return Err(Reason::NotACompile.because("there is no source"));
        }
        Ok(plan)
    }

    fn add(&mut self, tool: Tool, words: Vec<BString>, temporary: &[u8]) -> Result<(), Bypass> {
        let mut words = words.into_iter();
        let program = words.next().unwrap_or_default();
        let mut stage = Stage {
            tool,
            program,
            args: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
        };
        for word in words {
            let follows = |flags: &[&str]| matches!(stage.args.last(), Some(Arg::Text(last)) if flags.iter().any(|flag| last == flag));
            let arg = if let Some(start) = word.find(temporary) {
                let file = self.temporary_file(&word[start..]);
                // A file's first mention is where it is made.
                let list = if self.producer(file).is_some() {
                    &mut stage.reads
                } else {
                    &mut stage.writes
                };
                list.push(file);
                Arg::Path(word[..start].into(), file)
            } else if word.starts_with(b"tmpxft_")
                && matches!(tool, Tool::Cudafe | Tool::Cicc)
                && !follows(&["--orig_src_file_name"])
            {
                Arg::Name(self.temporary_file(&concat(&[temporary, &word[b"tmpxft_".len()..]])))
            } else if follows(&["-o", "-olto", "--tile_bc_file_name"]) {
                Arg::Path(BString::default(), self.add_output(&mut stage, &word)?)
            } else if let Some(path) = word
                .strip_prefix(b"--create=")
                .filter(|_| tool == Tool::Fatbinary)
            {
                Arg::Path("--create=".into(), self.add_output(&mut stage, path)?)
            } else {
                Arg::Text(word)
            };
            stage.args.push(arg);
        }
        if tool == Tool::Host {
            self.add_included_files(&mut stage)?;
        }
        let takes_temporary = |file: &FileId| self.files[*file].kind == Kind::HostSource;
        let is_whole = match tool {
            Tool::Preprocess => stage.source().is_some() && stage.writes.len() == 1,
            Tool::Host => {
                stage.writes.len() == 1
                    && (stage.source().is_some() || stage.reads.iter().any(takes_temporary))
            }
            // An input that is not an intermediate, such as a user's PTX, would be left out of the key.
            _ => !stage.reads.is_empty(),
        };
        if !is_whole {
            return Err(
                Reason::UnknownStage.because(format_args!("{} with unusual files", tool.name()))
            );
        }
        self.stages.push(stage);
        Ok(())
    }

    /// The host source includes the stub, and the stub includes the fatbin.
    fn add_included_files(&self, stage: &mut Stage) -> Result<(), Bypass> {
        let mut next = 0;
        while let Some(&file) = stage.reads.get(next) {
            let producer = self
                .producer(file)
                .ok_or_else(|| Reason::UnknownStage.at(&self.files[file].name))?;
            for arg in &self.stages[producer].args {
                if let Arg::Name(included) = arg
                    && !stage.reads.contains(included)
                {
                    stage.reads.push(*included);
                }
            }
            next += 1;
        }
        Ok(())
    }

    /// A depfile lists what the passes over the latest source read.
    fn add_depfile(&mut self, path: BString) -> Result<(), Bypass> {
        let source = self
            .stages
            .last()
            .and_then(Stage::source)
            .ok_or_else(|| Reason::UnknownStage.at(&path))?;
        let passes =
            self.stages.iter().rev().take_while(|stage| {
                stage.tool == Tool::Preprocess && stage.source() == Some(source)
            });
        let mut reads: Vec<FileId> = passes.flat_map(|pass| pass.writes.clone()).collect();
        reads.reverse();
        let args = vec![Arg::Text(source.clone())];
        let mut stage = Stage {
            tool: Tool::Depfile,
            program: BString::default(),
            args,
            reads,
            writes: Vec::new(),
        };
        self.add_output(&mut stage, &path)?;
        self.stages.push(stage);
        Ok(())
    }

    fn add_output(&mut self, stage: &mut Stage, path: &[u8]) -> Result<FileId, Bypass> {
        let name = match (stage.tool, file_name(path)) {
            (Tool::Host, _) => "object.o".into(),
            (_, name) if name.is_empty() || name == ".." || name == "." => {
                return Err(Reason::SpecialFile.at(path));
            }
            (_, name) => name.to_owned(),
        };
        if path == b"-" {
            return Err(Reason::SpecialFile.at(path));
        }
        self.files.push(File {
            path: path.into(),
            name,
            kind: Kind::Other,
            is_output: true,
        });
        stage.writes.push(self.files.len() - 1);
        Ok(self.files.len() - 1)
    }

    fn temporary_file(&mut self, path: &[u8]) -> FileId {
        self.files
            .iter()
            .position(|file| file.path == path)
            .unwrap_or_else(|| {
                let name = canonical_name(file_name(path));
                self.files.push(File {
                    path: path.into(),
                    kind: Kind::of(&name),
                    name,
                    is_output: false,
                });
                self.files.len() - 1
            })
    }

    pub fn producer(&self, file: FileId) -> Option<usize> {
        self.stages
            .iter()
            .position(|stage| stage.writes.contains(&file))
    }

    /// The stage itself and every stage that waits for it, in order.
    pub fn downstream(&self, index: usize) -> Vec<usize> {
        let mut reached = vec![index];
        for (later, stage) in self.stages.iter().enumerate().skip(index + 1) {
            if reached.iter().any(|&earlier| {
                self.stages[earlier]
                    .writes
                    .iter()
                    .any(|file| stage.reads.contains(file))
            }) {
                reached.push(later);
            }
        }
        reached
    }

    pub fn file_of_kind(&self, files: &[FileId], kind: Kind) -> Option<FileId> {
        files
            .iter()
            .copied()
            .find(|&file| self.files[file].kind == kind)
    }
}

/// `tmpxft_00000b6d_00000000-6_a.compute_90.sm_90.cubin` becomes the prefix and `a.cubin`.
fn canonical_name(name: &[u8]) -> BString {
    let after_counter = name.splitn_str(4, "_").nth(3).unwrap_or(name);
    let is_architecture = |part: &[u8]| {
        let number = [&b"compute_"[..], b"sm_", b"lto_"]
            .into_iter()
            .find_map(|prefix| part.strip_prefix(prefix));
        number
            .and_then(<[u8]>::first)
            .is_some_and(u8::is_ascii_digit)
    };
    let parts = after_counter
        .split_str(".")
        .enumerate()
        .filter(|&(index, part)| index == 0 || !is_architecture(part));
    concat(&[
        CANONICAL_PREFIX.as_bytes(),
        &bstr::join(".", parts.map(|(_, part)| part)),
    ])
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
