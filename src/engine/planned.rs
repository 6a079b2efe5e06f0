//! All that planning finds out about a call. It stays the same however often the stages run.

use bstr::{BString, ByteSlice};
use tempfile::TempDir;

use super::artifact::Files;
use super::call::Call;
use crate::base::os::Env;
use crate::inputs::observer::Observations;
use crate::nvcc::plan::Plan;
use crate::plan::Messages;
use crate::run::process::caller::Caller;
use crate::toolchain::Identity;

pub struct Planned {
    pub plan: Plan,
    /// The identity of each stage's program, in the order of the stages.
    pub tools: Vec<Identity>,
    /// The caller's environment, with what nvcc adds for its tools.
    pub env: Env,
    /// The warnings of nvcc itself.
    pub warnings: Messages,
    /// The files that the plan came from.
    pub observed: Observations,
    /// The contents of the plan's inputs.
    pub inputs: Files,
    pub caller: Caller,
    /// The call's own temporary directory.
    pub scratch: TempDir,
}

impl Planned {
    /// What the call compiles, for reports and for `clear --source`.
    pub fn source(&self, call: &Call) -> BString {
        call.source().unwrap_or_else(|| self.kernel_name())
    }

    /// The first kernel of a direct call of ptxas. Run-time compilers name their files at random,
    /// so this name stands for the files in reports.
    pub fn kernel_name(&self) -> BString {
        let ptx = self.inputs.first().map_or(&[][..], |(_, ptx)| &ptx.bytes);
        let Some((_, entry)) = ptx.split_once_str(".entry ") else {
            return "ptx".into();
        };
        let end = entry.find_byteset("( \t\r\n").unwrap_or(entry.len());
        entry[..end].into()
    }
}
