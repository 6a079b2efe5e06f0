//! This file describes a call in the form in which the shim hands it to the engine.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::base::os::{Env, file_name};
use crate::report::{C_COMPILER, CXX_COMPILER};

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Compiler {
    Nvcc,
    Ptxas,
    /// gcc or clang.
    Host,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Request {
    pub compiler: Compiler,
    /// The real compiler's absolute path.
    pub program: BString,
    /// The arguments, without the compiler's name.
    pub args: Vec<BString>,
    pub cwd: BString,
    pub env: Env,
    pub umask: u32,
    /// The width of the terminal that messages go to, if they go to one.
    pub terminal: Option<u16>,
    /// The name of the other cache, if the build called nvcache in its place.
    pub stand_in: Option<String>,
}

/// Names one call in the log. The shim chooses it, so that the shim's lines and the server's agree.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub struct CallId(u64);

impl CallId {
    /// Processes in different containers may share a log and a process id, so the id is random.
    pub fn random() -> Self {
        let random_bits = RandomState::new().hash_one(());
        // 48 bits are short enough to read, and too many for two calls in a log to get the same.
        Self(random_bits >> 16)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:012x}", self.0)
    }
}

impl Compiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Ptxas => "ptxas",
            Self::Host => "the compiler",
        }
    }
}

impl Request {
    /// The compiler that the statistics count the call for, as far as its program's name tells.
    pub fn counted_as(&self) -> &'static str {
        match self.compiler {
            Compiler::Host if file_name(&self.program).contains_str("++") => CXX_COMPILER,
            Compiler::Host => C_COMPILER,
            other => other.name(),
        }
    }
}
