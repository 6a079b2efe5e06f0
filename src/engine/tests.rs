//! These tests check the engine's decisions with a driver for a compiler that does not exist. Its first
//! stage reads the source, and each later one joins its inputs without their spaces.

use std::sync::Arc;

use bstr::ByteSlice;

use super::driver::{Driver, Site};
use super::task::Task;
use super::testing::{Trial, compile_error, try_plan};
use crate::base::bypass::Bypass;
use crate::config::shortcuts::Shortcut;
use crate::inputs::condition::Condition;
use crate::plan::testing::{CallFixture, toy_plan};
use crate::plan::{
    Artifact, CommandLine, Decision, FileId, Fit, Key, Messages, NewEntry, Outcome, Plan, Proviso,
    Stop, Storing,
};

const CHAIN: &[&[FileId]] = &[&[], &[0], &[1]];

/// What a test adds to the task of each later stage, before its action runs.
type Twist<'a> = &'a (dyn Fn(&Task, &mut Key) -> Result<(), Stop> + Sync);

struct Toy<'a>(&'a CommandLine, Twist<'a>);

impl Driver for Toy<'_> {
    fn command_line(&self) -> &CommandLine {
        self.0
    }

    fn plan(&self, _site: Site) -> Result<Plan, Bypass> {
        Ok(toy_plan(CHAIN))
    }

    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop> {
        let mut action = task.context.action(task.wait_for_inputs()?);
        if !action.inputs.is_empty() {
            action = task.context.keyed(action, |_| {});
            (self.1)(task, action.key_mut().unwrap())?;
        }
        task.run(&action)
    }
}

fn compile_with(fixture: &CallFixture, source: &str, twist: Twist) -> Result<Trial, String> {
    let toy = Toy(&fixture.command_line, twist);
    try_plan(&fixture.call(), &toy, &toy_plan(CHAIN), &|action| {
        let Some((_, input)) = action.inputs.first() else {
            return Ok(Outcome::of_file(0, Artifact::new(source)));
        };
        if input.contains(b"error") {
            return Err(compile_error("no good"));
        }
        let mut outcome =
            Outcome::of_file(action.stage, Artifact::new(input.bytes().replace(" ", "")));
        if let Some((_, warning)) = input.bytes().split_once_str("warning ") {
            outcome.messages = Messages::new(b"", warning);
        }
        Ok(outcome)
    })
}

fn compile(fixture: &CallFixture, source: &str) -> Trial {
    compile_with(fixture, source, &|_, _| Ok(())).unwrap()
}

#[test]
fn a_stage_runs_again_only_if_its_own_inputs_have_changed() {
    let fixture = CallFixture::new(&[]);
    assert_eq!(compile(&fixture, "a b").ran, ["toy 0", "toy 1", "toy 2"]);
    assert_eq!(compile(&fixture, "a b").ran, ["toy 0"]);
    let respaced = compile(&fixture, "a  b");
    assert_eq!(respaced.ran, ["toy 0", "toy 1"]);
    assert_eq!(respaced.output, "ab");
    assert_eq!(compile(&fixture, "a c").output, "ac");
}

#[test]
fn a_recache_reuses_nothing_and_a_read_only_cache_stores_nothing() {
    for variable in ["NVCACHE_RECACHE", "NVCACHE_READONLY"] {
        let fixture = CallFixture::new(&[(variable, "1")]);
        compile(&fixture, "a");
        assert_eq!(compile(&fixture, "a").ran.len(), 3, "{variable}");
    }
}

#[test]
fn an_error_stops_the_later_stages_and_is_never_stored() {
    let fixture = CallFixture::new(&[]);
    for _ in 0..2 {
        let trial = compile(&fixture, "error");
        assert_eq!(trial.ran, ["toy 0", "toy 1"]);
        assert_eq!((trial.status, trial.messages), (2, "no good".into()));
    }
}

#[test]
fn a_warning_is_reused_unless_it_holds_the_date() {
    for (warning, runs) in [("unused", 1), ("Jan  5 2027", 2)] {
        let fixture = CallFixture::new(&[]);
        let source = format!("warning {warning}");
        compile(&fixture, &source);
        let again = compile(&fixture, &source);
        assert_eq!((again.ran.len(), again.messages), (runs, warning.into()));
    }
}

#[test]
fn a_quick_run_is_not_stored_if_only_slow_ones_are_worth_it() {
    let fixture = CallFixture::new(&[]);
    let only_if_slow = |_: &Task, key: &mut Key| {
        key.storing = Storing::IfSlow;
        Ok(())
    };
    compile_with(&fixture, "a", &only_if_slow).unwrap();
    assert_eq!(compile(&fixture, "a").ran.len(), 3);
}

#[test]
fn after_a_failed_shortcut_only_the_stages_that_read_files_run_again() {
    let fail_once = |task: &Task, _: &mut Key| match (task.context.index, task.mode.failed) {
        (2, None) => Err(Stop::ShortcutFailed(Shortcut::LineNumbers, "too bold")),
        _ => Ok(()),
    };
    let fixture = CallFixture::new(&[("NVCACHE_RECACHE", "1")]);
    let trial = compile_with(&fixture, "a", &fail_once).unwrap();
    assert_eq!(trial.ran, ["toy 0", "toy 1", "toy 1", "toy 2"]);
    assert_eq!(trial.activity.refused[0].reason, "too bold");
}

#[test]
fn a_panic_or_a_doubt_in_a_task_is_no_compile_error() {
    let detour = |twist: Twist| {
        compile_with(&CallFixture::new(&[]), "a", twist)
            .err()
            .unwrap()
    };
    assert!(detour(&|_, _| panic!("a bug")).contains("internal error"));
    assert!(
        detour(&|_, _| Err(Stop::NeedsTruePaths("doubt".into()))).starts_with("NeedsTruePaths")
    );
}

/// Stores its text as an entry's terms, and takes only entries with the same. An empty one stores none.
struct SameTerms(&'static str);

impl Proviso for SameTerms {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        entry.terms = self.0.into();
        if self.0.is_empty() {
            Err("no terms".into())
        } else {
            Ok(())
        }
    }

    fn judge(&self, _condition: &Condition, terms: &[u8]) -> Decision<Fit> {
        if terms == self.0.as_bytes() {
            Ok(Fit::Exact)
        } else {
            Err("other terms".into())
        }
    }
}

#[test]
fn a_proviso_decides_what_is_stored_and_what_is_reused() {
    let fixture = CallFixture::new(&[]);
    let runs = ["", "", "one", "one", "two"].map(|terms| {
        let with_proviso = |_: &Task, key: &mut Key| {
            key.proviso = Some(Arc::new(SameTerms(terms)));
            Ok(())
        };
        compile_with(&fixture, "a", &with_proviso)
            .unwrap()
            .ran
            .len()
    });
    assert_eq!(runs, [3, 3, 3, 1, 3]);
}
