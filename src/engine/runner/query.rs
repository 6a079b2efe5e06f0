//! Runs a program that is only asked about itself, such as nvcc for its dry run. It takes no slot.

use bstr::ByteSlice;

use crate::base::bypass::{Bypass, Reason};
use crate::engine::call::Call;
use crate::run::process::caller::Caller;
use crate::run::process::child::Process;
use crate::toolchain::{Query, Reply};

pub fn ask(call: &Call, caller: &Caller, query: &Query) -> Result<Reply, Bypass> {
    tracing::debug!("asking {}", bstr::join(" ", query.argv).as_bstr());
    let process = Process {
        program: query.program,
        argv: query.argv,
        cwd: call.cwd(),
        env: query.env,
        inherited: &[],
    };
    let finished = process.run(caller, call.cancelled)?;
    let finished = finished.ok_or_else(|| Reason::Fault.because("the call was cancelled"))?;
    if finished.ran_out_of_something() {
        let last_line = finished.stderr.lines().next_back().unwrap_or_default();
        return Err(Reason::Rejected.at(last_line));
    }
    Ok(Reply {
        succeeded: finished.status.success(),
        stdout: finished.stdout,
        stderr: finished.stderr,
    })
}
