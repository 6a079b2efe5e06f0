//! This file defines what a plan is made of: stages, their arguments, and the files between them.

use bstr::{BString, ByteSlice};

use crate::host::dependencies::Dialect;

/// An index into a plan's files.
pub type FileId = usize;

/// What a stage runs.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Tool {
    /// The host compiler with `-E`.
    Preprocess,
    /// No program: nvcc writes a depfile itself.
    Depfile,
    /// The front end, which takes the host code out of a CUDA source.
    Cudafe,
    /// The compiler from device code to PTX.
    Cicc,
    /// The compiler from PTX to a cubin.
    Ptxas,
    /// The compiler from tile code to a cubin.
    Tileiras,
    /// The tool that packs the code for all architectures into a fatbin.
    Fatbinary,
    /// The host compiler with `-c`.
    Host,
    /// The linker for relocatable device code.
    Nvlink,
}

/// What a file holds. The names of the variants are stored, so they must not change.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Preprocessed,
    /// Source that cudafe++ or cicc writes for the host compiler.
    HostSource,
    /// A fatbin written as C.
    FatbinSource,
    ModuleId,
    Ptx,
    /// The device code as C. No stage reads it, but it is part of the fingerprint.
    DeviceSource,
    /// The modules that nvlink has linked, as C for the host compiler.
    LinkedModules,
    /// The depfile of a call that the build makes to gcc or clang itself.
    HostDepfile(Dialect),
    /// A file that a tool writes and no stage reads.
    Unused,
    Other,
}

#[derive(Clone, Debug)]
pub struct File {
    /// The path in nvcc's own commands. It is empty for standard output.
    pub path: BString,
    /// The name that the file has when nvcache runs a stage. The name of an intermediate file is
    /// free of process ids, counters and architectures, so that it is the same in every call.
    pub name: BString,
    pub kind: Kind,
    /// Whether the user gets this file, at `path`.
    pub is_output: bool,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Arg {
    Text(BString),
    /// A prefix such as `--create=`, which may be empty, followed by the file's path. If the
    /// prefix ends in a quote, another one follows the path.
    Path(BString, FileId),
    /// The file's name without a directory. The tool writes it into an `#include`.
    Name(FileId),
}

/// One command of nvcc's dry run.
#[derive(Clone, Debug)]
pub struct Stage {
    pub tool: Tool,
    pub program: BString,
    pub args: Vec<Arg>,
    pub reads: Vec<FileId>,
    pub writes: Vec<FileId>,
}

impl Tool {
    /// The name in reports and keys. For a toolkit program it is also the file name.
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
            Self::Nvlink => "nvlink",
        }
    }
}

impl Kind {
    /// Tells an intermediate file's kind from the ending of its name.
    pub fn of(name: &[u8]) -> Self {
        const BY_ENDING: &[(&str, Kind)] = &[
            (".ii", Kind::Preprocessed),
            (".i", Kind::Preprocessed),
            (".cudafe1.cpp", Kind::HostSource),
            (".stub.c", Kind::HostSource),
            (".fatbin.c", Kind::FatbinSource),
            (".reg.c", Kind::LinkedModules),
            (".module_id", Kind::ModuleId),
            (".ptx", Kind::Ptx),
            (".cudafe1.gpu", Kind::DeviceSource),
            (".cudafe1.c", Kind::Unused),
        ];
        BY_ENDING
            .iter()
            .find(|(ending, _)| name.ends_with_str(ending))
            .map_or(Self::Other, |&(_, kind)| kind)
    }

    pub fn has_line_markers(self) -> bool {
        matches!(
            self,
            Self::Preprocessed | Self::HostSource | Self::DeviceSource
        )
    }
}

impl Arg {
    /// This is empty if the argument names one of the plan's files.
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Path(..) | Self::Name(_) => b"",
        }
    }
}

impl Stage {
    pub fn runs_host_compiler(&self) -> bool {
        matches!(self.tool, Tool::Preprocess | Tool::Host)
    }

    /// The arguments that name none of the plan's files.
    pub fn texts(&self) -> impl Iterator<Item = &BString> {
        self.args.iter().filter_map(|arg| match arg {
            Arg::Text(text) => Some(text),
            Arg::Path(..) | Arg::Name(_) => None,
        })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.texts().any(|text| text == flag)
    }

    /// The text that follows the first use of `flag`.
    pub fn value_of(&self, flag: &str) -> Option<&BString> {
        self.texts().skip_while(|text| *text != flag).nth(1)
    }

    /// The user's file that the host compiler is given. nvcc ends such a command with
    /// `SOURCE -o OUTPUT`.
    pub fn source(&self) -> Option<&BString> {
        let [.., Arg::Text(source), Arg::Text(flag), _output] = &self.args[..] else {
            return None;
        };
        (self.runs_host_compiler() && flag == "-o").then_some(source)
    }

    /// The architecture that the stage works for, or an empty string if it has none.
    pub fn target(&self) -> String {
        let target = if self.tool == Tool::Preprocess {
            self.joined_value_of("-D__CUDA_ARCH__=").unwrap_or(b"host")
        } else {
            self.value_of("-arch")
                .map(|value| value.as_slice())
                .or_else(|| self.joined_value_of("-arch="))
                .or_else(|| self.joined_value_of("--arch="))
                .or_else(|| self.joined_value_of("--gpu-name="))
                .unwrap_or_default()
        };
        target.to_str_lossy().into()
    }

    pub fn joined_value_of(&self, prefix: &str) -> Option<&[u8]> {
        self.texts()
            .find_map(|text| text.strip_prefix(prefix.as_bytes()))
    }
}
