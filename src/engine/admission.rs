//! This file refuses the calls that this engine cannot answer, even if they have a record.

use std::path::Path;

use bstr::{BStr, ByteSlice};
use nix::unistd::Pid;

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::as_path;
use crate::inputs::per_process;
use crate::plan::{Call, CommandLine, Detour, OWN_CWD, Request, variables};
use crate::run::process::jobserver;

/// Refuses a request before a driver reads it, because a server must not open an option file such
/// as `/dev/fd/3`.
pub fn check_request(request: &Request, caller: Pid) -> Result<(), Detour> {
    if caller != Pid::this() && names_per_process_paths(request) {
        return Err(Detour::ToCallersProcess);
    }
    Ok(variables::check(&request.env)?)
}

pub fn check_call(call: &Call) -> Result<(), Detour> {
    let (request, command_line) = (call.request, call.command_line);
    let mut words = command_line.words.iter();
    let has_per_process_path = words.any(|word| per_process::is_named_in(word));
    // The linker writes the output itself, so it must be the caller's child.
    if call.is_in_server() && (command_line.links || has_per_process_path) {
        return Err(Detour::ToCallersProcess);
    }
    check_descriptors(command_line, request)?;
    // Tools that find no jobserver warn or fail, and the keys hold only for tools that find one.
    if command_line.needs_jobserver && !jobserver::works_for_tools(call.caller, &request.env) {
        let detail = "--jobserver, but the build gives no jobserver";
        return Err(Reason::UnsupportedOption.because(detail).into());
    }
    Ok(())
}

/// The values of the variables that can name a tool or an input.
fn paths_in_variables(request: &Request) -> impl Iterator<Item = &BStr> {
    let names = variables::OF_THE_PLAN.iter().chain(variables::OF_TOOLS);
    let names = names.chain(&["PATH", "LD_LIBRARY_PATH", "TMPDIR"]);
    names.filter_map(|name| request.env.get(name))
}

fn names_per_process_paths(request: &Request) -> bool {
    let pwd = request
        .env
        .get("PWD")
        .filter(|pwd| as_path(pwd) != Path::new(OWN_CWD));
    let words = request
        .args
        .iter()
        .chain([&request.program])
        .map(|word| word.as_bstr());
    let mut texts = words.chain(paths_in_variables(request)).chain(pwd);
    texts.any(|text| per_process::is_named_in(text)) || !as_path(&request.cwd).is_absolute()
}

/// A descriptor can be a pipe, whose content goes to whichever program reads it first, and stages
/// have no standard input. So a descriptor is accepted only as an output, which the shim writes.
fn check_descriptors(command_line: &CommandLine, request: &Request) -> Result<(), Bypass> {
    let is_output = |word: &BStr| command_line.outputs().any(|path| word.ends_with(path));
    let words = command_line.words.iter().map(|word| word.as_bstr());
    let mut inputs = words
        .filter(|word| !is_output(word))
        .chain(paths_in_variables(request));
    match inputs.find(|text| per_process::names_descriptor(text)) {
        Some(text) => Err(Reason::SpecialFile.at(text)),
        None => Ok(()),
    }
}
