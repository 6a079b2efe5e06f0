//! Runs one job, in a slot here or on the remote executor.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, Mutex};

use crate::wire::Running;
use bstr::{BString, ByteSlice};

use super::board::{Artifact, State};
use super::call::{Messages, Stop};
use super::graph::Step;
use super::hints::Cost;
use super::workspace::{Job, Layout, Workspace};
use crate::bypass::Reason;
use crate::exec::late_file::LateFile;
use crate::exec::process::{Finished, Process};
use crate::exec::remote::{self, RemoteJob};
use crate::exec::slots::Need;
use crate::inputs::digests::Stamp;
use crate::key;
use crate::nvcc::plan::FileId;
use crate::os::{Env, as_path, lock};
use crate::report::{self, StageEvent, StageOutcome};
use crate::store::RemoteFault;

/// Under `auto`, a stage that last took less than this is not worth the trip.
const SHORT_MILLIS: u64 = 1000;

#[derive(Clone)]
pub struct Product {
    pub files: Vec<(FileId, Arc<Artifact>)>,
    pub messages: Messages,
}

pub struct Ran {
    pub product: Product,
    pub millis: u64,
}

impl Step<'_> {
    /// `early` gets the product while the slot is still held, so that the next stage on the longest path can take it.
    pub fn execute(
        &self,
        job: &Job,
        outcome: StageOutcome,
        early: &dyn Fn(&Product),
    ) -> Result<Ran, Stop> {
        if let Some(ran) = self.execute_remotely(job) {
            early(&ran.product);
            return Ok(ran);
        }
        let mut need = Need {
            memory: self.build.hints.cost(self.stage).memory,
            alone: false,
        };
        loop {
            self.set_state(State::Needs(Vec::new()));
            let slot = self
                .build
                .share
                .acquire(
                    need,
                    || self.build.board.is_outranked(self.index),
                    self.cancelled,
                )
                .ok_or(Stop::Cancelled)?;
            self.set_state(State::Running);
            let workspace = Workspace::new(self, job)?;
            let ((cwd, env), argv) = (workspace.place(self), workspace.layout.argv());
            let process = Process {
                program: &self.program_of(job),
                argv: &argv,
                cwd: &cwd,
                env: &env,
            };
            tracing::debug!(?argv, extra = slot.is_extra, "running");
            let run = || {
                self.run_feeding(
                    &process,
                    job.awaited.map(|file| (file, workspace.layout.path(file))),
                )
            };
            let (finished, event) =
                self.tracked(job, if slot.is_extra { "extra" } else { "local" }, run);
            self.set_state(State::Needs(Vec::new()));
            let finished = finished?.ok_or(Stop::Cancelled)?;
            let messages = Messages::new(&finished.stdout, &finished.stderr);
            match (killed_by(&finished), finished.status.code().unwrap_or(1)) {
                (Some(signal), _) if slot.is_extra && signal == "SIGKILL" => {
                    self.call.warn(format!(
                        "{} was killed by {signal}, perhaps for memory; running it again alone",
                        job.name
                    ));
                    need.alone = true;
                    self.build.board.note_rerun();
                }
                (Some(signal), _) => {
                    return Err(Reason::Killed
                        .because(format_args!("{} was killed by {signal}", job.name))
                        .into());
                }
                (None, 0) => {
                    let product = workspace.collect(messages)?;
                    early(&product);
                    return Ok(self.note_run(
                        job,
                        product,
                        StageEvent { outcome, ..event },
                        finished.peak_memory,
                    ));
                }
                (None, status) => {
                    let unclear = || Reason::Rejected.because(format_args!("{} failed", job.name));
                    // nvcc, with fewer files in flight, may still have room.
                    let has_room = !messages.mention(b"No space left on device");
                    let removes_outputs = workspace
                        .removed_outputs()
                        .filter(|_| has_room)
                        .ok_or_else(unclear)?;
                    return Err(Stop::Failed {
                        status: status as u8,
                        messages: workspace.layout.portable_messages(messages),
                        removes_outputs,
                    });
                }
            }
        }
    }

    /// `None` if the run was cancelled, or may not have got the awaited file whole.
    fn run_feeding(
        &self,
        process: &Process,
        awaited: Option<(FileId, BString)>,
    ) -> io::Result<Option<Finished>> {
        let (caller, board) = (&self.build.planned.caller, &self.build.board);
        let Some((file, path)) = awaited else {
            return process.run(caller, self.cancelled);
        };
        let late = Mutex::new(LateFile::new(as_path(&path))?);
        // A stage that must run alone would wait for this one's slot, and this one for that stage.
        let feed = || {
            let content = board.file(file).map(|input| &input.bytes[..]);
            (content.is_some() || !board.has_rerun()) && lock(&late).offer(content).is_ok()
        };
        let finished = process.run(caller, &|| (self.cancelled)() || !feed())?;
        Ok(finished.filter(|_| lock(&late).is_filled()))
    }

    /// A job may borrow the program of another stage.
    fn program_of(&self, job: &Job) -> std::path::PathBuf {
        let index = self
            .plan
            .stages
            .iter()
            .position(|stage| stage.program == job.stage.program)
            .unwrap_or(self.index);
        self.build.planned.identities[index].program.clone()
    }

    fn tracked<T>(&self, job: &Job, place: &str, work: impl FnOnce() -> T) -> (T, StageEvent) {
        let mut event = StageEvent {
            tool: job.name.into(),
            target: job.stage.target(),
            start: report::now(),
            ..StageEvent::default()
        };
        let running = Running {
            source: self.build.source().to_string(),
            stage: event.name(),
            place: place.into(),
            start: event.start,
        };
        lock(&self.call.engine.running).push(running.clone());
        let result = work();
        lock(&self.call.engine.running).retain(|other| *other != running);
        event.micros = report::now().saturating_sub(event.start);
        (result, event)
    }

    fn note_run(&self, job: &Job, product: Product, event: StageEvent, memory: u64) -> Ran {
        let millis = event.micros / 1000;
        let mut log = lock(&self.build.log);
        if job.name == self.stage.tool.name() {
            self.build.hints.record(self.stage, Cost { millis, memory });
            log.total_millis += millis;
        }
        log.events.push(event);
        Ran { product, millis }
    }

    /// `None` whenever the job should run here, which includes every failure over there.
    fn execute_remotely(&self, job: &Job) -> Option<Ran> {
        let (config, identity) = (self.call.config, &self.build.planned.identities[self.index]);
        let is_short = self
            .build
            .hints
            .recorded(self.stage)
            .is_some_and(|cost| cost.millis < SHORT_MILLIS);
        let env = &self.build.planned.env;
        if !job.can_run_remotely
            || identity.names_files
            || env.get("LD_PRELOAD").is_some()
            || (is_short && !config.executor_always)
        {
            return None;
        }
        let executor = self.call.engine.executors.get(config)?;
        let layout = Layout::new(self, job, remote::WORK_DIRECTORY.as_bytes());
        let names = key::env::OF_TOOLS
            .iter()
            .chain(key::env::OF_MESSAGES)
            .copied()
            .chain(config.extra_env.iter().map(String::as_str));
        let remote_job = RemoteJob {
            program: &identity.program,
            data_files: &identity.data_files,
            args: layout.argv().split_off(1),
            local_env: env,
            env: Env(names
                .filter_map(|name| Some((name.into(), env.get(name)?.into())))
                .collect()),
            inputs: layout.inputs().collect(),
            outputs: job
                .kept(self.plan)
                .into_iter()
                .map(|file| layout.path(file))
                .collect(),
            digest_of: &|path| self.call.engine.digests.of(path, Stamp::of(path)?),
        };
        self.set_state(State::Running);
        let (result, event) =
            self.tracked(job, "remote", || executor.run(&remote_job, self.cancelled));
        self.set_state(State::Needs(Vec::new()));
        let mut finished = match result {
            Ok(finished) => finished?,
            Err(RemoteFault::Resting) => return None,
            Err(RemoteFault::New(fault)) => {
                self.call.warn(fault.clone());
                lock(&self.build.log).executor_fault = Some(fault);
                return None;
            }
        };
        // Over there they went to no terminal.
        let messages = Messages::new(&finished.stdout, &finished.stderr);
        if !messages.is_empty()
            && self.call.request.terminal.is_some()
            && self.stage.tool != crate::nvcc::plan::Tool::Ptxas
        {
            return None;
        }
        let product = layout
            .collect(messages, |path| finished.outputs.remove(path))
            .ok()?;
        Some(self.note_run(
            job,
            product,
            StageEvent {
                outcome: StageOutcome::Remote,
                ..event
            },
            0,
        ))
    }
}

/// The signal that ended the tool or, by the driver's report, the compiler behind it.
fn killed_by(finished: &Finished) -> Option<&'static str> {
    let reports = |text: &str| !finished.status.success() && finished.stderr.contains_str(text);
    // A wrapper's shell reports its child's signal as a status.
    let signal = finished.status.signal().or(finished
        .status
        .code()
        .filter(|code| (129..160).contains(code))
        .map(|code| code - 128));
    match signal {
        Some(number) => Some(
            nix::sys::signal::Signal::try_from(number).map_or("a signal", |signal| signal.as_str()),
        ),
        None if reports("Killed signal terminated program")
            || reports("unable to execute command: Killed") =>
        {
            Some("SIGKILL")
        }
        None => reports("signal terminated program").then_some("a signal"),
    }
}
