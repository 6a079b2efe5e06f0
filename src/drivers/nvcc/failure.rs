//! This file says which stages nvcc would have run when one of them fails, and how it would end.
//!
//! With one thread, nvcc runs the stages in order and stops at the first error. With `--threads`, a
//! free thread takes the stage that has been ready the longest. After an error no stage starts, but
//! those that are running finish, and their messages are printed too. Which those are depends on
//! timing, so this file describes one run that nvcc can make: that in which all stages take equally
//! long. The stages then run in *rounds*.

use super::tools::DEPFILE_WRITER;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::concat;
use crate::drivers::gcc::tools::HOST_COMPILE;
use crate::engine::{Ended, Failure};
use crate::plan::{Call, CompileError, Messages, Plan, Stage};

/// The status with which nvcc ends under `--threads`, whatever the status of the tool that failed.
pub const STATUS_WITH_THREADS: u8 = 255;

/// For each stage, the number of the round in which it runs.
pub fn rounds(plan: &Plan, threads: usize) -> Vec<usize> {
    let stage_count = plan.stages.len();
    if threads <= 1 {
        return (0..stage_count).collect();
    }
    let mut rounds: Vec<Option<usize>> = vec![None; stage_count];
    for round in 0..stage_count {
        let waiting = (0..stage_count).filter(|&stage| rounds[stage].is_none());
        let with_moment = |stage| Some((ready_since(plan, &rounds, stage)?, stage));
        let mut ready: Vec<_> = waiting.filter_map(with_moment).collect();
        ready.sort_unstable();

        // nvcc writes a depfile itself, so that takes none of the threads.
        let (depfiles, programs): (Vec<_>, Vec<_>) = ready
            .into_iter()
            .map(|(_, stage)| stage)
            .partition(|&stage| plan.stages[stage].tool == DEPFILE_WRITER);
        for &stage in depfiles.iter().chain(programs.iter().take(threads)) {
            rounds[stage] = Some(round);
        }
    }
    // Each stage reads only from earlier ones, so every round above placed a stage.
    rounds.into_iter().flatten().collect()
}

/// The first round in which a stage has its inputs. `None` if one of their stages has yet to run.
fn ready_since(plan: &Plan, rounds: &[Option<usize>], stage: usize) -> Option<usize> {
    let reads = plan.stages[stage].reads.iter();
    let mut producers = reads.filter_map(|&file| plan.producer(file));
    producers.try_fold(0, |since, producer| Some(since.max(rounds[producer]? + 1)))
}

/// How nvcc ends after `error`. If that is not known, nvcc must run.
pub fn after(
    call: &Call,
    plan: &Plan,
    ended: &[Ended],
    error: &CompileError,
) -> Result<Failure, Bypass> {
    // The passes of plain nvcc would have written that depfile, each naming a temporary file.
    let names_depfile =
        |stage: &Stage| stage.tool == HOST_COMPILE && stage.joined_value_of("-MF").is_some();
    if plan.stages.iter().skip(ended.len()).any(names_depfile) {
        return Err(Reason::Rejected.because("a stage failed, and the host compiler is given -MF"));
    }
    if call.threads() == 1 {
        return Ok(Failure::silent(error.status));
    }
    if call.command_line.needs_jobserver {
        let detail = "a stage failed, and --jobserver decides what nvcc runs beside it";
        return Err(Reason::Rejected.because(detail));
    }

    // With threads, nvcc turns to the depfile even if a pass has failed, and misses that pass's text.
    let has_succeeded = |stage| {
        let mut ended = ended.iter();
        ended.any(|ended| ended.stage == stage && ended.result.is_ok())
    };
    let depfiles: Vec<_> = plan.stages_of(DEPFILE_WRITER).collect();
    let mut texts = depfiles.iter().flat_map(|depfile| &depfile.reads);
    let Some(&missing) = texts.find(|&&text| !plan.producer(text).is_some_and(has_succeeded))
    else {
        return Ok(Failure::silent(STATUS_WITH_THREADS));
    };
    if depfiles.len() > 1 {
        let detail = "a stage failed under --threads before every source had its depfile";
        return Err(Reason::Rejected.because(detail));
    }
    let path = &plan.files[missing].path;
    let message = concat(&[b"fatal   : Could not open input file ", path, b"\n"]);
    Ok(Failure {
        status: 1,
        messages: Messages::new(b"", &message),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;

    /// The tools of each round of `nvcc -MD -c` for two virtual architectures and three real ones.
    fn tools_by_round(threads: usize) -> String {
        let plan = Example::new(&[]).plan;
        let rounds = rounds(&plan, threads);
        let mut names = vec![Vec::new(); rounds.iter().max().unwrap() + 1];
        for (stage, round) in plan.stages.iter().zip(rounds) {
            names[round].push(stage.tool.name);
        }
        let names: Vec<String> = names.iter().map(|round| round.join(" ")).collect();
        names.join(", ")
    }

    #[test]
    fn a_round_has_at_most_one_program_for_each_thread() {
        let middle = "depfile cudafe++, cicc cicc";
        let end = "fatbinary, host compile";
        assert_eq!(
            tools_by_round(2),
            format!("preprocess preprocess, preprocess, {middle}, ptxas ptxas, ptxas, {end}")
        );
        assert_eq!(
            tools_by_round(8),
            format!("preprocess preprocess preprocess, {middle}, ptxas ptxas ptxas, {end}")
        );
        assert!(tools_by_round(1).starts_with("preprocess, preprocess, preprocess, depfile, "));
    }
}
