//! This file holds the list of kept processes, and decides which must go to make room.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Kept;
use crate::base::digest::Digest;
use crate::cpp::outline::Border;
use crate::report::{self, KeptProcess};

/// Most headers are shared by many sources, or by none. So few processes of one stage are worth keeping
/// even where there is room, and fewer still on the mere chance of an edit.
const MOST_OF_A_STAGE: usize = 8;
const MOST_UNPROVEN_OF_A_STAGE: usize = 2;
/// A process ends when so many runs of its stage in a row have had no use for it. The build has then gone on to
/// other sources, or a header has changed.
const MOST_MISSED_RUNS: usize = 12;
/// A process gives way to one of another stage only after this long without use. The stages of a call
/// come in a cycle, so otherwise each could push out the one that is needed next.
const PROTECTED_FOR: Duration = Duration::from_secs(300);

/// The least recently used process comes first.
pub struct Shelf<P = Arc<Kept>>(Vec<Shelved<P>>);

pub struct Shelved<P = Arc<Kept>> {
    pub process: P,
    pub name: Digest,
    /// More than one text has had this start.
    pub is_proven: bool,
    /// How many runs of its stage there have been since the last whose text had this start.
    pub missed_runs: usize,
    pub facts: KeptProcess,
}

impl<P> Default for Shelf<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P: Clone> Shelf<P> {
    pub fn get(&self, name: Digest) -> Option<&P> {
        let shelved = self.0.iter().find(|shelved| shelved.name == name)?;
        Some(&shelved.process)
    }

    /// Returns a process, and counts that as a use.
    pub fn borrow(&mut self, name: Digest) -> Option<P> {
        let mut shelved = self.remove(name)?;
        shelved.is_proven = true;
        shelved.facts.forks += 1;
        shelved.facts.last_use = report::now();
        let process = shelved.process.clone();
        self.0.push(shelved);
        Some(process)
    }

    /// Counts a run of a stage, and returns the processes that have been of no use for too long.
    pub fn count_run(&mut self, stage: &str, stops: &[Border]) -> Vec<Shelved<P>> {
        for shelved in self.0.iter_mut().filter(|it| it.facts.stage == stage) {
            let is_on_the_way = stops.iter().any(|stop| stop.name == shelved.name);
            shelved.missed_runs = if is_on_the_way {
                0
            } else {
                shelved.missed_runs + 1
            };
        }
        let is_useless = |it: &mut Shelved<P>| it.missed_runs >= MOST_MISSED_RUNS;
        self.0.extract_if(.., is_useless).collect()
    }

    pub fn add(&mut self, shelved: Shelved<P>) {
        self.0.push(shelved);
    }

    pub fn remove(&mut self, name: Digest) -> Option<Shelved<P>> {
        let index = self.0.iter().position(|shelved| shelved.name == name)?;
        Some(self.0.remove(index))
    }

    pub fn remove_oldest(&mut self) -> Option<Shelved<P>> {
        self.remove(self.0.first()?.name)
    }

    pub fn facts(&self) -> Vec<KeptProcess> {
        self.0.iter().map(|it| it.facts.clone()).collect()
    }

    /// Returns the processes that have to go, so that all fit in `budget` bytes with a new one. `None` if
    /// there is no such room.
    pub fn in_the_way_of(
        &self,
        new: &KeptProcess,
        is_proven: bool,
        budget: u64,
    ) -> Option<Vec<Digest>> {
        let is_peer = |it: &Shelved<P>| it.facts.stage == new.stage;
        let may_go = |it: &&Shelved<P>| {
            let idle = Duration::from_micros(new.last_use.saturating_sub(it.facts.last_use));
            idle > PROTECTED_FOR || is_peer(it) || (is_proven && !it.is_proven)
        };
        let mut candidates = Vec::from_iter(self.0.iter().filter(may_go));
        candidates.sort_by_key(|it| it.is_proven);

        let peers = || self.0.iter().filter(|it| is_peer(it));
        let mut peer_count = peers().count() + 1;
        let mut unproven = peers().filter(|it| !it.is_proven).count() + usize::from(!is_proven);
        let mut bytes = new.bytes + self.bytes();
        let mut going = Vec::new();
        for old in candidates {
            let is_unproven_peer = is_peer(old) && !old.is_proven;
            if bytes > budget
                || (is_peer(old) && peer_count > MOST_OF_A_STAGE)
                || (is_unproven_peer && unproven > MOST_UNPROVEN_OF_A_STAGE)
            {
                going.push(old.name);
                bytes -= old.facts.bytes;
                peer_count -= usize::from(is_peer(old));
                unproven -= usize::from(is_unproven_peer);
            }
        }
        (bytes <= budget).then_some(going)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|it| it.facts.bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000_000;

    fn facts(stage: &str, minute: u64) -> KeptProcess {
        KeptProcess {
            stage: stage.into(),
            bytes: 10,
            last_use: minute * MINUTE,
            ..KeptProcess::default()
        }
    }

    /// Each process is named by its position, and was last used in minute 0.
    fn shelf_of(processes: &[(&str, bool)]) -> Shelf<()> {
        let mut shelf = Shelf::default();
        for (position, &(stage, is_proven)) in processes.iter().enumerate() {
            shelf.add(Shelved {
                process: (),
                name: Digest([position as u8; 32]),
                is_proven,
                missed_runs: 0,
                facts: facts(stage, 0),
            });
        }
        shelf
    }

    /// Returns the positions of those that go.
    fn going(
        old: &[(&str, bool)],
        new: KeptProcess,
        is_proven: bool,
        budget: u64,
    ) -> Option<Vec<u8>> {
        let names = shelf_of(old).in_the_way_of(&new, is_proven, budget)?;
        Some(names.iter().map(|name| name.0[0]).collect())
    }

    #[test]
    fn a_process_ends_when_the_runs_of_its_stage_keep_passing_it_by() {
        let mut shelf = shelf_of(&[("a", true), ("a", true), ("b", true)]);
        let name = Digest([0; 32]);
        let mut run = || shelf.count_run("a", &[Border { offset: 1, name }]);
        assert!((1..MOST_MISSED_RUNS).all(|_| run().is_empty()));
        let gone = Vec::from_iter(run().iter().map(|it| it.name.0[0]));
        assert_eq!(gone, [1]);
    }

    #[test]
    fn a_process_in_use_gives_way_only_to_one_of_its_own_stage() {
        let old = [("a", true), ("b", true)];
        assert_eq!(going(&old, facts("c", 1), true, 30), Some(vec![]));
        assert_eq!(going(&old, facts("c", 1), true, 20), None);
        assert_eq!(going(&old, facts("b", 1), true, 20), Some(vec![1]));
        assert_eq!(going(&old, facts("c", 6), true, 20), Some(vec![0]));
        assert_eq!(going(&old, facts("c", 6), true, 9), None);
    }

    #[test]
    fn a_stage_keeps_few_processes_and_the_unproven_go_first() {
        let old = [("a", true), ("a", false), ("b", false), ("a", false)];
        assert_eq!(going(&old, facts("a", 1), false, 1000), Some(vec![1]));
        assert_eq!(going(&old, facts("a", 1), true, 1000), Some(vec![]));
        assert_eq!(going(&old, facts("c", 1), true, 30), Some(vec![1, 2]));
        let full = [("a", true); MOST_OF_A_STAGE];
        assert_eq!(going(&full, facts("a", 1), true, 1000), Some(vec![0]));
    }
}
