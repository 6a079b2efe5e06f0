//! Where a call's programs are looked for, and how to ask one of them about itself.

use std::path::Path;

use bstr::BString;

use super::probes::Probes;
use crate::base::bypass::Bypass;
use crate::base::cancel::Cancelled;
use crate::base::os::Env;
use crate::inputs::view::View;

pub struct Site<'a> {
    pub view: View<'a>,
    /// The caller's environment, with what nvcc adds for its tools.
    pub tool_env: &'a Env,
    /// A directory for files that nobody will read.
    pub scratch: &'a Path,
    pub probes: &'a Probes,
    pub cancelled: Cancelled<'a>,
    /// Runs a program in the caller's directory.
    pub ask: &'a dyn Fn(&Query) -> Result<Reply, Bypass>,
}

pub struct Query<'a> {
    pub program: &'a Path,
    /// With the name that the program is called by first.
    pub argv: &'a [BString],
    pub env: &'a Env,
}

pub struct Reply {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}
