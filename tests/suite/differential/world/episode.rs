//! An episode is a random choice of changes, of a command line, and of the states to go through.

use std::fmt;

use fastrand::Rng;

use super::facts::{Change, Fact, Family, Job};
use super::kinds::{Kind, Kinds};

/// An episode takes one item from each group.
const FLAGS: &[&[&str]] = &[
    &["", "-MD -MF a.d", "-MD -MF a.d", "-MMD -MP -MF a.d"],
    &["", "", "-Xcompiler -Wall"],
];

pub struct Episode {
    /// The change that the episode is about comes first.
    changes: Vec<&'static Change>,
    pub job: Job,
    pub family: Family,
    pub flags: Vec<&'static str>,
    /// What the command line has before the source's name.
    pub source_prefix: &'static str,
    /// For each call, the index of each change's state.
    pub steps: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    AsListed,
    Shuffled,
}

impl Episode {
    pub fn draw(
        main: &'static Change,
        others: &[&'static Change],
        kinds: &Kinds,
        order: Order,
        random: &mut Rng,
    ) -> Self {
        let job = draw_job(main.jobs, random);
        let prefers_clang = random.u8(..3) == 0 && kinds.has(Kind::Clang);
        let preferred = if prefers_clang {
            Family::Clang
        } else {
            Family::Gcc
        };
        let mut flags = Vec::from_iter(FLAGS.iter().map(|group| *random.choice(*group).unwrap()));
        if random.u8(..5) == 0 && kinds.has(Kind::Debug) {
            flags.push("-g");
        }
        let mut this = Self {
            changes: vec![main],
            job,
            family: main.family.unwrap_or(preferred),
            flags,
            source_prefix: if random.bool() { "{root}/" } else { "" },
            steps: Vec::new(),
        };
        for _ in 0..2 {
            let candidate = *random.choice(others).unwrap();
            if this.can_take(candidate) {
                this.changes.push(candidate);
            }
        }
        this.draw_steps(order, random);
        this
    }

    fn can_take(&self, candidate: &Change) -> bool {
        candidate.is_good_company()
            && candidate.jobs.contains(&self.job)
            && candidate.family.is_none_or(|family| family == self.family)
            && !self.changes.iter().any(|it| it.conflicts_with(candidate))
    }

    /// Goes through every state of the main change, with nothing else moving, since a second change
    /// would cause a miss that hides a stale hit. Then it moves any of the changes.
    fn draw_steps(&mut self, order: Order, random: &mut Rng) {
        let draw_state = |change: &Change, random: &mut Rng| random.usize(..change.states.len());
        let mut step = Vec::from_iter(self.changes.iter().map(|it| draw_state(it, random)));
        let mut main_states = Vec::from_iter(0..self.changes[0].states.len());
        if order == Order::Shuffled {
            random.shuffle(&mut main_states);
        }
        for state in main_states {
            step[0] = state;
            self.steps.push(step.clone());
        }
        let further_steps = match (self.job, order) {
            (Job::CudaObject, Order::AsListed) => 0,
            (Job::C | Job::Cpp, _) => 3,
            _ => 1,
        };
        for _ in 0..further_steps {
            for _ in 0..random.usize(1..=2) {
                let index = random.usize(..step.len());
                let count = self.changes[index].states.len();
                step[index] = (step[index] + random.usize(1..count.max(2))) % count;
            }
            self.steps.push(step.clone());
        }
    }

    pub fn facts(&self, step: &[usize]) -> Vec<Fact> {
        let mut facts = Vec::new();
        for (change, &state) in self.changes.iter().zip(step) {
            facts.extend(change.always);
            facts.extend(change.states[state]);
        }
        facts
    }
}

/// Prefers the jobs that take little time.
fn draw_job(jobs: &[Job], random: &mut Rng) -> Job {
    let mut lots = Vec::new();
    for &job in jobs {
        let weight = match job {
            Job::C | Job::Cpp => 6,
            Job::Ptx | Job::Fatbin => 2,
            Job::CudaObject => 1,
        };
        lots.extend(std::iter::repeat_n(job, weight));
    }
    random.choice(lots).unwrap()
}

impl fmt::Display for Episode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.changes.iter().map(|change| change.name));
        write!(formatter, "{names:?}, {:?}, {:?}", self.job, self.family)
    }
}
