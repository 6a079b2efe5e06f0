//! Why a call goes whole to the real compiler.

use std::fmt::Display;

use bstr::ByteSlice;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Reason {
    NotACompile,
    SideOutput,
    UntrackedInput,
    UnsupportedOption,
    ShellSyntax,
    UnknownStage,
    UnknownCompiler,
    Rejected,
    SpecialFile,
    DepfileName,
    Killed,
    Fault,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Bypass {
    pub reason: Reason,
    pub detail: String,
}

impl Reason {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotACompile => "not a compile",
            Self::SideOutput => "side output",
            Self::UntrackedInput => "untracked input",
            Self::UnsupportedOption => "unsupported option",
            Self::ShellSyntax => "shell syntax",
            Self::UnknownStage => "unknown stage",
            Self::UnknownCompiler => "unknown compiler",
            Self::Rejected => "rejected by the compiler",
            Self::SpecialFile => "special file",
            Self::DepfileName => "odd name in depfile",
            Self::Killed => "stage killed",
            Self::Fault => "cache fault",
        }
    }

    pub fn because(self, detail: impl Display) -> Bypass {
        Bypass {
            reason: self,
            detail: detail.to_string().chars().take(300).collect(),
        }
    }

    pub fn at(self, bytes: &[u8]) -> Bypass {
        self.because(bytes.as_bstr())
    }
}

impl Bypass {
    /// Something went wrong, and the user is told. Every other bypass is silent.
    pub fn is_fault(&self) -> bool {
        matches!(self.reason, Reason::Killed | Reason::Fault)
    }
}

impl From<std::io::Error> for Bypass {
    fn from(error: std::io::Error) -> Self {
        Reason::Fault.because(error)
    }
}
