//! This file says which stages nvcc would have run when one of them fails.
//!
//! With one thread, nvcc runs the stages in order and stops at the first error. With `--threads`, a
//! free thread takes the stage that has been ready the longest. After an error no stage starts, but
//! those that are running finish, and their messages are printed too. Which those are depends on
//! timing, so this file describes one run that nvcc can make: that in which all stages take equally
//! long. The stages then run in *rounds*.

use super::plan::{Plan, Tool};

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
            .partition(|&stage| plan.stages[stage].tool == Tool::Depfile);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nvcc::dryrun::DryRun;

    /// The tools of each round of `nvcc -MD -c` for two virtual architectures and three real ones.
    fn tools_by_round(threads: usize) -> String {
        let recording = include_str!("../../tests/dryruns/12.8.txt");
        let first = recording.split("== ").nth(1).unwrap();
        let (_, dry_run) = first.split_once('\n').unwrap();
        let lines = DryRun::parse(dry_run.as_bytes()).unwrap().lines;
        let plan = Plan::new(lines, b"/tmp", false).unwrap();
        let rounds = rounds(&plan, threads);
        let mut names = vec![Vec::new(); rounds.iter().max().unwrap() + 1];
        for (stage, round) in plan.stages.iter().zip(rounds) {
            names[round].push(stage.tool.name());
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
