//! This file runs a plan. Each stage gets a thread, which has the driver carry out the stage's task,
//! and hands its files to the stages that wait for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread;
use std::time::SystemTime;

use super::driver::{Driver, Ended};
use super::entries::Entries;
use super::execution::{self, Execution};
use super::task::{Mode, Task};
use crate::base::bypass::{Bypass, Reason};
use crate::base::in_flight::InFlight;
use crate::base::os::as_path;
use crate::base::watchdog::Progress;
use crate::inputs::before::Before;
use crate::plan::{Call, Context, Detour, Outcome, Plan, Stage, Stop};
use crate::run::{Activity, Board, Hints, Runner, State};
use crate::store::Store;

/// What the runs of one call's stages share.
pub struct Schedule<'a> {
    pub call: &'a Call<'a>,
    pub plan: &'a Plan,
    pub driver: &'a dyn Driver,
    pub store: &'a Store,
    pub runner: &'a dyn Runner,
    pub hints: &'a Hints,
    pub in_flight: &'a InFlight,
}

type StageResult = (Result<Outcome, Stop>, Activity);

/// For each stage, a result of an earlier run that still holds.
type Carried = Vec<Option<(Outcome, Activity)>>;

impl Schedule<'_> {
    /// Runs the stages, and runs them once more if a shortcut fails after it was taken.
    pub fn run(&self, mode: Mode) -> Result<Execution, Detour> {
        let (call, plan, driver) = (self.call, self.plan, self.driver);
        let directories = searched_directories(call, plan);
        for directory in &directories {
            call.view().digests.clocks.learn_from(directory);
        }
        let before = Before::take(directories);
        let rounds = driver.rounds(call, plan);
        let run_stages = |mode, carried| self.run_stages(mode, &rounds, before.moment, carried);

        let results = run_stages(mode, vec![None; plan.stages.len()])?;
        let carried = untouched_by_shortcuts(plan, &results);
        let (mut ended, mut activity) = conclude(results, &rounds);
        if let Err((stage, Stop::ShortcutFailed(shortcut, reason))) = ended {
            tracing::debug!(
                "running the stages again, as {} failed: {reason}",
                shortcut.name()
            );
            let first_activity = activity;
            let failed = Some((shortcut, reason));
            (ended, activity) = conclude(run_stages(Mode { failed, ..mode }, carried)?, &rounds);
            activity.add_work_of(first_activity);
            activity.refuse(shortcut, plan.stages[stage].tool.name.into(), reason.into());
        }

        let ended = ended.map_err(|(_, stop)| match stop {
            Stop::Bypass(bypass) => Detour::Bypass(bypass),
            Stop::NeedsTruePaths(reason) => Detour::NeedsTruePaths(reason),
            _ => internal_error().into(),
        })?;
        let error = ended.iter().find_map(Ended::error);
        let failure = error
            .map(|error| driver.failure(call, plan, &ended, error))
            .transpose()?;
        if failure.is_none() {
            self.hints.save(call.config);
        }
        Ok(Execution {
            ended,
            failure,
            before,
            activity,
        })
    }

    /// Returns each stage's result, in the order of the stages.
    fn run_stages(
        &self,
        mode: Mode,
        rounds: &[usize],
        began: SystemTime,
        carried: Carried,
    ) -> Result<Vec<StageResult>, Bypass> {
        let (call, plan, store, runner) = (self.call, self.plan, self.store, self.runner);
        let stage_count = plan.stages.len();
        let has_threads = runner.allows_threads(stage_count);
        let ranks = if has_threads {
            ranks(plan, self.hints)
        } else {
            // The stages run in the plan's order, so none may wait for a later one to go first.
            vec![0; stage_count]
        };
        let board = &Board::new(plan, ranks, rounds.to_vec());
        for (file, content) in &plan.inputs {
            board.publish(*file, content);
        }
        let task = |index| Task {
            context: Context::new(call, plan, index),
            mode,
            board,
            runner,
            hints: self.hints,
            entries: Entries { store, call, plan },
            began,
            activity: Activity::default(),
            in_flight: self.in_flight,
            is_refuted: &|| false,
        };
        let run_one = |index: usize| {
            let (result, activity) = match carried[index].clone() {
                Some((outcome, activity)) => (Ok(outcome), activity),
                None => self.carry_out(task(index)),
            };
            announce(index, &result, board);
            runner.set_state(board, index, State::Idle);
            (result, activity)
        };
        if has_threads {
            return run_in_threads(plan, board, run_one);
        }
        tracing::debug!("a limit is near, so the stages run one after the other");
        Ok((0..stage_count).map(run_one).collect())
    }

    fn carry_out(&self, mut task: Task) -> StageResult {
        let result = catch_unwind(AssertUnwindSafe(|| self.driver.carry_out(&mut task)));
        let result = result.unwrap_or_else(|_| Err(internal_error().into()));
        // A refused shortcut is worth reporting only if the stage then had to compile.
        if !task.activity.compiled_anything() {
            task.activity.refused.clear();
        }
        (result, task.activity)
    }
}

fn internal_error() -> Bypass {
    Reason::Fault.because("internal error in a stage")
}

fn conclude(
    results: Vec<StageResult>,
    rounds: &[usize],
) -> (Result<Vec<Ended>, (usize, Stop)>, Activity) {
    let mut all_activity = Activity::default();
    let mut of_stages = Vec::new();
    for (result, activity) in results {
        all_activity.merge(activity);
        of_stages.push(result);
    }
    (execution::keep_plain_part(of_stages, rounds), all_activity)
}

/// A stage that reads no other stage's files has seen no shortcut's result, so it need not run again.
fn untouched_by_shortcuts(plan: &Plan, results: &[StageResult]) -> Carried {
    let carry = |(stage, (result, activity)): (&Stage, &StageResult)| match result {
        Ok(outcome) if stage.reads.is_empty() => Some((outcome.clone(), activity.clone())),
        _ => None,
    };
    plan.stages.iter().zip(results).map(carry).collect()
}

fn run_in_threads(
    plan: &Plan,
    board: &Board,
    run_stage: impl Fn(usize) -> StageResult + Sync,
) -> Result<Vec<StageResult>, Bypass> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (index, stage) in plan.stages.iter().enumerate() {
            let span = tracing::debug_span!("stage", name = %stage.label(stage.tool.name));
            let run_stage = &run_stage;
            let progress = Progress::current();
            let work = move || progress.work(|| span.in_scope(|| run_stage(index)));
            match thread::Builder::new().spawn_scoped(scope, work) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    // The stages that have started could wait for this one for ever.
                    board.cut_off_all();
                    return Err(Reason::Fault.because(format!("cannot start a thread: {error}")));
                }
            }
        }
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.map_err(|_| internal_error()))
            .collect()
    })
}

/// Tells the other stages how this one has ended.
fn announce(stage: usize, result: &Result<Outcome, Stop>, board: &Board) {
    match result {
        Ok(outcome) => {
            for (file, artifact) in &outcome.files {
                board.publish(*file, artifact);
            }
        }
        Err(Stop::NeedsTruePaths(_)) => board.cut_off_all(),
        Err(_) => board.cut_off_after(stage),
    }
}

/// The directories in which the preprocessor starts to look for headers.
fn searched_directories(call: &Call, plan: &Plan) -> Vec<PathBuf> {
    let mut directories = vec![call.cwd().to_owned()];
    if let Some(source) = call.source() {
        directories.extend(as_path(&source).parent().map(Into::into));
    }
    for headers in plan.tools.iter().filter_map(|tool| tool.headers.as_ref()) {
        let searched = headers.path.quoted.iter().chain(&headers.path.angled);
        directories.extend(searched.map(|path| call.cwd().join(as_path(path))));
    }
    directories
}

/// For each stage, the time from its start to the end of the call, if there were cores for all.
fn ranks(plan: &Plan, hints: &Hints) -> Vec<u64> {
    let mut ranks = vec![0; plan.stages.len()];
    for (index, stage) in plan.stages.iter().enumerate().rev() {
        let waits_for_stage = |later: &Stage| {
            let mut needed = later.reads.iter().filter(|it| stage.writes.contains(it));
            needed.any(|&file| !plan.files[file].format.is_needed_late)
        };
        let ranked = plan.stages.iter().zip(&ranks);
        let waiting = ranked.filter(|(later, _)| waits_for_stage(later));
        let longest_after = waiting.map(|(_, &rank)| rank).max().unwrap_or(0);
        ranks[index] = hints.expected_cost(stage).millis.max(1) + longest_after;
    }
    ranks
}
