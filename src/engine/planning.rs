//! Asks the compiler for its plan, and identifies the programs that the plan runs.

use std::path::Path;

use bstr::{BString, ByteSlice};
use nix::unistd::Pid;

use super::artifact::Artifact;
use super::call::Call;
use super::planned::Planned;
use super::runner;
use super::stop::Detour;
use crate::base::bypass::{Bypass, Reason};
use crate::base::digest::Digest;
use crate::base::os::{self, as_bytes, as_path, concat};
use crate::host::dependencies::Dialect;
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::nvcc::dryrun::DryRun;
use crate::nvcc::plan::{Arg, Plan};
use crate::nvcc::{host_plan, ptxas};
use crate::plan::{Compiler, Messages};
use crate::run::process::caller::Caller;
use crate::toolchain::{self, Probes, Query, Site, Wrapper};

/// With this set, a link to nvcache only hands over. nvcc and wrappers may run gcc through one.
const DISABLING_VARIABLE: &str = "NVCACHE_DISABLE";

pub fn plan(call: &Call, probes: &Probes) -> Result<Planned, Detour> {
    let request = call.request;
    let caller = Caller::of(call.caller, request.umask, call.terminal);
    let caller = caller.ok_or(Detour::ToCallersProcess)?;
    check_headroom(&caller)?;
    let mut planned = Planned {
        caller,
        scratch: runner::make_scratch(&request.env)?,
        plan: Plan::default(),
        tools: Vec::new(),
        env: request.env.clone(),
        warnings: Messages::default(),
        observed: Default::default(),
        inputs: Vec::new(),
    };
    planned.env.set(DISABLING_VARIABLE, "1");
    match request.compiler {
        Compiler::Nvcc => plan_nvcc(call, probes, &mut planned)?,
        Compiler::Ptxas => plan_ptxas(call, &mut planned)?,
        Compiler::Host => plan_host_compile(call, &mut planned)?,
    }
    read_inputs(call, &mut planned)?;
    let stages = planned.plan.stages.iter();
    let names: Vec<&str> = stages.map(|stage| stage.tool.name()).collect();
    tracing::debug!("the plan is: {}", names.join(", "));

    // What a tool says of itself is parsed, so it must have no colours.
    let mut without_terminal = planned.caller.clone();
    without_terminal.terminal = None;
    let site = Site {
        view: call.view(),
        tool_env: &planned.env,
        scratch: planned.scratch.path(),
        probes,
        cancelled: call.cancelled,
        ask: &|query| runner::ask(call, &without_terminal, query),
    };
    planned.tools = toolchain::identify(&site, &planned.plan)?;
    complete_host_compile(call, &mut planned)?;
    Ok(planned)
}

/// Reads the plan's inputs, and notes them and the option files for the record.
fn read_inputs(call: &Call, planned: &mut Planned) -> Result<(), Bypass> {
    let mut observer = Observer::new(call.view());
    observer.merge(&planned.observed);
    for (path, text) in &call.invocation.option_files {
        observer.expect_file(path, Digest::of(text));
    }
    for &file in &planned.plan.inputs {
        let path = &planned.plan.files[file].path;
        let content = Artifact::new(read_regular_file(call.cwd(), path)?);
        // A direct call of ptxas has no record.
        if call.request.compiler == Compiler::Nvcc {
            observer.expect_file(path, content.digest);
        }
        planned.inputs.push((file, content));
    }
    planned.observed = observer.finish();
    Ok(())
}

/// Near a limit on processes or descriptors, nvcache must not take what the build needs.
fn check_headroom(caller: &Caller) -> Result<(), Detour> {
    let headroom = caller.headroom();
    if caller.pid != Pid::this() && !headroom.allows_a_server() {
        return Err(Detour::ToCallersProcess);
    }
    if !headroom.allows_stages() {
        let cause = "the limit on processes or open files is nearly reached";
        return Err(Reason::Fault.because(cause).into());
    }
    Ok(())
}

fn plan_nvcc(call: &Call, probes: &Probes, planned: &mut Planned) -> Result<(), Bypass> {
    let site = Site {
        view: call.view(),
        tool_env: &planned.env,
        scratch: planned.scratch.path(),
        probes,
        cancelled: call.cancelled,
        ask: &|query| runner::ask(call, &planned.caller, query),
    };
    let mut observer = Observer::new(call.view());
    observer.merge(&toolchain::nvcc::observe_program(
        &site,
        &call.request.program,
    )?);

    let scratch = planned.scratch.path();
    let (dry_run, stdout) = ask_for_dry_run(call, &planned.caller, scratch)?;
    toolchain::nvcc::observe_profile(&mut observer, &dry_run.variables)?;

    planned.observed = observer.finish();
    for (name, value) in &dry_run.variables.0 {
        planned.env.set(name, value);
    }
    planned.warnings = Messages::new(&stdout, &users_warnings(call, &dry_run.warnings));
    planned.plan = Plan::new(dry_run.lines, as_bytes(scratch), call.invocation.links)?;
    host_plan::prepare_for_side_files(&mut planned.plan)?;
    check_reread_outputs(call, &planned.plan)?;
    toolchain::nvcc::check_version(&planned.plan)
}

/// A file such as `/dev/null` does not give back what was written to it.
fn check_reread_outputs(call: &Call, plan: &Plan) -> Result<(), Bypass> {
    for output in plan.reread_outputs() {
        let path = call.cwd().join(as_path(&output.path));
        if os::names_descriptor(&path) || (path.exists() && !path.is_file()) {
            return Err(Reason::SpecialFile.at(&output.path));
        }
    }
    Ok(())
}

/// Returns the dry run, with its temporary files placed in `scratch`, and nvcc's standard output.
fn ask_for_dry_run(
    call: &Call,
    caller: &Caller,
    scratch: &Path,
) -> Result<(DryRun, Vec<u8>), Bypass> {
    // nvcc runs gcc even in a dry run. A cache around gcc may then start a server, which would
    // outlive the scratch directory if that were its `TMPDIR`.
    let temporary = as_bytes(scratch.parent().unwrap_or(scratch));
    let mut env = call.request.env.clone();
    env.set("TMPDIR", temporary);
    env.set(DISABLING_VARIABLE, "1");
    // With more threads the dry run is full of redirections. The last value counts.
    if call.invocation.overrides_threads {
        let appended = env.get("NVCC_APPEND_FLAGS").unwrap_or_default();
        let appended = concat(&[appended, b" --threads 1"]);
        env.set("NVCC_APPEND_FLAGS", appended);
    }
    let mut argv = vec![call.request.program.clone(), "--dryrun".into()];
    argv.extend_from_slice(&call.invocation.args);
    let query = Query {
        program: as_path(&call.request.program),
        argv: &argv,
        env: &env,
    };
    let reply = runner::ask(call, caller, &query)?;
    if !reply.succeeded {
        let last_line = reply.stderr.lines().next_back().unwrap_or_default();
        return Err(Reason::Rejected.at(last_line));
    }

    let nvccs_prefix = concat(&[temporary, b"/tmpxft_"]);
    let our_prefix = concat(&[as_bytes(scratch), b"/tmpxft_"]);
    let dry_run = DryRun::parse(&reply.stderr.replace(nvccs_prefix, our_prefix))?;
    Ok((dry_run, reply.stdout))
}

/// nvcc warns when `--threads` changes its value. One such warning is about the `--threads 1` that
/// the dry run added.
fn users_warnings(call: &Call, warnings: &[u8]) -> Vec<u8> {
    let invocation = &call.invocation;
    let changed_threads = invocation.overrides_threads && invocation.threads.last() != Some(&1);
    let mut lines = warnings.lines_with_terminator();
    match lines.find(|line| line.contains_str("option 'threads'")) {
        Some(added) if changed_threads => warnings.replacen(added, "", 1),
        _ => warnings.to_vec(),
    }
}

fn plan_ptxas(call: &Call, planned: &mut Planned) -> Result<(), Bypass> {
    let read = |path: &[u8]| read_regular_file(call.cwd(), path);
    let is_ptx = |path: &[u8]| {
        path.ends_with(b".ptx") || read(path).is_ok_and(|text| ptxas::looks_like_ptx(&text))
    };
    planned.plan = ptxas::plan(&call.request.program, &call.request.args, is_ptx)?;
    Ok(())
}

fn plan_host_compile(call: &Call, planned: &mut Planned) -> Result<(), Bypass> {
    let program = &call.request.program;
    if toolchain::is_opaque_script(as_path(program)) {
        return Err(hidden_by_wrapper(call));
    }
    if let Some(compile) = &call.host_compile {
        planned.plan = host_plan::of_compile(program, compile)?;
    }
    Ok(())
}

/// Finishes the plan of a direct call of gcc or clang, now that it is known which of them that is.
fn complete_host_compile(call: &Call, planned: &mut Planned) -> Result<(), Bypass> {
    let Some((compile, host)) = call
        .host_compile
        .as_ref()
        .zip(planned.tools[0].host.as_ref())
    else {
        return Ok(());
    };
    if host.wrapper == Wrapper::Opaque {
        return Err(hidden_by_wrapper(call));
    }
    let dialect = if host.is_clang {
        Dialect::Clang
    } else {
        Dialect::Gcc
    };
    host_plan::add_depfile(&mut planned.plan, compile, dialect)
}

fn hidden_by_wrapper(call: &Call) -> Bypass {
    let program = &call.request.program;
    Reason::UnknownCompiler.because(format!(
        "nvcache cannot tell what {program} does without running it"
    ))
}

/// A digest of the plan, if the plan can change though no file does. That is so when it depends on
/// the GPU, on the CPU, or on what a wrapper around the host compiler does.
pub fn volatile_signature(call: &Call, planned: &Planned) -> Option<Digest> {
    let hosts = || planned.tools.iter().filter_map(|tool| tool.host.as_ref());
    let is_native = |word: &BString| word == "native" || word.ends_with(b"=native");
    let is_for_this_machine = call.invocation.words.iter().any(is_native)
        || hosts().any(|host| host.traits.targets_this_cpu);
    // The key of a direct call of gcc or clang holds the CPU itself.
    let is_volatile = (is_for_this_machine && call.host_compile.is_none())
        || hosts().any(|host| host.wrapper != Wrapper::None || host.traits.is_volatile);
    if !is_volatile {
        return None;
    }

    let mut parts: Vec<BString> = Vec::new();
    for arg in planned.plan.stages.iter().flat_map(|stage| &stage.args) {
        parts.push(match arg {
            Arg::Text(text) => call.bases.portable(text),
            // The names of temporary files differ from run to run.
            Arg::Path(..) | Arg::Name(_) => BString::default(),
        });
    }
    parts.extend(planned.warnings.0.iter().map(|(_, text)| text.clone()));
    let tools = planned.tools.iter();
    parts.extend(tools.map(|tool| tool.fields.key("tool").0.into()));
    parts.extend(hosts().map(|host| host.signature.0.into()));
    Some(Digest::of_parts(parts))
}
