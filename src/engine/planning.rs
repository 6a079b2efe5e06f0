//! This file has the driver make its plan, and adds what is the same for every compiler.

use bstr::BString;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::driver::{Driver, Site};
use super::identities::Identities;
use crate::base::bypass::{Bypass, Reason};
use crate::base::digest::Digest;
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::plan::{Arg, Artifact, Call, Detour, Plan};
use crate::run::make_scratch;
use crate::run::process::caller::Caller;

/// A tool may run a compiler through a link to nvcache. This variable has that link run the real
/// compiler at once.
const DISABLING_VARIABLE: &str = "NVCACHE_DISABLE";

/// A plan, and what its programs need in order to run.
pub struct Planned {
    pub plan: Plan,
    pub caller: Caller,
    /// The call's own temporary directory.
    pub scratch: TempDir,
}

pub fn plan(call: &Call, driver: &dyn Driver, identities: &Identities) -> Result<Planned, Detour> {
    let caller = Caller::of(call.caller, call.request.umask, call.terminal());
    let caller = caller.ok_or(Detour::ToCallersProcess)?;
    check_headroom(&caller)?;
    let scratch = make_scratch(&call.temporary_directory())?;
    let mut env = call.request.env.clone();
    env.set(DISABLING_VARIABLE, "1");
    let mut plan = driver.plan(Site {
        call,
        view: call.view(),
        env: &env,
        scratch: scratch.path(),
        identities,
        caller: &caller,
    })?;
    read_inputs(call, &mut plan)?;
    let names: Vec<&str> = plan.stages.iter().map(|stage| stage.tool.name).collect();
    tracing::debug!("the plan is: {}", names.join(", "));
    Ok(Planned {
        plan,
        caller,
        scratch,
    })
}

/// Reads the files that no stage writes, and makes the record depend on them and on the option files.
fn read_inputs(call: &Call, plan: &mut Plan) -> Result<(), Bypass> {
    let mut observer = Observer::new(call.view());
    observer.merge(&plan.observed);
    for (path, text) in &call.command_line.option_files {
        observer.expect_file(path, Digest::of(text));
    }
    for file in plan.read_files() {
        let is_read = plan.inputs.iter().any(|(known, _)| *known == file);
        if is_read || plan.producer(file).is_some() {
            continue;
        }
        let path = &plan.files[file].path;
        let content = Artifact::new(read_regular_file(call.cwd(), path)?);
        if call.command_line.has_record {
            observer.expect_file(path, content.digest());
        }
        plan.inputs.push((file, content));
    }
    plan.observed = observer.finish();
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

/// A digest of the plan, if the plan can change though no file does. That is so when it depends on
/// the GPU, on the CPU, or on what a wrapper around a tool does.
pub fn volatile_signature(call: &Call, plan: &Plan) -> Option<Digest> {
    if !plan.is_for_this_machine && !plan.tools.iter().any(|tool| tool.is_volatile) {
        return None;
    }
    let args = plan.stages.iter().flat_map(|stage| &stage.args);
    // The names of temporary files differ from run to run.
    let portable = |arg: &Arg| call.bases.portable(arg.text().map_or(b"", |text| text));
    let mut parts: Vec<BString> = args.map(portable).collect();
    parts.extend(plan.warnings.0.iter().map(|(_, text)| text.clone()));
    let tools = plan.tools.iter().map(|tool| tool.fields.key("tool"));
    parts.extend(tools.map(|digest| digest.0.into()));
    let searches = plan.tools.iter().filter_map(|tool| tool.headers.as_ref());
    parts.extend(searches.map(|search| search.signature.0.into()));
    Some(Digest::of_parts(parts))
}
