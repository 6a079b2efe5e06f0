//! This file starts or forks the process for one action, and takes over the copies that it leaves.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;

use super::attempt::{Attempt, budget};
use super::result::Flaw;
use crate::base::cancel::Cancelled;
use crate::base::os::{as_bytes, as_path, file_name};
use crate::base::procfs::{ProcFile, path_for_others};
use crate::cpp::outline::Border;
use crate::plan::Decision;
use crate::report::{self, KeptProcess};
use crate::run::board::Board;
use crate::run::kept::handle::{Kept, LONGEST_SILENCE, Parsed};
use crate::run::kept::pool::{Goal, Past, Pool, Route, RouteRequest};
use crate::run::kept::protocol::{self, Note, Order};
use crate::run::process::capture::{self, Capture};
use crate::run::process::child::{self, Finished, Process};
use crate::run::process::slots::Slot;
use crate::run::session::{HeaderUse, ProgramRunner};
use crate::run::workspace::Workspace;

/// The tool's stream holds up to this many bytes that the tool has not come to yet.
const LOOK_AHEAD: u64 = 8192;
/// A build is wide if stages of so many sources run already.
const SOURCES_OF_A_WIDE_BUILD: usize = 4;
const ENTANGLED: &str = "the tool opens a file or starts a thread while it parses the headers";

/// One run that is forked, or that is to leave a process to fork.
pub struct Job<'a> {
    runner: &'a ProgramRunner<'a>,
    board: &'a Board,
    pub attempt: Attempt<'a>,
    route: Route<'a>,
    /// The process learns its true names here.
    last_stop: Border,
    pub header_use: HeaderUse,
    /// Why a process that would have been useful is not kept.
    pub shortfall: Option<String>,
}

impl<'a> Job<'a> {
    /// Chooses the route. The run must hold its slot by now, since other runs will wait for it.
    pub fn new(
        runner: &'a ProgramRunner<'a>,
        board: &'a Board,
        attempt: Attempt<'a>,
        slot: &Slot,
        cancelled: Cancelled,
    ) -> Decision<Self> {
        let pool = &runner.resources.pool;
        pool.warden()?;
        slot.idle_during(|| pool.wait_for_coming(&attempt.stops, cancelled));
        let route = pool.route(&RouteRequest {
            stage: attempt.action.label(),
            stops: &attempt.stops,
            least_gain: attempt.least_gain,
            inputs: attempt.other_inputs(board),
            is_in_wide_build: is_wide_build(runner),
        });
        let shortfall = route.is_cut_short.then(|| ENTANGLED.to_owned());
        let from_parent = route.parent.as_ref().map(|parent| parent.parsed.stop);
        let Some(last_stop) = route.goals.last().map(|goal| goal.stop).or(from_parent) else {
            return Err(shortfall.unwrap_or("no process is worth keeping for these headers".into()));
        };
        let header_use = HeaderUse {
            spared_millis: route.parent.as_ref().map(|parent| parent.parsed.cpu_millis),
            kept_bytes: 0,
        };
        Ok(Self {
            runner,
            board,
            attempt,
            route,
            last_stop,
            header_use,
            shortfall,
        })
    }

    fn pool(&self) -> &'a Pool {
        &self.runner.resources.pool
    }

    /// Returns `None` if the run was cancelled.
    pub fn run(
        &mut self,
        workspace: &Workspace,
        cancelled: Cancelled,
    ) -> io::Result<Option<Finished>> {
        let (mut captures, streams) = capture::streams(self.runner.caller.terminal)?;
        let directory = self.write_order(workspace, &streams)?;
        // The path of a socket must be short, and that of the workspace need not be.
        let opened = File::open(&directory)?;
        let listener =
            UnixListener::bind(Path::new(&path_for_others(&opened)).join(protocol::SOCKET_FILE))?;
        listener.set_nonblocking(true)?;

        let pid = match &self.route.parent {
            Some(parent) => {
                for (capture, printed) in captures.iter_mut().zip(&parent.parsed.printed) {
                    capture.bytes.clone_from(printed);
                }
                let forked = parent.fork(&directory);
                drop(streams);
                forked.inspect_err(|_| self.pool().discard(parent))?
            }
            None => self.start(workspace, &directory, streams)?,
        };
        // The parent may now be ended to make room, without waiting for this run.
        self.route.parent = None;
        let finished = child::finish(pid, captures, cancelled, |captures| {
            if let Ok((socket, _)) = listener.accept()
                && let Err(reason) = self.attend(pid, socket, captures)
            {
                self.shortfall = Some(reason);
            }
        });
        self.route.goals.clear();
        finished
    }

    /// Returns the directory that holds the order.
    fn write_order(&self, workspace: &Workspace, streams: &[OwnedFd; 2]) -> io::Result<PathBuf> {
        let layout = &workspace.layout;
        let (cwd, _) = workspace.directory_and_environment();
        let goals = self.route.goals.iter();
        let order = Order {
            cwd: as_bytes(&cwd).to_vec(),
            streams: streams.each_ref().map(|it| path_for_others(it).into()),
            text: layout.path(self.attempt.forking.text).into(),
            stops: goals.map(|goal| goal.stop.offset as u64).collect(),
            names: self
                .attempt
                .command
                .true_names(layout)
                .map_err(io::Error::other)?,
            input_count: self.attempt.command.inputs.len() as u64,
        };
        let mut encoded = Vec::new();
        order.write_to(&mut encoded)?;
        let directory = workspace.make_directory()?;
        fs::write(directory.join(protocol::ORDER_FILE), encoded)?;
        for (stand_in, path) in self.attempt.command.inputs.iter().zip(&order.names) {
            symlink(as_path(path), directory.join(as_path(file_name(stand_in))))?;
        }
        Ok(directory)
    }

    fn start(
        &self,
        workspace: &Workspace,
        directory: &Path,
        streams: [OwnedFd; 2],
    ) -> io::Result<Pid> {
        let (cwd, mut env) = workspace.directory_and_environment();
        env.set(protocol::DIRECTORY_VARIABLE, as_bytes(directory));
        // The tool names its temporary files as it starts, and two forks must not share one.
        env.set("TMPDIR", protocol::OWN_DIRECTORY);
        let process = Process {
            program: &self.attempt.action.program,
            argv: &self.attempt.command.argv,
            cwd: &cwd,
            env: &env,
            inherited: &[],
        };
        let warden = self.pool().warden().map_err(io::Error::other)?;
        warden.spawn(process.describe(self.runner.caller), streams)
    }

    /// Answers a process that has come to its next goal, or has found that it cannot. The process takes
    /// a socket that is closed for a "no".
    fn attend(&mut self, pid: Pid, mut socket: UnixStream, captures: &mut [Capture]) -> Decision {
        let lost = |error: io::Error| format!("the process could not be kept: {error}");
        socket
            .set_read_timeout(Some(LONGEST_SILENCE))
            .map_err(lost)?;
        let note = Note::read_from(&mut socket).map_err(lost)?;
        while capture::read_ready(captures, Duration::ZERO) {}
        if note.is_entangled {
            let mut stops = self.attempt.stops.iter();
            if let Some(next) = stops.find(|stop| stop.offset as u64 + LOOK_AHEAD >= note.offset) {
                self.pool().remember(next, Past::Blocked);
            }
            self.route.goals.clear();
            return Err(ENTANGLED.into());
        }
        let is_reached = |goal: &Goal| goal.stop.offset as u64 == note.offset;
        let index = self.route.goals.iter().position(is_reached);
        let goal = self
            .route
            .goals
            .remove(index.ok_or("the process has stopped elsewhere")?);

        let cpu_millis = note.cpu_millis + self.header_use.spared_millis.unwrap_or(0);
        let kilobytes = ProcFile::status_of(pid).number::<u64>("VmRSS:");
        let bytes = kilobytes.ok_or("the size of the process is not known")? * 1024;
        let facts = KeptProcess {
            stage: self.attempt.action.label(),
            source: self.runner.call.title(self.runner.plan).to_string(),
            bytes,
            millis: cpu_millis,
            forks: 0,
            last_use: report::now(),
        };
        let parsed = Parsed {
            stop: goal.stop,
            cpu_millis,
            inputs: self.attempt.other_inputs(self.board),
            printed: [0, 1].map(|stream| captures[stream].bytes.clone()),
        };
        let adopt = || Kept::adopt(socket, parsed).map_err(lost);
        self.pool().keep(&goal, facts, budget(self.runner), adopt)?;
        self.header_use.kept_bytes += bytes;
        Ok(())
    }

    /// Keeps a run that had to be thrown away from being tried again.
    pub fn remember_refusal(&self, flaw: &Flaw) {
        self.pool()
            .refusals
            .insert(self.attempt.name, flaw.reason.clone(), 1);
        if flaw.is_from_headers && self.attempt.sharing.is_some() {
            self.pool().refuse_stop(&self.last_stop, &flaw.reason);
        }
    }
}

fn is_wide_build(runner: &ProgramRunner) -> bool {
    let running = runner.resources.running();
    let sources = HashSet::<_>::from_iter(running.iter().map(|stage| &stage.source));
    sources.len() >= SOURCES_OF_A_WIDE_BUILD
}
