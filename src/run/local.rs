//! This file runs an action on this machine, in a slot: as a fork if it may, or else as a new process.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bstr::ByteSlice;
use nix::sys::signal::Signal;

use super::activity::Activity;
use super::board::{Board, State};
use super::ending;
use super::forking::{self, Attempt, Job};
use super::process::child::{Finished, Process};
use super::process::late_file::LateFile;
use super::process::slots::{Demand, Slot};
use super::session::{HeaderUse, ProgramRunner, Timing};
use super::workspace::Workspace;
use crate::base::cancel::Cancelled;
use crate::base::os::{as_path, lock};
use crate::config::shortcuts::Shortcut;
use crate::plan::{Action, Artifact, Caching, Cost, FileId, Forking, Outcome, Stop, Storing};
use crate::report::StageOutcome;

/// One fork may be shared with other sources, and a second is for the source alone.
const MOST_FORKS: usize = 2;

pub struct LocalRun<'a> {
    runner: &'a ProgramRunner<'a>,
    action: &'a Action,
    board: &'a Board,
    cancelled: Cancelled<'a>,
    activity: &'a mut Activity,
    demand: Demand,
    slot: Option<Slot<'a>>,
}

/// One run of the program, which has come to its end.
struct Ran {
    result: Result<Outcome, Stop>,
    timing: Timing,
    cost: Cost,
    header_use: HeaderUse,
    /// The kernel ends a program in this way when it runs out of memory.
    got_sigkill: bool,
}

/// Why there is no forked run to use.
enum NoFork {
    /// Another attempt would be no use.
    Refused(String),
    ThrownAway(String),
    Stopped(Stop),
}

impl From<Stop> for NoFork {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl<'a> LocalRun<'a> {
    pub fn new(
        runner: &'a ProgramRunner<'a>,
        action: &'a Action,
        board: &'a Board,
        cancelled: Cancelled<'a>,
        activity: &'a mut Activity,
    ) -> Self {
        let expected = runner
            .hints
            .expected_cost(&runner.plan.stages[action.stage]);
        Self {
            runner,
            action,
            board,
            cancelled,
            activity,
            demand: Demand {
                memory: expected.memory,
                alone: false,
                takes_extra: !board.is_demoted(action.stage),
            },
            slot: None,
        }
    }

    pub fn run(mut self) -> Result<Outcome, Stop> {
        let action = self.action;
        let mut ran = match self.run_forked()? {
            Some(ran) => ran,
            None => self.run_once(None)?,
        };
        if ran.got_sigkill && self.is_in_extra_slot() {
            let news = "was killed by SIGKILL, perhaps for memory; running it again alone";
            self.activity.warn(format!("{} {news}", action.name));
            self.demand.alone = true;
            self.board.set_lone_rerun();
            self.slot = None;
            ran = self.run_once(None)?;
        }
        let mut outcome = ran.result?;
        let (counted_as, cost) = (counted_as(action), Some(ran.cost));
        let runner = self.runner;
        let run = runner.count_run(
            action,
            counted_as,
            ran.timing,
            cost,
            ran.header_use,
            self.activity,
        );
        outcome.run = Some(run);
        Ok(outcome)
    }

    fn is_in_extra_slot(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_extra)
    }

    /// Waits for a slot unless the stage has one, and announces that the stage runs.
    fn take_slot(&mut self) -> Result<&Slot<'a>, Stop> {
        let (runner, board, stage) = (self.runner, self.board, self.action.stage);
        if self.slot.is_none() {
            runner.announce(board, stage, State::READY);
            let is_outranked = || board.is_outranked(stage);
            self.slot = runner
                .slots
                .acquire(self.demand, is_outranked, self.cancelled);
        }
        let slot = self.slot.as_ref().ok_or(Stop::Cancelled)?;
        runner.announce(board, stage, State::Running);
        Ok(slot)
    }

    fn run_once(&mut self, mut job: Option<&mut Job>) -> Result<Ran, Stop> {
        let (runner, action) = (self.runner, self.action);
        let place = if self.take_slot()?.is_extra {
            "extra"
        } else {
            "local"
        };
        let for_fork = job.as_ref().map(|job| &job.attempt.replaced);
        let workspace = Workspace::new(runner, action, for_fork)?;
        let started = SystemTime::now();
        let work = || self.run_process(&workspace, job.as_deref_mut());
        let (finished, timing) = runner.timed(action, place, work);
        // The stage counts as ready until its files are published. Otherwise a stage on a shorter
        // path could take the slot before the next stage on this path is ready.
        runner.announce(self.board, action.stage, State::READY);
        let finished = finished?.ok_or(Stop::Cancelled)?;
        let own_use = HeaderUse {
            spared_millis: action.spared_millis,
            kept_bytes: 0,
        };
        Ok(Ran {
            result: ending::conclude(runner, action, &workspace, &finished, started),
            timing,
            cost: Cost {
                millis: finished.cpu_millis,
                memory: finished.peak_memory,
            },
            header_use: job.map_or(own_use, |job| job.header_use),
            got_sigkill: ending::killed_by(&finished) == Some(Signal::SIGKILL.as_str()),
        })
    }

    /// `None` if the run was cancelled, or may not have got its late input whole.
    fn run_process(
        &self,
        workspace: &Workspace,
        job: Option<&mut Job>,
    ) -> io::Result<Option<Finished>> {
        let (cwd, env) = workspace.directory_and_environment();
        let argv = workspace.layout.argv();
        tracing::debug!("running {}", bstr::join(" ", &argv).as_bstr());
        let process = Process {
            program: &self.action.program,
            argv: &argv,
            cwd: &cwd,
            env: &env,
            inherited: &workspace.descriptors(),
        };
        let neutral = job.as_ref().and_then(|job| job.attempt.neutral_input());
        let is_awaited = |&file: &FileId| neutral.is_none_or(|input| input.file != file);
        let run = |must_give_up: Cancelled| match job {
            Some(job) => job.run(workspace, must_give_up),
            None => process.run(self.runner.caller, must_give_up),
        };
        let (board, cancelled) = (self.board, self.cancelled);
        let Some(late_input) = self.action.late_input.filter(is_awaited) else {
            return run(cancelled);
        };

        let path = workspace.layout.path(late_input);
        let late_file = Mutex::new(LateFile::new(as_path(&path))?);
        // The process asks at short intervals whether to give up, which is when the file is fed.
        let must_give_up = || {
            let content = board.file(late_input).map(|input| input.bytes());
            // A stage that must run alone would wait for this one's slot, and this one for that stage.
            let would_deadlock = content.is_none() && board.has_lone_rerun();
            cancelled() || would_deadlock || lock(&late_file).offer(content).is_err()
        };
        let finished = run(&must_give_up)?;
        Ok(finished.filter(|_| lock(&late_file).is_filled()))
    }

    /// `None` if the action has to run in the usual way.
    fn run_forked(&mut self) -> Result<Option<Ran>, Stop> {
        let Some(forking) = &self.action.forking else {
            return Ok(None);
        };
        for _ in 0..MOST_FORKS {
            match self.try_fork(forking) {
                Ok(ran) => return Ok(Some(ran)),
                Err(NoFork::Stopped(stop)) => return Err(stop),
                Err(NoFork::ThrownAway(reason)) => self.report_refusal(reason),
                Err(NoFork::Refused(reason)) => {
                    self.report_refusal(reason);
                    break;
                }
            }
        }
        Ok(None)
    }

    fn report_refusal(&mut self, reason: String) {
        self.activity
            .refuse(Shortcut::ParsedHeaders, self.action.label(), reason);
    }

    fn try_fork(&mut self, forking: &'a Forking) -> Result<Ran, NoFork> {
        let (runner, board, cancelled) = (self.runner, self.board, self.cancelled);
        let attempt = Attempt::new(runner, self.action, forking).map_err(NoFork::Refused)?;
        let job = Job::new(runner, board, attempt, self.take_slot()?, cancelled);
        let mut job = job.map_err(NoFork::Refused)?;
        let mut ran = match self.run_once(Some(&mut job)) {
            Err(Stop::Bypass(fault)) => return Err(NoFork::ThrownAway(fault.detail)),
            Ok(ran) if ran.got_sigkill && self.is_in_extra_slot() => return Ok(ran),
            Ok(ran) if ran.got_sigkill => {
                return Err(NoFork::Refused("the fork was killed".into()));
            }
            ran => ran?,
        };

        let mut verdict = Ok(());
        if let (Some(input), Ok(outcome)) = (job.attempt.neutral_input(), &mut ran.result) {
            let content = self.wait_for_input(input.file)?;
            verdict = forking::result::restore(outcome, input, &content, runner.scratch);
        }
        let verdict = verdict.and_then(|()| forking::result::check(&job.attempt, &ran.result));
        if let Err(flaw) = verdict {
            job.remember_refusal(&flaw);
            return Err(NoFork::ThrownAway(flaw.reason));
        }
        if let Some(reason) = job.shortfall {
            self.report_refusal(reason);
        }
        Ok(ran)
    }

    /// The stage that makes a late input may need this one's slot, so that is given up for the wait.
    fn wait_for_input(&mut self, wanted: FileId) -> Result<Arc<Artifact>, Stop> {
        let (board, stage) = (self.board, self.action.stage);
        let mut inputs = self.action.inputs.iter();
        if let Some((_, content)) = inputs.find(|(file, _)| *file == wanted) {
            return Ok(content.clone());
        }
        if board.file(wanted).is_none() {
            self.slot = None;
            self.runner
                .announce(board, stage, State::Needs(vec![wanted]));
            // The action's own test for cancelling may look at the board, which this wait has locked.
            let is_over = || (self.runner.call.cancelled)() || board.is_cut_off(stage);
            board.wait_until(|_| board.file(wanted).is_some(), &is_over);
        }
        board.file(wanted).cloned().ok_or(Stop::Cancelled)
    }
}

fn counted_as(action: &Action) -> StageOutcome {
    match &action.caching {
        Caching::Never => StageOutcome::Uncached,
        Caching::Keyed(key) if key.storing == Storing::IfSlow => StageOutcome::Uncached,
        Caching::Keyed(_) | Caching::Unkeyed => StageOutcome::Miss,
    }
}
