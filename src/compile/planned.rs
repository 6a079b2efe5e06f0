//! Asks nvcc for its plan, and gathers what stays the same however often the stages run.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::call::{Call, Compiler, Link, Messages, Stop, read_regular_file};
use super::tools::{self, Identity};
use crate::bypass::{Bypass, Reason};
use crate::digest::Digest;
use crate::exec::caller::Caller;
use crate::exec::process::Process;
use crate::inputs::observer::Observer;
use crate::nvcc::dryrun::{DryRun, Line};
use crate::nvcc::plan::{Arg, Plan};
use crate::nvcc::ptxas;
use crate::os::{Env, as_bytes, as_path, concat};
use crate::wire::LinkCommand;

pub struct Planned<'a> {
    pub call: &'a Call<'a>,
    pub caller: Caller,
    pub scratch: TempDir,
    pub plan: Plan,
    /// The caller's environment, with what nvcc adds for its tools.
    pub env: Env,
    /// nvcc's own warnings.
    pub warnings: Messages,
    /// One for each stage.
    pub identities: Vec<Identity<'a>>,
    /// The files that the plan came from.
    pub observed: Observer<'a>,
    /// The PTX of a direct call of ptxas.
    pub given: Option<Vec<u8>>,
}

/// What decides a call's fate even if it has a record.
pub fn check_before_planning(call: &Call, caller: Pid) -> Result<(), Stop> {
    if let Some(directory) = call
        .request
        .env
        .non_empty("TMPDIR")
        .filter(|directory| !call.cwd().join(as_path(directory)).is_dir())
    {
        return Err(Reason::Rejected
            .because(format_args!("TMPDIR is no directory: {directory}"))
            .into());
    }
    let invocation = &call.invocation;
    let is_linker_input = |operand: &BString| {
        [".o", ".a", ".so", ".obj"]
            .iter()
            .any(|ending| operand.ends_with_str(ending))
    };
    match invocation.links {
        true if invocation.operands.iter().all(is_linker_input) => {
            Err(Reason::NotACompile.because("there is no source").into())
        }
        // The linker writes the output itself, so it must be the caller's child.
        true if caller != Pid::this() => Err(Stop::InProcess),
        _ => Ok(()),
    }
}

impl<'a> Planned<'a> {
    pub fn new(call: &'a Call<'a>, caller: Caller) -> Result<Self, Stop> {
        let mut this = Self {
            call,
            caller,
            scratch: make_scratch(&call.request.env)?,
            plan: Plan::default(),
            env: call.request.env.clone(),
            warnings: Messages::default(),
            identities: Vec::new(),
            observed: Observer::new(call.view()),
            given: None,
        };
        match call.request.compiler {
            Compiler::Nvcc => this.ask_nvcc()?,
            Compiler::Ptxas => this.plan_ptxas()?,
        }
        this.identities = tools::identify(&this)?;
        Ok(this)
    }

    fn ask_nvcc(&mut self) -> Result<(), Stop> {
        let (call, mut env) = (self.call, self.env.clone());
        self.observe_nvcc()?;
        // Not the scratch directory itself: a cache around gcc may start a server here, which would outlive it.
        let temporary = [
            self.scratch.path().parent().unwrap_or(self.scratch.path()),
            self.scratch.path(),
        ]
        .map(as_bytes);
        env.set("TMPDIR", temporary[0]);
        for (path, text) in &call.invocation.option_files {
            if self.observed.file(path) != Some(Digest::of(text)) {
                self.observed
                    .doubt(format!("{path} changed during the compile"));
            }
        }
        // With more threads the dry run is full of redirections. The last value counts.
        if call.invocation.overrides_threads {
            env.set(
                "NVCC_APPEND_FLAGS",
                concat(&[
                    env.get("NVCC_APPEND_FLAGS").unwrap_or_default(),
                    b" --threads 1",
                ]),
            );
        }
        let argv = [
            &[call.request.program.clone(), "--dryrun".into()],
            &call.invocation.args[..],
        ]
        .concat();
        let process = Process {
            program: as_path(&call.request.program),
            argv: &argv,
            cwd: call.cwd(),
            env: &env,
        };
        let finished = process
            .run(&self.caller, call.cancelled)?
            .ok_or(Stop::Cancelled)?;
        if !finished.status.success() {
            return Err(Reason::Rejected
                .at(finished.stderr.lines().next_back().unwrap_or_default())
                .into());
        }
        let [theirs, ours] = temporary.map(|directory| concat(&[directory, b"/tmpxft_"]));
        let DryRun {
            variables,
            lines,
            mut warnings,
        } = DryRun::parse(&finished.stderr.replace(theirs, ours))?;
        if call.invocation.overrides_threads && call.invocation.threads.last() != Some(&1) {
            let ours = warnings
                .lines_with_terminator()
                .find(|line| line.contains_str("option 'threads'"))
                .unwrap_or_default()
                .to_vec();
            warnings = warnings.replacen(ours, "", 1).into();
        }
        let here = variables
            .get("_HERE_")
            .ok_or_else(|| Reason::UnknownCompiler.because("nvcc does not say where it is"))?;
        self.observed.tool(&concat(&[here, b"/nvcc.profile"]));
        variables
            .0
            .iter()
            .for_each(|(name, value)| self.env.set(name, value));
        self.warnings = Messages::new(&finished.stdout, &warnings);
        self.plan = Plan::new(lines, as_bytes(self.scratch.path()), call.invocation.links)?;
        Ok(())
    }

    /// A script in nvcc's place could do anything around it. Debian's only hands over.
    fn observe_nvcc(&mut self) -> Result<(), Bypass> {
        let program = &self.call.request.program;
        self.observed.tool(program);
        if !crate::os::is_script(as_path(program)) {
            return Ok(());
        }
        let script = read_regular_file(self.call.cwd(), program)?;
        let commands: Vec<_> = script
            .lines()
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty() && !line.starts_with(b"#"))
            .collect();
        let handed_to = || {
            let [command] = commands[..] else { return None };
            let words = crate::words::of_shell_line(
                command.strip_prefix(b"exec ")?.strip_suffix(b" \"$@\"")?,
            )?;
            words
                .first()
                .filter(|real| {
                    words.len() == 1
                        && real.starts_with(b"/")
                        && !crate::os::is_script(as_path(real))
                })
                .cloned()
        };
        self.observed.tool(&handed_to().ok_or_else(|| {
            Reason::UnknownCompiler.because(format_args!("{program} is a script"))
        })?);
        Ok(())
    }

    fn plan_ptxas(&mut self) -> Result<(), Bypass> {
        let (request, cwd) = (self.call.request, self.call.cwd());
        let is_ptx = |path: &[u8]| {
            path.ends_with(b".ptx")
                || read_regular_file(cwd, path).is_ok_and(|text| ptxas::looks_like_ptx(&text))
        };
        self.plan = ptxas::plan(&request.program, &request.args, is_ptx)?;
        self.given = Some(read_regular_file(cwd, &self.plan.files[0].path)?);
        Ok(())
    }

    /// A digest of the plan, if it depends on things that only asking again reveals: the GPU, the CPU, or what a
    /// wrapper around the host compiler does.
    pub fn volatile_signature(&self) -> Option<Digest> {
        let hosts = || {
            self.identities
                .iter()
                .filter_map(|identity| identity.host.as_ref())
        };
        let asks_gpu = self
            .call
            .invocation
            .words
            .iter()
            .any(|word| word == "native" || word.ends_with(b"=native"));
        (asks_gpu || hosts().any(|host| host.is_wrapped || host.traits.is_volatile)).then(|| {
            let spell = |arg: &Arg| {
                if let Arg::Text(text) = arg {
                    self.call.bases.portable(text)
                } else {
                    BString::default()
                }
            };
            let args = self
                .plan
                .stages
                .iter()
                .flat_map(|stage| &stage.args)
                .map(spell);
            let warnings = self.warnings.0.iter().map(|(_, text)| text.clone());
            let tools = self
                .identities
                .iter()
                .map(|identity| identity.fields.key("tool").0.into());
            Digest::of_parts(
                args.chain(warnings)
                    .chain(tools)
                    .chain(hosts().map(|host| host.signature.0.into())),
            )
        })
    }

    pub fn into_link(self) -> Option<Link> {
        (!self.plan.link.is_empty()).then_some(Link {
            commands: self
                .plan
                .link
                .into_iter()
                .filter_map(link_command)
                .collect(),
            env: self.env,
            _scratch: self.scratch,
        })
    }
}

fn link_command(line: Line) -> Option<LinkCommand> {
    match line {
        Line::Command(argv) => Some(LinkCommand::Run(argv)),
        Line::Archive { compiler, args } => Some(LinkCommand::Archive { compiler, args }),
        Line::Depfile(_) => None,
    }
}

/// The path goes through nvcc's shell lines and into generated C, so it must be plain.
fn make_scratch(env: &Env) -> Result<TempDir, Bypass> {
    let is_plain = |path: &&bstr::BStr| {
        path.starts_with(b"/")
            && path.len() < 1000
            && path
                .iter()
                .all(|&byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
    };
    let parent: PathBuf = env
        .get("TMPDIR")
        .filter(is_plain)
        .map_or("/tmp".into(), |path| as_path(path).components().collect());
    let made = tempfile::Builder::new()
        .prefix("nvcache-")
        .rand_bytes(8)
        .tempdir_in(&parent);
    made.map_err(|error| {
        Reason::Fault.because(format_args!(
            "cannot write to {}: {error}",
            parent.display()
        ))
    })
}
