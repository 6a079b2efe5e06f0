//! The oracle compares all that a user can observe of a call through nvcache with the same call of
//! plain nvcc.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use bstr::{BString, ByteSlice};

use super::dwarf::TEMPORARY;
use super::elf::observe_host_object;
use super::journal::assert_ran_no_stage;
use super::project::Project;
use super::system::files_under;

/// Facts by name, so that a failure can say which of them differ.
pub type Observation = BTreeMap<String, BString>;

/// Leaves out what differs between two runs of nvcc itself: temporary names and timings.
fn repeatable_messages(messages: &[u8]) -> BString {
    messages
        .lines_with_terminator()
        .filter(|line| !line.contains_str("Compile time"))
        .flat_map(|line| line.split_inclusive(|&byte| byte == b' '))
        .flat_map(without_temporary_name)
        .collect()
}

/// Turns `'/tmp/tmpxft_00003f7e_00000000-6_a.ptx',` into `'a.ptx',`.
fn without_temporary_name(word: &[u8]) -> Vec<u8> {
    let Some(name_start) = word.find(TEMPORARY) else {
        return word.to_vec();
    };
    let path_start = word[..name_start].find_byte(b'/').unwrap_or(name_start);
    let after_the_numbers = word[name_start..].splitn_str(4, "_").last().unwrap();
    [&word[..path_start], after_the_numbers].concat()
}

pub fn observe_output(output: &Output) -> Observation {
    let status = format!("{:?}", output.status.code());
    Observation::from([
        ("status".into(), status.into()),
        ("stdout".into(), repeatable_messages(&output.stdout)),
        ("stderr".into(), repeatable_messages(&output.stderr)),
    ])
}

/// A host object gives several facts, whose names are `name`, a space and the part. Any other file
/// gives one fact, its bytes.
pub fn observe_file(path: &Path, name: &str) -> Observation {
    let bytes = fs::read(path).unwrap();
    match observe_host_object(path, &bytes) {
        Some(parts) => parts
            .into_iter()
            .map(|(part, content)| (format!("{name} {part}"), content))
            .collect(),
        None => Observation::from([(name.into(), bytes.into())]),
    }
}

#[track_caller]
pub fn assert_same(expected: &Observation, got: &Observation, context: &str) {
    for name in expected.keys().chain(got.keys()) {
        match (expected.get(name), got.get(name)) {
            (Some(expected), Some(got)) if expected == got => {}
            (Some(expected), Some(got)) => {
                let pairs = expected.iter().zip(got.iter());
                let common = pairs.take_while(|(left, right)| left == right).count();
                panic!(
                    "{context}: {name} differs at byte {common}\nnvcc:    {:?}\nnvcache: {:?}",
                    excerpt(expected, common),
                    excerpt(got, common)
                );
            }
            (Some(_), None) => panic!("{context}: only nvcc gave {name}"),
            (None, _) => panic!("{context}: only nvcache gave {name}"),
        }
    }
}

fn excerpt(fact: &[u8], around: usize) -> BString {
    let start = around.saturating_sub(500);
    let end = fact.len().min(around + 1000);
    fact[start..end].into()
}

impl Project {
    /// Runs a command, and takes away the files that it made.
    pub fn observe(&self, command: &mut Command) -> Observation {
        let before = files_under(&self.dir);
        let mut facts = observe_output(&command.output().unwrap());
        for path in files_under(&self.dir) {
            if !before.contains(&path) {
                let name = path.strip_prefix(&self.dir).unwrap().to_string_lossy();
                facts.extend(observe_file(&path, &name));
                fs::remove_file(&path).unwrap();
            }
        }
        facts
    }

    /// Observes plain nvcc.
    pub fn plain(&self, args: impl AsRef<[u8]>) -> Observation {
        self.observe(&mut self.command(&self.nvcc, args))
    }

    /// Checks that plain nvcc succeeds, and that one call gives the same without a bypass.
    #[track_caller]
    pub fn same(&self, args: impl AsRef<[u8]>) {
        let expected = self.plain(&args);
        assert_succeeded(&expected);
        self.assert_cache_gives(&expected, args.as_ref());
    }

    /// Checks that plain nvcc succeeds, and that a call gives the same by a bypass for `reason`.
    #[track_caller]
    pub fn bypasses(&self, args: impl AsRef<[u8]>, reason: &str) {
        let expected = self.plain(&args);
        assert_succeeded(&expected);
        self.assert_gives(&expected, args.as_ref());
        self.assert_bypassed(reason);
    }

    /// Checks that plain nvcc fails, and that two calls through nvcache fail in the same way.
    #[track_caller]
    pub fn fails_the_same(&self, args: &str) {
        let expected = self.plain(args);
        assert_ne!(expected["status"], "Some(0)", "nvcc accepts {args}");
        self.assert_gives(&expected, args.as_bytes());
        self.assert_gives(&expected, args.as_bytes());
    }

    /// Checks that two calls give nvcc's result, and that the second runs no stage.
    #[track_caller]
    pub fn caches(&self, args: impl AsRef<[u8]>) {
        let expected = self.plain(&args);
        assert_succeeded(&expected);
        self.assert_gives(&expected, args.as_ref());
        self.assert_gives(&expected, args.as_ref());
        assert_ran_no_stage(&self.last_call());
    }

    /// Fills the cache, and leaves no output behind.
    #[track_caller]
    pub fn prime(&self, args: &str) {
        assert_succeeded(&self.observe(&mut self.launcher(args)));
    }

    /// Makes a call that must reach the cache, and must not be bypassed there.
    #[track_caller]
    pub fn observe_cached(&self, args: impl AsRef<[u8]>) -> Observation {
        let earlier = self.calls().pop();
        let facts = self.observe(&mut self.launcher(args));
        let call = self.last_call();
        assert_ne!(
            Some(&call),
            earlier.as_ref(),
            "the call did not reach the cache"
        );
        assert_ne!(call["outcome"], "bypassed", "{call}");
        facts
    }

    #[track_caller]
    fn assert_cache_gives(&self, expected: &Observation, args: &[u8]) {
        assert_same(expected, &self.observe_cached(args), &args.to_str_lossy());
    }

    #[track_caller]
    fn assert_gives(&self, expected: &Observation, args: &[u8]) {
        let got = self.observe(&mut self.launcher(args));
        assert_same(expected, &got, &args.to_str_lossy());
    }
}

#[track_caller]
pub fn assert_succeeded(facts: &Observation) {
    assert_eq!(facts["status"], "Some(0)", "{}", facts["stderr"]);
}

/// Checks that a call which hits gives nvcc's new result after the change. The change must alter
/// that result, or the test would prove nothing.
#[track_caller]
pub fn notices(project: &mut Project, args: &str, change: impl FnOnce(&mut Project)) {
    notices_after(&["hit"], project, args, change);
}

/// Like [`notices`], for a call of which some compiler runs each time.
#[track_caller]
pub fn notices_without_hit(project: &mut Project, args: &str, change: impl FnOnce(&mut Project)) {
    notices_after(&["partial", "miss"], project, args, change);
}

/// `outcomes` are those that the call may have when it is repeated before the change.
#[track_caller]
fn notices_after(
    outcomes: &[&str],
    project: &mut Project,
    args: &str,
    change: impl FnOnce(&mut Project),
) {
    project.observe_cached(args);
    let before = project.observe_cached(args);
    assert_succeeded(&before);
    let repeated = project.last_call();
    assert!(
        outcomes.iter().any(|it| repeated["outcome"] == *it),
        "{repeated}"
    );

    change(project);
    let expected = project.plain(args);
    assert_succeeded(&expected);
    assert!(before != expected, "the change has no effect on {args}");
    project.assert_gives(&expected, args.as_bytes());
}

/// Blanks the digits in which the module id of `a.cu` differs with each delivery.
pub fn with_blank_endings(facts: Observation) -> Observation {
    const BEFORE: &str = "_a_cu_";
    const LENGTH: usize = "01234567_1234567".len();
    let blank = |text: &[u8]| {
        let mut blanked = BString::from(text);
        for start in text.find_iter(BEFORE).map(|at| at + BEFORE.len()) {
            blanked[start..text.len().min(start + LENGTH)].fill(b'?');
        }
        blanked
    };
    let all = facts.into_iter();
    all.map(|(name, fact)| (blank(name.as_bytes()).to_string(), blank(&fact)))
        .collect()
}
