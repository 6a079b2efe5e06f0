//! Runs a plan. Each stage gets a thread, which carries out the stage's task and hands its files to
//! the stages that wait for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread;

use super::artifact::Artifact;
use super::board::{Board, State};
use super::call::Call;
use super::notes::Notes;
use super::outcome::Outcome;
use super::planned::Planned;
use super::runner::{Cache, Hints, Resources, Reuse, Runner};
use super::stages::Context;
use super::stop::{CompileError, Stop};
use super::tasks::{self, Task};
use crate::bypass::{Bypass, Reason};
use crate::config::Config;
use crate::config::shortcuts::Switches;
use crate::inputs::before::Before;
use crate::nvcc::plan::{Kind, Plan, Stage};
use crate::os::as_path;
use crate::progress::Progress;

#[derive(Clone, Copy)]
pub struct Mode {
    pub reuse: Reuse,
    pub shortcuts: Switches,
}

/// What running the stages gave.
pub struct Build {
    /// The outcomes of the stages that nvcc would have finished, in its order.
    pub finished: Vec<Outcome>,
    /// How the stage after those failed, if one did.
    pub error: Option<CompileError>,
    pub before: Before,
    pub notes: Notes,
}

type StageResult = (Result<Outcome, Stop>, Notes);

impl Mode {
    /// Every stage runs, exactly as nvcc would run it.
    pub const FRESH: Self = Self {
        reuse: Reuse::Nothing,
        shortcuts: Switches::OFF,
    };

    pub fn of(config: &Config) -> Self {
        Self {
            reuse: if config.recache {
                Reuse::Nothing
            } else {
                Reuse::StoredResults
            },
            shortcuts: config.shortcuts,
        }
    }
}

pub fn run(
    call: &Call,
    planned: &Planned,
    resources: &Resources,
    cache: &Cache,
    mode: Mode,
) -> Result<Build, Bypass> {
    let hints = Hints::load(call);
    let stage_count = planned.plan.stages.len();
    let has_threads = planned.caller.headroom().allows_threads(stage_count);
    let ranks = if has_threads {
        ranks(&planned.plan, &hints)
    } else {
        // The stages run in nvcc's order, so none may wait for a later one to go first.
        vec![0; stage_count]
    };
    let board = Board::new(&planned.plan, ranks);
    if let Some(ptx) = &planned.input_ptx {
        board.publish(0, &Artifact::new(ptx.clone()));
    }
    let before = Before::take(searched_directories(call, planned));
    let runner = Runner::new(resources, cache, call, planned, &board, &hints, mode.reuse);
    let run_one = |index| {
        let context = Context {
            call,
            plan: &planned.plan,
            tools: &planned.tools,
            index,
        };
        let task = Task::new(context, &runner, &board, mode.shortcuts, before.moment);
        run_stage(task, &runner, &board)
    };
    let results = if has_threads {
        run_in_threads(planned, &board, run_one)?
    } else {
        tracing::debug!("a limit is near, so the stages run one after the other");
        (0..stage_count).map(run_one).collect()
    };

    // The first stage in nvcc's order that did not finish decides, as it would have for nvcc.
    let mut build = Build {
        finished: Vec::new(),
        error: None,
        before,
        notes: Notes::default(),
    };
    let mut first_stop = None;
    for (stage, (result, notes)) in planned.plan.stages.iter().zip(results) {
        build.notes.merge(notes);
        match result {
            _ if first_stop.is_some() => {}
            Ok(outcome) => build.finished.push(outcome),
            Err(stop) => first_stop = Some((stage, stop)),
        }
    }
    match first_stop {
        None => hints.save(call.config),
        Some((stage, Stop::CompileError(error))) => {
            check_error_is_nvccs(call, stage)?;
            build.error = Some(error);
        }
        Some((_, Stop::Bypass(bypass))) => return Err(bypass),
        Some((stage, Stop::ShortcutFailed(shortcut, reason))) if mode.shortcuts.any_is_on() => {
            tracing::debug!("running the stages again without shortcuts: {reason}");
            let exact = Mode {
                shortcuts: Switches::OFF,
                ..mode
            };
            build = run(call, planned, resources, cache, exact)?;
            // The second run refuses every shortcut, which says nothing about the cause.
            build.notes.refused.clear();
            let stage = stage.tool.name().into();
            build.notes.refuse(shortcut, stage, reason.into());
        }
        Some((_, Stop::Cancelled | Stop::ShortcutFailed(..))) => {
            return Err(Reason::Fault.because("internal error in a stage"));
        }
    }
    Ok(build)
}

/// Returns each stage's result, in the order of the stages.
fn run_in_threads(
    planned: &Planned,
    board: &Board,
    run_stage: impl Fn(usize) -> StageResult + Sync,
) -> Result<Vec<StageResult>, Bypass> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (index, stage) in planned.plan.stages.iter().enumerate() {
            let label = || format!("{} {}", stage.tool.name(), stage.target());
            let span = tracing::debug_span!("stage", name = %label().trim_end());
            let run_stage = &run_stage;
            let progress = Progress::current();
            let work = move || progress.work(|| span.in_scope(|| run_stage(index)));
            match thread::Builder::new().spawn_scoped(scope, work) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    // The stages that have started could wait for this one for ever.
                    board.cut_off_from(0);
                    return Err(Reason::Fault.because(format!("cannot start a thread: {error}")));
                }
            }
        }
        let panicked = |_| Reason::Fault.because("internal error in a stage");
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.map_err(panicked)).collect()
    })
}

fn run_stage(mut task: Task, runner: &Runner, board: &Board) -> StageResult {
    let index = task.context.index;
    let result = catch_unwind(AssertUnwindSafe(|| tasks::carry_out(&mut task)))
        .unwrap_or_else(|_| Err(Reason::Fault.because("internal error in a stage").into()));
    match &result {
        Ok(outcome) => {
            for (file, artifact) in &outcome.files {
                board.publish(*file, artifact);
            }
        }
        Err(_) => board.cut_off_from(index),
    }
    runner.set_state(index, State::Idle);
    (result, task.into_notes())
}

/// Under base directories an error might come from the flags that make paths relative. With
/// `--threads`, nvcc fails in another way. In both cases nvcc must report the error itself.
fn check_error_is_nvccs(call: &Call, stage: &Stage) -> Result<(), Bypass> {
    let has_threads = call.invocation.threads.iter().any(|&count| count != 1);
    if has_threads || !call.bases.is_empty() {
        return Err(Reason::Rejected.because(format!("{} failed", stage.tool.name())));
    }
    Ok(())
}

/// The directories in which the preprocessor starts to look for headers.
fn searched_directories(call: &Call, planned: &Planned) -> Vec<PathBuf> {
    let mut directories = vec![call.cwd().to_owned()];
    if let Some(source) = call.source() {
        directories.extend(as_path(&source).parent().map(Into::into));
    }
    for host in planned.tools.iter().filter_map(|tool| tool.host.as_ref()) {
        let searched = host.search.quoted.iter().chain(&host.search.angled);
        directories.extend(searched.map(|path| call.cwd().join(as_path(path))));
    }
    directories
}

/// For each stage, the time from its start to the end of the call, if there were cores for all.
fn ranks(plan: &Plan, hints: &Hints) -> Vec<u64> {
    let mut ranks = vec![0; plan.stages.len()];
    for (index, stage) in plan.stages.iter().enumerate().rev() {
        // As a rule the host compile is split, and does not wait for the fatbin.
        let waits_for_stage = |later: &Stage| {
            let mut needed = stage
                .writes
                .iter()
                .filter(|file| later.reads.contains(file));
            needed.any(|&file| plan.files[file].kind != Kind::FatbinSource)
        };
        let ranked = plan.stages.iter().zip(&ranks);
        let waiting = ranked.filter(|(later, _)| waits_for_stage(later));
        let longest_after = waiting.map(|(_, &rank)| rank).max().unwrap_or(0);
        ranks[index] = hints.expected_cost(stage).millis + longest_after;
    }
    ranks
}
