//! A sequence plays episodes against one cache, and judges each call.

use std::fs;
use std::panic::{self, AssertUnwindSafe};

use bstr::ByteSlice;
use fastrand::Rng;
use serde_json::Value;

use super::super::attempt::{Attempt, FRESH_AND_EXACT};
use super::changes;
use super::episode::{Episode, Order};
use super::facts::{Change, Job, Treatment};
use super::kinds::Kinds;
use super::layout::Layout;
use super::scene::Scene;
use super::strain::Strain;
use crate::support::Project;
use crate::support::oracle::{self, Observation};

pub struct Sequence<'a> {
    seed: u64,
    kinds: &'a Kinds,
    random: Rng,
    project: Project,
    layout: Layout,
    /// The steps since the start or the last failure, to print after the next failure.
    story: Vec<String>,
    failed_episodes: Vec<String>,
    counts: Counts,
}

#[derive(Default, Debug)]
struct Counts {
    /// The calls that were compared with the oracle, not counting the repeated ones.
    calls: u64,
    /// The calls to which the oracle gave another result than to the call before.
    changed_results: u64,
    /// The repeated calls that had to hit their records.
    repeated_as_hits: u64,
    /// The calls in a state that had got a record earlier in the episode, and the hits among them.
    returns: u64,
    returns_that_hit: u64,
    strained: u64,
    /// The strained calls that warned, fell back or failed.
    felt_the_strain: u64,
}

impl<'a> Sequence<'a> {
    pub fn new(seed: u64, kinds: &'a Kinds) -> Self {
        Self {
            seed,
            kinds,
            random: Rng::with_seed(seed),
            project: Project::new(""),
            layout: Layout::default(),
            story: Vec::new(),
            failed_episodes: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// Plays episodes until there have been that many calls, or else one for each change.
    pub fn run(mut self, calls: Option<u64>) {
        let mut changes = Vec::from_iter(changes::all());
        changes.retain(|change| change.kinds.iter().all(|&kind| self.kinds.has(kind)));
        assert!(!changes.is_empty(), "TEST_CHANGES leaves no change");
        let mut order = Order::AsListed;
        loop {
            self.random.shuffle(&mut changes);
            for change in &changes {
                if calls.is_none_or(|calls| self.counts.calls < calls) {
                    self.try_episode(change, &changes, order);
                }
            }
            if calls.is_none_or(|calls| self.counts.calls >= calls) {
                break;
            }
            order = Order::Shuffled;
        }
        let counts = &self.counts;
        println!("seed {}: {counts:?}", self.seed);
        let failures = self.failed_episodes.join("\n");
        assert!(failures.is_empty(), "these episodes failed:\n{failures}");
        assert!(
            counts.changed_results > counts.calls / 3,
            "too few changes mattered"
        );
        assert!(
            counts.returns_that_hit >= counts.returns / 2,
            "too few returns were hits"
        );
        assert!(
            counts.felt_the_strain >= counts.strained.div_ceil(4),
            "too few calls felt their strain"
        );
        if changes.iter().any(|change| change.is_good_company()) {
            assert!(
                counts.repeated_as_hits > counts.calls / 4,
                "too few calls had to be hits"
            );
        }
    }

    /// The sequence goes on after an episode fails, so that one long run shows every fault.
    fn try_episode(&mut self, main: &'static Change, others: &[&'static Change], order: Order) {
        // With a generator of its own, an episode that ends early does not change the later ones.
        let mut random = self.random.fork();
        let episode = Episode::draw(main, others, self.kinds, order, &mut random);
        self.story.push(episode.to_string());
        let played = panic::catch_unwind(AssertUnwindSafe(|| self.play(&episode, &mut random)));
        if played.is_err() {
            let failure = format!(
                "TEST_SEED={}, call {}: {episode}",
                self.seed, self.counts.calls
            );
            let story = std::mem::take(&mut self.story).join("\n");
            eprintln!("The steps so far:\n{story}\nThe last one failed. {failure}\n");
            self.failed_episodes.push(failure);
        }
    }

    fn play(&mut self, episode: &Episode, random: &mut Rng) {
        self.layout.clear();
        let mut previous = Observation::new();
        let mut recorded_steps = Vec::new();
        for step in &episode.steps {
            self.counts.calls += 1;
            let scene = Scene::new(&self.project, episode, step, self.counts.calls);
            self.story
                .push(format!("  states {step:?}: {}", scene.args));
            self.layout.update(&self.project, &scene.root, &scene.tree);
            let expected = self.ask_oracle(&scene);
            self.counts.changed_results += u64::from(expected.facts != previous);

            let call = match scene.shortage {
                Some(shortage) => {
                    let strain = Strain::draw(shortage, &self.project, &scene, random);
                    self.compare_under_strain(&scene, &expected, &strain)
                }
                None => self.compare(&scene, &expected, "the call"),
            };
            if expected.has_succeeded() {
                self.repeat(&scene, &expected);
            }
            if recorded_steps.contains(&step) {
                self.counts.returns += 1;
                self.counts.returns_that_hit += u64::from(call["outcome"] == "hit");
            }
            let is_ordinary = scene.treatment == Treatment::Record && scene.shortage.is_none();
            if is_ordinary && expected.has_succeeded() {
                recorded_steps.push(step);
            }
            previous = expected.facts;
        }
    }

    /// The oracle is plain nvcc. For an output that bases change, it is nvcache, with no reuse and
    /// no shortcut.
    fn ask_oracle(&self, scene: &Scene) -> Attempt {
        let mut expected = scene.run(&mut scene.command(&self.project, &[]));
        if scene.differs_from_nvcc_on_purpose() {
            let mut command = scene.command(&self.project, &[self.launcher()]);
            let fresh = scene.run(command.envs(FRESH_AND_EXACT));
            expected.assert_same_but_for("a.out", &fresh.facts, "the oracle under bases");
            expected = fresh;
        }
        assert_eq!(expected.warnings, [""; 0], "the oracle warned");
        if !scene.may_fail {
            oracle::assert_succeeded(&expected.facts);
        }
        expected
    }

    fn launcher(&self) -> String {
        self.project.program.to_str().unwrap().into()
    }

    /// Makes a call that lacks nothing, so it may not warn. Returns its entry in the journal.
    fn compare(&mut self, scene: &Scene, expected: &Attempt, context: &str) -> Value {
        self.clear_journal();
        let attempt = scene.run(&mut scene.command(&self.project, &[self.launcher()]));
        let call = self.project.calls().pop().unwrap_or_default();
        let outcome = format!("    {context}: {} {}", call["outcome"], call["causes"]);
        self.story.push(outcome);
        oracle::assert_same(&expected.facts, &attempt.facts, context);
        assert_eq!(attempt.warnings, [""; 0], "{context} warned");
        if scene.treatment != Treatment::Bypass {
            assert!(!call.is_null(), "{context} is not in the journal");
            assert_ne!(call["outcome"], "bypassed", "{context}: {call}");
        }
        call
    }

    /// Makes the same call again, which must reuse all that the scene's treatment promises.
    fn repeat(&mut self, scene: &Scene, expected: &Attempt) {
        let has_device_stages = !matches!(scene.job, Job::C | Job::Cpp);
        if scene.treatment == Treatment::Record {
            let call = self.compare(scene, expected, "the same call again");
            crate::support::assert_ran_no_stage(&call);
            self.counts.repeated_as_hits += 1;
        } else if !has_device_stages {
            self.compare(scene, expected, "the same call again");
        } else if scene.treatment == Treatment::NoRecord {
            let call = self.compare(scene, expected, "the same call again");
            let ran = self.project.ran();
            assert!(!ran.contains(&"cicc".into()), "cicc ran again: {call}");
        }
    }

    /// Makes a call under the strain, and then one without, whose entry in the journal it returns.
    ///
    /// The strained call may warn once and fall back. It may fail only if plain nvcc fails under
    /// the same strain, and may deliver something wrong only by falling back to an nvcc that does.
    fn compare_under_strain(
        &mut self,
        scene: &Scene,
        expected: &Attempt,
        strain: &Strain,
    ) -> Value {
        let mut launchers = strain.prepare(&self.project);
        launchers.push(self.launcher());
        self.clear_journal();
        let attempt = scene.run(&mut scene.command(&self.project, &launchers));
        let status = &attempt.facts["status"];
        let warnings = &attempt.warnings;
        self.story.push(format!(
            "    with {strain:?}: status {status}, {warnings:?}"
        ));
        // The journal's line may be cut, so it is not parsed.
        let journal = fs::read(self.project.cache.join("v1/journal.jsonl")).unwrap_or_default();
        let is_bypassed = journal.contains_str(r#""outcome":"bypassed""#);
        let may_have_fallen_back = is_bypassed || !warnings.is_empty();
        self.counts.strained += 1;
        self.counts.felt_the_strain += u64::from(may_have_fallen_back || !attempt.has_succeeded());

        let call = self.compare(scene, expected, "the call with room again");

        assert!(warnings.len() <= 1, "more than one warning: {warnings:?}");
        assert_ne!(status, "Some(124)", "the strained call hung");
        assert_ne!(status, "Some(99)", "the small disk could not be set up");
        if attempt.has_succeeded() && !may_have_fallen_back {
            oracle::assert_same(&expected.facts, &attempt.facts, "the strained call");
        } else if attempt.facts != expected.facts {
            let launchers = strain.prepare(&self.project);
            let plain = scene.run(&mut scene.command(&self.project, &launchers));
            if attempt.has_succeeded() || plain.has_succeeded() {
                let context = "the strained call, against nvcc under the same strain";
                oracle::assert_same(&plain.facts, &attempt.facts, context);
            }
        }
        call
    }

    /// Leaves the next call alone in the journal, and drops any line that a full disk has cut.
    fn clear_journal(&self) {
        let _ = fs::remove_file(self.project.cache.join("v1/journal.jsonl"));
    }
}
