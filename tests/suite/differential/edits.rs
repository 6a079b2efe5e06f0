//! These tests make random edits, change flags, evict and damage files, and kill servers, and they
//! compare each result with nvcc's.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::Value;

use super::attempt::{Attempt, FRESH_AND_EXACT};
use super::settings::setting;
use super::subjects::Subject;
use crate::support::oracle::{self, Observation};
use crate::support::*;

const CALLS_AT_ONCE: usize = 2;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn random_sequences_match_nvcc() {
    let seed = setting("TEST_SEED", 1);
    let workers = setting("TEST_WORKERS", 1);
    let calls = setting("TEST_CALLS", 28).div_ceil(workers);
    std::thread::scope(|scope| {
        for worker in 0..workers {
            scope.spawn(move || {
                Sequence::new(Subject::cuda(), seed + worker, Checkouts::One).run(calls)
            });
        }
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn random_sequences_in_two_checkouts_match_a_fresh_compile() {
    Sequence::new(
        Subject::cuda(),
        setting("TEST_SEED", 1) + 1000,
        Checkouts::Two,
    )
    .run(12);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn random_sequences_of_sources_that_share_headers_match_nvcc() {
    let seed = setting("TEST_SEED", 1) + 3000;
    let mut sequence = Sequence::new(Subject::cuda_pair(), seed, Checkouts::One);
    sequence.project.set("NVCACHE_SHORTCUTS", "always");
    let calls = sequence.run(setting("TEST_CALLS", 16));
    for tool in ["cudafe++", "cicc", "host compile"] {
        let mut stages = calls
            .iter()
            .flat_map(|call| call["stages"].as_array().unwrap());
        let was_spared = stages.any(|it| it["tool"] == tool && it["had_parsed_headers"] == true);
        assert!(was_spared, "{tool} never had parsed headers");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn random_sequences_match_gcc_and_clang() {
    let seed = setting("TEST_SEED", 1);
    let calls = setting("TEST_CALLS", 80);
    for compiler in ["gcc", "clang"] {
        Sequence::new(Subject::host(compiler), seed, Checkouts::One).run(calls);
        Sequence::new(Subject::host(compiler), seed + 1000, Checkouts::Two).run(calls / 2);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Checkouts {
    /// The oracle is plain nvcc.
    One,
    /// Base directories change the output on purpose. So the oracle for that is nvcache, with no
    /// reuse and no shortcut, and the oracle for all else is plain nvcc.
    Two,
}

struct Sequence {
    subject: Subject,
    seed: u64,
    checkouts: Checkouts,
    random: Rng,
    project: Project,
    /// The checkout of the current round.
    directory: PathBuf,
    /// For each of the places, the index of the text that stands there.
    texts: Vec<usize>,
    /// For each call and each group of flags, the index of the chosen flags.
    flags: [Vec<usize>; CALLS_AT_ONCE],
    /// The damaged files that nvcache has not found yet, with their damaged content. It finds one
    /// only when a call needs it, which may be many rounds later.
    damaged: BTreeMap<PathBuf, Vec<u8>>,
    /// The calls that compiled, not counting the repeated ones.
    compiled: usize,
    /// Those of the compiled calls that were hits or partial hits.
    reused: usize,
    /// The repeated calls that had to be direct hits.
    repeated: usize,
}

impl Sequence {
    fn new(subject: Subject, seed: u64, checkouts: Checkouts) -> Self {
        let mut project = Project::without_toolkit();
        project.nvcc = subject.compiler.clone();
        Self {
            seed,
            checkouts,
            random: Rng::with_seed(seed),
            directory: project.path("one"),
            project,
            texts: vec![0; subject.places.len()],
            flags: std::array::from_fn(|_| vec![0; subject.flags.len()]),
            subject,
            damaged: BTreeMap::new(),
            compiled: 0,
            reused: 0,
            repeated: 0,
        }
    }

    /// Returns the journal's entries for all calls.
    fn run(mut self, calls: u64) -> Vec<Value> {
        for round in 0..calls.div_ceil(CALLS_AT_ONCE as u64) {
            self.edit();
            self.disturb_store();
            self.compare(round);
        }
        let summary = format!(
            "seed {}: of {} calls that compiled, {} reused a result and {} were repeated as hits",
            self.seed, self.compiled, self.reused, self.repeated
        );
        println!("{summary}");
        // A round makes one small change, so most calls of nvcc can reuse something. A call of gcc
        // has only one stage, which only a change of the other call's flags spares.
        let share = if self.subject.source == "a.cu" { 2 } else { 10 };
        assert!(self.reused > self.compiled / share, "{summary}");
        // Rounds with a fault have no calls that must be hits, and they must not be all there is.
        assert!(self.repeated > self.compiled / 4, "{summary}");
        self.project.calls()
    }

    /// Changes one place in the sources and one group of flags.
    fn edit(&mut self) {
        let is_second = self.checkouts == Checkouts::Two && self.random.bool();
        self.directory = self.project.path(if is_second { "two" } else { "one" });
        let place = self.random.usize(..self.subject.places.len());
        self.texts[place] = self.random.usize(..self.subject.places[place].1.len());
        for name in [
            self.subject.source,
            "second/gain.h",
            "first/gain.h",
            "bias.h",
        ] {
            self.write_source(name);
        }
        if let Some(twin) = self.subject.twin {
            let source = fs::read_to_string(self.directory.join(self.subject.source)).unwrap();
            self.write_if_changed("on_the_way.h", "#include <gain.h>\n");
            self.write_if_changed(twin, &source.replace("<gain.h>", "\"on_the_way.h\""));
        }
        let group = self.random.usize(..self.subject.flags.len());
        let choice = self.random.usize(..self.subject.flags[group].len());
        let call = self.random.usize(..CALLS_AT_ONCE);
        self.flags[call][group] = choice;
    }

    /// A file with no text is removed, and one that has not changed is left alone.
    fn write_source(&self, name: &str) {
        let mut content = String::new();
        for ((file, texts), &choice) in self.subject.places.iter().zip(&self.texts) {
            if *file == name {
                content += texts[choice];
            }
        }
        self.write_if_changed(name, &content);
    }

    fn write_if_changed(&self, name: &str, content: &str) {
        let path = self.directory.join(name);
        if content == fs::read_to_string(&path).unwrap_or_default() {
            return;
        }
        if content.is_empty() {
            fs::remove_file(path).unwrap();
        } else {
            self.project.write(path.to_str().unwrap(), content);
        }
    }

    /// Now and then removes or damages a quarter of the stored files.
    fn disturb_store(&mut self) {
        let disturbance = self.random.u8(..8);
        // The number of files depends on timing. They get their own generator, so that a seed
        // repeats its sequence.
        let mut random = self.random.fork();
        let mut files = self.project.stored_files();
        files.retain(|_| random.u8(..4) == 0);
        for file in files {
            if disturbance == 0 {
                fs::remove_file(&file).unwrap();
                self.damaged.remove(&file);
            } else if disturbance == 1 && !self.damaged.contains_key(&file) {
                let mut bytes = fs::read(&file).unwrap();
                let middle = bytes.len() / 2;
                bytes[middle] ^= 4;
                fs::write(&file, &bytes).unwrap();
                self.damaged.insert(file, bytes);
            }
        }
    }

    /// Whether nvcache has removed or replaced a damaged file since this was last asked.
    fn has_found_damage(&mut self) -> bool {
        let before = self.damaged.len();
        self.damaged
            .retain(|file, damaged| fs::read(file).is_ok_and(|bytes| bytes == *damaged));
        self.damaged.len() < before
    }

    /// Runs the round's calls through the oracle and through nvcache, and then through nvcache
    /// again.
    fn compare(&mut self, round: u64) {
        let context = format!(
            "seed {}, round {round}, texts {:?}, calls {:?}",
            self.seed,
            self.texts,
            Vec::from_iter((0..CALLS_AT_ONCE).map(|call| self.args(call)))
        );
        let kills_server = self.checkouts == Checkouts::One && self.random.u8(..8) == 0;
        let oracles = self.start_all(Self::oracle);
        let expected: Vec<Observation> = self
            .finish_all(oracles)
            .into_iter()
            .map(|attempt| {
                assert_eq!(attempt.warnings, [""; 0], "{context}: the oracle warned");
                attempt.facts
            })
            .collect();

        if self.checkouts == Checkouts::Two {
            let plain = self.finish_all(self.start_all(Self::plain));
            for (call, (plain, expected)) in plain.iter().zip(&expected).enumerate() {
                plain.assert_same_but_for(&format!("{call}.out"), expected, &context);
            }
        }
        if kills_server {
            self.compare_with_killed_server(&expected, &context);
            return;
        }
        let successes = expected.iter().filter(|facts| facts["status"] == "Some(0)");
        let successes = successes.count();
        let count = |calls: &[Value], is_counted: fn(&Value) -> bool| {
            calls.iter().filter(|call| is_counted(call)).count()
        };
        let damaged_before = self.damaged.len();

        let first = self.compare_with_live_server(&expected, &context);
        self.compiled += successes;
        self.reused += count(&first, |call| {
            call["outcome"] == "hit" || call["outcome"] == "partial"
        });
        let second = self.compare_with_live_server(&expected, &context);
        if self.damaged.len() == damaged_before {
            let direct_hits = count(&second, |call| call["direct"] == true);
            assert_eq!(direct_hits, successes, "{context}: {second:?}");
            self.repeated += successes;
        }
    }

    /// No call may fall back, and one may warn only of damage that was really there. Returns the
    /// journal's entries for the calls.
    fn compare_with_live_server(&mut self, expected: &[Observation], context: &str) -> Vec<Value> {
        let earlier_calls = self.project.calls().len();
        let attempts = self.finish_all(self.start_all(Self::launcher));
        let has_found_damage = self.has_found_damage();
        for (expected, attempt) in expected.iter().zip(&attempts) {
            oracle::assert_same(expected, &attempt.facts, context);
            for warning in &attempt.warnings {
                let is_due = has_found_damage && warning.contains("damaged");
                assert!(is_due, "{context}: {warning}");
            }
        }
        let calls = self.project.calls().split_off(earlier_calls);
        assert_eq!(calls.len(), CALLS_AT_ONCE, "{context}: {calls:?}");
        for call in &calls {
            assert_ne!(call["outcome"], "bypassed", "{context}: {call}");
        }
        calls
    }

    /// A call may fall back, with one warning, but its result must still be nvcc's.
    fn compare_with_killed_server(&mut self, expected: &[Observation], context: &str) {
        let server = self.project.server();
        let children = self.start_all(Self::launcher);
        std::thread::sleep(Duration::from_millis(self.random.u64(..800)));
        signal(server, Signal::SIGKILL);
        let attempts = self.finish_all(children);
        wait_until("the server ends", || !is_running(server));
        // Damage that was found in this round must not excuse a warning in the next.
        self.has_found_damage();
        for (expected, attempt) in expected.iter().zip(&attempts) {
            oracle::assert_same(expected, &attempt.facts, context);
            let warnings = &attempt.warnings;
            assert!(warnings.len() <= 1, "{context}: {warnings:?}");
        }
    }

    fn args(&self, call: usize) -> String {
        let mut flags = Vec::new();
        for (group, &choice) in self.subject.flags.iter().zip(&self.flags[call]) {
            flags.push(group[choice]);
        }
        let flags = flags.join(" ");
        let root = self.directory.display();
        let source = self
            .subject
            .twin
            .filter(|_| call == 1)
            .unwrap_or(self.subject.source);
        format!("{flags} -I{root}/first -I{root}/second {root}/{source} -o {call}.out")
    }

    fn launcher(&self, call: usize) -> Command {
        let mut command = self.project.launcher(self.args(call));
        if self.checkouts == Checkouts::Two {
            command.env("NVCACHE_BASEDIRS", &self.directory);
        }
        command
    }

    fn plain(&self, call: usize) -> Command {
        self.project
            .command(&self.subject.compiler, self.args(call))
    }

    fn oracle(&self, call: usize) -> Command {
        if self.checkouts == Checkouts::One {
            return self.plain(call);
        }
        let mut command = self.launcher(call);
        command.envs(FRESH_AND_EXACT);
        command
    }

    fn start_all(&self, command: fn(&Self, usize) -> Command) -> Vec<Child> {
        let start = |call| {
            command(self, call)
                .current_dir(&self.directory)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        (0..CALLS_AT_ONCE).map(start).collect()
    }

    fn finish_all(&self, children: Vec<Child>) -> Vec<Attempt> {
        let numbered = children.into_iter().enumerate();
        numbered
            .map(|(call, child)| self.finish(call, child))
            .collect()
    }

    /// Waits for a call, and takes away its outputs.
    fn finish(&self, call: usize, child: Child) -> Attempt {
        let output = child.wait_with_output().unwrap();
        let names = ["out", "d", "su", "dwo"].map(|extension| format!("{call}.{extension}"));
        Attempt::collect(
            output,
            &self.directory,
            &names.each_ref().map(String::as_str),
        )
    }
}
