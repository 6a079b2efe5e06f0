//! This file defines a bypass: the decision to hand a whole call to the real compiler, with the
//! reason for it. A bypass never fails a build.

use std::fmt::Display;

use bstr::ByteSlice;

/// A detail can quote a whole command line, and has to fit into the journal and a warning.
const MAX_DETAIL_CHARACTERS: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Reason {
    /// The call makes no object: it links, or asks for the version.
    NotACompile,
    /// The program is no compiler that nvcache caches.
    OtherProgram,
    /// gcc or clang is given a source in a language that nvcache does not know.
    OtherLanguage,
    /// A build system is testing gcc or clang.
    ConfigureCheck,
    /// A tool would write or print something that the cache does not capture.
    SideOutput,
    /// A tool would read something that no key covers.
    UntrackedInput,
    UnsupportedOption,
    /// nvcc's shell would do more with a command than split it into words.
    ShellSyntax,
    /// A line of the dry run is not understood.
    UnknownStage,
    UnknownCompiler,
    /// The command line is wrong, and the compiler should be the one to say so.
    Rejected,
    /// An input or an output is not a regular file.
    SpecialFile,
    /// The depfile would hold a name that nvcc escapes in a way of its own.
    DepfileName,
    /// The shim could not write an output or start the link.
    Undelivered,
    /// A signal ended a stage.
    Killed,
    /// The cache itself failed.
    Fault,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Bypass {
    pub reason: Reason,
    /// The flag, path or error that caused the bypass.
    pub detail: String,
}

impl Reason {
    /// The name under which the statistics count this reason.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotACompile => "not a compile",
            Self::OtherProgram => "other program",
            Self::OtherLanguage => "other language",
            Self::ConfigureCheck => "configure check",
            Self::SideOutput => "side output",
            Self::UntrackedInput => "untracked input",
            Self::UnsupportedOption => "unsupported option",
            Self::ShellSyntax => "shell syntax",
            Self::UnknownStage => "unknown stage",
            Self::UnknownCompiler => "unknown compiler",
            Self::Rejected => "rejected by the compiler",
            Self::SpecialFile => "special file",
            Self::DepfileName => "odd name in depfile",
            Self::Undelivered => "not delivered",
            Self::Killed => "stage killed",
            Self::Fault => "cache fault",
        }
    }

    /// Makes a bypass with this reason and an explanation.
    pub fn because(self, detail: impl Display) -> Bypass {
        let detail = format!("{:.MAX_DETAIL_CHARACTERS$}", detail.to_string());
        Bypass {
            reason: self,
            detail,
        }
    }

    /// Makes a bypass that points at an argument or a path.
    pub fn at(self, bytes: &[u8]) -> Bypass {
        self.because(bytes.as_bstr())
    }
}

/// Whether a call that was bypassed for the reason of this name was a compile that its user may expect
/// to be cached.
pub fn is_of_compile(reason: &str) -> bool {
    let others = [
        Reason::NotACompile,
        Reason::ConfigureCheck,
        Reason::OtherProgram,
    ];
    !others.map(Reason::name).contains(&reason)
}

impl Bypass {
    /// Returns whether something went wrong, so that the user is warned. Every other bypass is silent.
    pub fn is_fault(&self) -> bool {
        matches!(self.reason, Reason::Killed | Reason::Fault)
    }
}

impl From<std::io::Error> for Bypass {
    fn from(error: std::io::Error) -> Self {
        Reason::Fault.because(error)
    }
}
