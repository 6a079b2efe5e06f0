//! This file runs an action on this machine, in a slot.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;
use std::time::SystemTime;

use bstr::ByteSlice;
use nix::sys::signal::Signal;

use super::activity::Activity;
use super::board::{Board, State};
use super::forking::{Attempt, Job};
use super::process::child::{Finished, Process};
use super::process::late_file::LateFile;
use super::process::slots::Demand;
use super::session::{HeaderUse, ProgramRunner};
use super::workspace::Workspace;
use crate::base::bypass::Reason;
use crate::base::cancel::Cancelled;
use crate::base::os::{as_path, lock};
use crate::config::shortcuts::Shortcut;
use crate::inputs;
use crate::plan::{Action, Caching, CompileError, Cost, Messages, Outcome, Stop, Storing};
use crate::report::StageOutcome;

pub fn run(
    runner: &ProgramRunner,
    action: &Action,
    board: &Board,
    cancelled: Cancelled,
    activity: &mut Activity,
) -> Result<Outcome, Stop> {
    let stage = &runner.plan.stages[action.stage];
    let mut need = Demand {
        memory: runner.hints.expected_cost(stage).memory,
        alone: false,
    };
    let refuse = |activity: &mut Activity, reason| {
        activity.refuse(Shortcut::ParsedHeaders, action.label(), reason);
    };
    let mut attempt = action
        .forking
        .as_ref()
        .map(|it| Attempt::new(runner, action, it));
    loop {
        runner.announce(board, action.stage, State::READY);
        let is_outranked = || board.is_outranked(action.stage);
        let slot = runner.slots.acquire(need, is_outranked, cancelled);
        let slot = slot.ok_or(Stop::Cancelled)?;

        runner.announce(board, action.stage, State::Running);
        // Only the first run is forked.
        let job = attempt
            .take()
            .map(|it| Job::new(runner, it?, &slot, cancelled));
        let mut job = job.and_then(|job| job.map_err(|reason| refuse(activity, reason)).ok());
        let workspace = Workspace::new(runner, action, job.as_ref().map(Job::text))?;
        let place = if slot.is_extra { "extra" } else { "local" };
        let started = SystemTime::now();
        let work = || run_process(runner, action, &workspace, job.as_mut(), board, cancelled);
        let (finished, timing) = runner.timed(action, place, work);
        // The stage counts as ready until its files are published. Otherwise a stage on a shorter
        // path could take the slot before the next stage on this path is ready.
        runner.announce(board, action.stage, State::READY);
        let finished = match finished {
            Err(error) if job.is_some() => {
                refuse(activity, format!("the tool could not be forked: {error}"));
                continue;
            }
            finished => finished?.ok_or(Stop::Cancelled)?,
        };

        if slot.is_extra && killed_by(&finished) == Some(Signal::SIGKILL.as_str()) {
            activity.warn(format!(
                "{} was killed by SIGKILL, perhaps for memory; running it again alone",
                action.name
            ));
            need.alone = true;
            board.set_lone_rerun();
            continue;
        }
        let result = conclude(runner, action, &workspace, &finished, started);
        let mut header_use = HeaderUse::default();
        if let Some(job) = job {
            if let Err(reason) = job.vouch_for(&result) {
                refuse(activity, reason);
                continue;
            }
            header_use = job.header_use;
            if let Some(reason) = job.shortfall {
                refuse(activity, reason);
            }
        }

        let mut outcome = result?;
        let cost = Some(Cost {
            millis: finished.cpu_millis,
            memory: finished.peak_memory,
        });
        let counted_as = counted_as(action);
        outcome.run =
            Some(runner.count_run(action, counted_as, timing, cost, header_use, activity));
        return Ok(outcome);
    }
}

/// Makes an outcome of what a program has left.
fn conclude(
    runner: &ProgramRunner,
    action: &Action,
    workspace: &Workspace,
    finished: &Finished,
    started: SystemTime,
) -> Result<Outcome, Stop> {
    if let Some(signal) = killed_by(finished) {
        let news = format!("{} was killed by {signal}", action.name);
        return Err(Reason::Killed.because(news).into());
    }
    let messages = Messages::new(&finished.stdout, &finished.stderr);
    if !finished.status.success() {
        return Err(failure(action, workspace, finished, messages));
    }
    let must_not_write = &runner.plan.tools[action.stage].must_not_write;
    inputs::check_none_was_written(runner.call.cwd(), must_not_write, started)?;
    Ok(workspace.collect(messages)?)
}

fn counted_as(action: &Action) -> StageOutcome {
    match &action.caching {
        Caching::Never => StageOutcome::Uncached,
        Caching::Keyed(key) if key.storing == Storing::IfSlow => StageOutcome::Uncached,
        Caching::Keyed(_) | Caching::Unkeyed => StageOutcome::Miss,
    }
}

/// `None` if the run was cancelled, or may not have got its late input whole.
fn run_process(
    runner: &ProgramRunner,
    action: &Action,
    workspace: &Workspace,
    job: Option<&mut Job>,
    board: &Board,
    cancelled: Cancelled,
) -> io::Result<Option<Finished>> {
    let (cwd, env) = workspace.directory_and_environment();
    let argv = workspace.layout.argv();
    tracing::debug!("running {}", bstr::join(" ", &argv).as_bstr());
    let process = Process {
        program: &action.program,
        argv: &argv,
        cwd: &cwd,
        env: &env,
        inherited: &workspace.descriptors(),
    };
    let run = |must_give_up: Cancelled| match job {
        Some(job) => job.run(workspace, must_give_up),
        None => process.run(runner.caller, must_give_up),
    };
    let Some(late_input) = action.late_input else {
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

/// A failure is a compile error only if the plain compiler would have failed in a way that we can
/// repeat.
fn failure(
    action: &Action,
    workspace: &Workspace,
    finished: &Finished,
    messages: Messages,
) -> Stop {
    let status = finished.status.code().unwrap_or(1) as u8;
    tracing::debug!(status, "{} failed", action.label());
    let ran_out = finished.ran_out_of_something() || workspace.is_short_of_room();
    match workspace.changed_outputs() {
        Some(changed_outputs) if !ran_out => Stop::CompileError(CompileError {
            status,
            messages: workspace.layout.portable_messages(messages),
            changed_outputs,
        }),
        _ => Reason::Rejected
            .because(format!("{} failed", action.name))
            .into(),
    }
}

/// The signal that ended the tool or, by the tool's own report, a program that it ran.
fn killed_by(finished: &Finished) -> Option<&'static str> {
    const UNKNOWN: &str = "a signal";
    let status = finished.status;
    // A wrapper's shell reports its child's signal as a status.
    let from_shell = status.code().filter(|code| (129..160).contains(code));
    if let Some(number) = status.signal().or(from_shell.map(|code| code - 128)) {
        return Some(Signal::try_from(number).map_or(UNKNOWN, Signal::as_str));
    }
    let reports = |text: &str| !status.success() && finished.stderr.contains_str(text);
    if reports("Killed signal terminated program") || reports("unable to execute command: Killed") {
        return Some(Signal::SIGKILL.as_str());
    }
    reports("signal terminated program").then_some(UNKNOWN)
}
