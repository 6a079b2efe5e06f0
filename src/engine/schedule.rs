//! Runs a plan. Each stage gets a thread, which carries out the stage's task and hands its files to
//! the stages that wait for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread;

use super::board::{Board, State};
use super::build::{self, Build, Ended};
use super::call::Call;
use super::notes::Notes;
use super::outcome::Outcome;
use super::planned::Planned;
use super::runner::{Cache, Hints, Resources, Reuse, Runner};
use super::shortcuts::line_numbers;
use super::stages::Context;
use super::stop::{Detour, Stop};
use super::tasks::{self, Task};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::as_path;
use crate::base::watchdog::Progress;
use crate::config::Config;
use crate::config::shortcuts::Switches;
use crate::inputs::before::Before;
use crate::nvcc::order;
use crate::nvcc::plan::{Kind, Plan, Stage, Tool};

#[derive(Clone, Copy)]
pub struct Mode {
    pub reuse: Reuse,
    pub shortcuts: Switches,
}

type StageResult = (Result<Outcome, Stop>, Notes);

/// What the runs of one call's stages share. There is a second run if stale line markers fail.
struct Schedule<'a> {
    call: &'a Call<'a>,
    planned: &'a Planned,
    resources: &'a Resources,
    cache: &'a Cache,
    hints: Hints,
    before: Before,
    /// For each stage, the round in which nvcc would run it.
    rounds: Vec<usize>,
}

/// For each stage, a result of an earlier run that still holds.
type Carried = Vec<Option<(Outcome, Notes)>>;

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
) -> Result<Build, Detour> {
    let plan = &planned.plan;
    let directories = searched_directories(call, planned);
    for directory in &directories {
        call.view().digests.clocks.learn_from(directory);
    }
    let schedule = Schedule {
        call,
        planned,
        resources,
        cache,
        hints: Hints::load(call),
        before: Before::take(directories),
        rounds: order::rounds(plan, call.threads()),
    };
    let results = schedule.run_stages(mode, None, vec![None; plan.stages.len()])?;
    let passes = preprocessing_passes(plan, &results);
    let (mut ended, mut notes) = schedule.conclude(results);

    if let Err((stage, Stop::StaleMarkers(reason))) = ended {
        tracing::debug!("running the stages again with true line markers: {reason}");
        let first_notes = notes;
        (ended, notes) = schedule.conclude(schedule.run_stages(mode, Some(reason), passes)?);
        notes.add_work_of(first_notes);
        let stage = plan.stages[stage].tool.name().into();
        notes.refuse(line_numbers::SHORTCUT, stage, reason.into());
    }
    let ended = ended.map_err(|(_, stop)| match stop {
        Stop::Bypass(bypass) => Detour::Bypass(bypass),
        Stop::NeedsTruePaths(reason) => Detour::NeedsTruePaths(reason),
        _ => Reason::Fault.because("internal error in a stage").into(),
    })?;
    let failure = build::failure(call, plan, &ended)?;
    if failure.is_none() {
        schedule.hints.save(call.config);
    }
    Ok(Build {
        ended,
        failure,
        before: schedule.before,
        notes,
    })
}

impl Schedule<'_> {
    /// Returns each stage's result, in the order of the stages.
    fn run_stages(
        &self,
        mode: Mode,
        marker_failure: Option<&'static str>,
        carried: Carried,
    ) -> Result<Vec<StageResult>, Bypass> {
        let Self {
            call,
            planned,
            resources,
            cache,
            ref hints,
            ..
        } = *self;
        let stage_count = planned.plan.stages.len();
        let has_threads = planned.caller.headroom().allows_threads(stage_count);
        let ranks = if has_threads {
            ranks(&planned.plan, hints)
        } else {
            // The stages run in nvcc's order, so none may wait for a later one to go first.
            vec![0; stage_count]
        };
        let board = Board::new(&planned.plan, ranks, self.rounds.clone());
        for (file, content) in &planned.inputs {
            board.publish(*file, content);
        }
        let runner = Runner::new(resources, cache, call, planned, &board, hints, mode.reuse);
        let began = self.before.moment;
        let run_one = |index: usize| {
            let context = Context {
                call,
                plan: &planned.plan,
                tools: &planned.tools,
                index,
            };
            let (result, notes) = match carried[index].clone() {
                Some((outcome, notes)) => (Ok(outcome), notes),
                None => carry_out(Task::new(
                    context,
                    &runner,
                    &board,
                    mode.shortcuts,
                    marker_failure,
                    began,
                )),
            };
            announce(index, &result, &runner, &board);
            (result, notes)
        };
        if has_threads {
            return run_in_threads(planned, &board, run_one);
        }
        tracing::debug!("a limit is near, so the stages run one after the other");
        Ok((0..stage_count).map(run_one).collect())
    }

    fn conclude(&self, results: Vec<StageResult>) -> (Result<Vec<Ended>, (usize, Stop)>, Notes) {
        let mut all_notes = Notes::default();
        let mut of_stages = Vec::new();
        for (result, notes) in results {
            all_notes.merge(notes);
            of_stages.push(result);
        }
        (build::keep_nvccs_part(of_stages, &self.rounds), all_notes)
    }
}

/// No shortcut touches the preprocessor, so a second run need not repeat it.
fn preprocessing_passes(plan: &Plan, results: &[StageResult]) -> Carried {
    let pass = |(stage, (result, notes)): (&Stage, &StageResult)| match result {
        Ok(outcome) if stage.tool == Tool::Preprocess => Some((outcome.clone(), notes.clone())),
        _ => None,
    };
    plan.stages.iter().zip(results).map(pass).collect()
}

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
                    board.cut_off_all();
                    return Err(Reason::Fault.because(format!("cannot start a thread: {error}")));
                }
            }
        }
        let panicked = |_| Reason::Fault.because("internal error in a stage");
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.map_err(panicked)).collect()
    })
}

fn carry_out(mut task: Task) -> StageResult {
    let result = catch_unwind(AssertUnwindSafe(|| tasks::carry_out(&mut task)))
        .unwrap_or_else(|_| Err(Reason::Fault.because("internal error in a stage").into()));
    (result, task.into_notes())
}

/// Tells the other stages how this one has ended.
fn announce(stage: usize, result: &Result<Outcome, Stop>, runner: &Runner, board: &Board) {
    match result {
        Ok(outcome) => {
            for (file, artifact) in &outcome.files {
                board.publish(*file, artifact);
            }
        }
        Err(Stop::NeedsTruePaths(_)) => board.cut_off_all(),
        Err(_) => board.cut_off_after(stage),
    }
    runner.set_state(stage, State::Idle);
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
