//! These tests run a shell in a tool's place, to see what the runner makes of each way to end.

use std::fs;
use std::os::fd::AsRawFd;

use bstr::ByteSlice;
use nix::unistd::Pid;

use super::Runner;
use super::activity::Activity;
use super::board::Board;
use super::hints::Hints;
use super::process::caller::Caller;
use super::session::{ProgramRunner, Resources};
use crate::base::bypass::Reason;
use crate::base::content::{Content, MAX_HELD_BYTES};
use crate::base::os::{Env, as_bytes};
use crate::plan::testing::{CallFixture, toy_plan};
use crate::plan::{Arg, Artifact, Context, Outcome, Plan, Stop, WORKSPACE_TOKEN};

/// Runs a script that gets the path of its input as `$1`, and that of its output as `$2`.
fn run_with(script: &str, input: &str, adjust: impl FnOnce(&mut Plan)) -> Result<Outcome, Stop> {
    let [cwd, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut fixture = CallFixture::new(&[]);
    fixture.request.cwd = as_bytes(cwd.path()).into();
    let call = &fixture.call();

    let mut plan = toy_plan(&[&[], &[0]]);
    plan.env = Env::of_this_process();
    plan.tools[1].program = "/bin/sh".into();
    let words = ["-c", script, "toy"].map(|word| Arg::Text(word.into()));
    let paths = [0, 1].map(|file| Arg::Path("".into(), file));
    plan.stages[1].args = [&words[..], &paths].concat();
    adjust(&mut plan);
    let plan = &plan;

    let action = Context::new(call, plan, 1).action(vec![(0, Artifact::new(input))]);
    let caller = Caller::of(Pid::this(), 0o22, None).unwrap();
    let (resources, hints) = (Resources::default(), Hints::load(call));
    let runner = ProgramRunner::new(&resources, call, plan, &caller, scratch.path(), &hints);
    let board = Board::new(plan, vec![0, 0], vec![0, 1]);
    runner.run(&action, &board, &|| false, &mut Activity::default())
}

#[test]
fn what_a_tool_writes_names_no_workspace() {
    let script = r#"grep -q "$1" "$1" && cp "$1" "$2" && echo "see $1""#;
    let text = format!("# 1 \"{WORKSPACE_TOKEN}/file0\"\n");
    let with_markers = |plan: &mut Plan| {
        plan.files
            .iter_mut()
            .for_each(|file| file.format.has_line_markers = true)
    };
    let outcome = run_with(script, &text, with_markers).ok().unwrap();
    assert_eq!(outcome.only_file().bytes().as_bstr(), text);
    assert_eq!(
        outcome.messages.joined().as_bstr(),
        format!("see {WORKSPACE_TOKEN}/file0\n")
    );
}

#[test]
fn a_run_that_is_not_understood_sends_the_call_to_the_compiler() {
    for (script, expected) in [
        ("true", Reason::UnknownStage),
        (r#"echo a >"$2"; echo b >"$2.more""#, Reason::SideOutput),
        (
            r#"echo a >"$2"; sleep 0.1; echo b >named"#,
            Reason::SideOutput,
        ),
        (r#"printf 'cut...' >"$2""#, Reason::Fault),
        (r#"echo half >"$2"; false"#, Reason::Rejected),
        ("kill -SEGV $$", Reason::Killed),
    ] {
        let result = run_with(script, "", |plan| {
            plan.tools[1].must_not_write.push("named".into())
        });
        assert!(
            matches!(result, Err(Stop::Bypass(bypass)) if bypass.reason == expected),
            "{script}"
        );
    }
}

#[test]
fn a_compile_error_says_whether_the_old_output_is_gone() {
    for (script, removed) in [("exit 3", 0), (r#"rm "$2"; exit 3"#, 1)] {
        let Err(Stop::CompileError(error)) = run_with(script, "", |_| {}) else {
            panic!("{script} gave no compile error");
        };
        assert_eq!((error.status, error.changed_outputs.len()), (3, removed));
    }
}

#[test]
fn waiting_is_no_cpu_time() {
    let outcome = run_with(r#"sleep 1; echo a >"$2""#, "", |_| {})
        .ok()
        .unwrap();
    let run = outcome.run.unwrap();
    assert!(run.cpu_millis + 900 < run.millis);
}

#[test]
fn a_large_output_is_not_held_in_memory() {
    for ignores_write_errors in [false, true] {
        let script = format!(r#"head -c {} /dev/zero >"$2""#, MAX_HELD_BYTES + 1);
        let adjust =
            |plan: &mut Plan| plan.stages[1].tool.ignores_write_errors = ignores_write_errors;
        let outcome = run_with(&script, "", adjust).ok().unwrap();
        let Content::InFile {
            file: Some(file),
            size,
            ..
        } = outcome.only_file().content()
        else {
            panic!("the output is held");
        };
        let place = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        assert!(*size > MAX_HELD_BYTES && !as_bytes(&place).starts_with(b"/memfd:"));
    }
}
