//! This file runs a program that is only asked about itself. Such a run takes no slot.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::process::caller::Caller;
use super::process::child::Process;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::Env;
use crate::plan::Call;

pub struct Query<'a> {
    pub program: &'a Path,
    /// The first word is the name that the program is called by.
    pub argv: &'a [BString],
    pub env: &'a Env,
    /// The user gets to see what the program prints. Otherwise that is parsed, and must have no
    /// colours.
    pub has_terminal: bool,
}

pub struct Answered {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub fn ask(call: &Call, caller: &Caller, query: &Query) -> Result<Answered, Bypass> {
    tracing::debug!("asking {}", bstr::join(" ", query.argv).as_bstr());
    let process = Process {
        program: query.program,
        argv: query.argv,
        cwd: call.cwd(),
        env: query.env,
        inherited: &[],
    };
    let mut caller = caller.clone();
    caller.terminal = caller.terminal.filter(|_| query.has_terminal);
    let finished = process.run(&caller, call.cancelled)?;
    let finished = finished.ok_or_else(|| Reason::Fault.because("the call was cancelled"))?;
    if finished.ran_out_of_something() {
        let last_line = finished.stderr.lines().next_back().unwrap_or_default();
        return Err(Reason::Rejected.at(last_line));
    }
    Ok(Answered {
        succeeded: finished.status.success(),
        stdout: finished.stdout,
        stderr: finished.stderr,
    })
}
