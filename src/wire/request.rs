//! A call, as the shim hands it to the engine.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::os::Env;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Compiler {
    Nvcc,
    Ptxas,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Request {
    pub compiler: Compiler,
    /// The real compiler's absolute path.
    pub program: BString,
    pub args: Vec<BString>,
    pub cwd: BString,
    pub env: Env,
    pub umask: u32,
    /// The width of the terminal that messages go to, if they go to one.
    pub terminal: Option<u16>,
}

impl Compiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Ptxas => "ptxas",
        }
    }
}
