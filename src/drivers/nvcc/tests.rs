//! These tests run the tasks of a recorded plan with stand-ins for the tools, to see which of them an
//! edit runs again. In the sources here, a line with `device` in it is device code.

use bstr::ByteSlice;

use super::testing::Example;
use super::tools::{HOST_SOURCE, MODULE_ID};
use crate::base::digest::Digest;
use crate::cpp::lexer;
use crate::drivers::gcc::tools::{HOST_COMPILE, PREPROCESSED};
use crate::engine::testing::{Trial, compile_error, try_plan};
use crate::plan::{Action, Artifact, FileId, Format, Messages, Outcome, WORKSPACE_TOKEN};

const SOURCE: &str = "device one;\nhost one;\n";
const STEADY_ID: &str = "_c2de202b_4_a_cu__Z1kPf";

/// The lines of the inputs that have `word`, and the markers if they are wanted.
fn lines_with(action: &Action, word: &str, has_markers: bool) -> String {
    let mut kept = String::new();
    let inputs = action.inputs.iter();
    let lines = inputs.flat_map(|(_, input)| lexer::code_lines(input.bytes()));
    for line in lines.filter(|line| line.text.contains_str(word)) {
        if has_markers {
            kept += &format!("# {} \"a.cu\"\n", line.position.line);
        }
        kept += &line.text.to_str_lossy();
    }
    kept
}

/// What a stand-in tool writes into a file of this format.
fn content(action: &Action, format: Format, source: &str, id: &str) -> String {
    let inputs = action.inputs.iter().map(|(_, input)| input.bytes());
    let joined = bstr::concat(inputs).as_bstr().to_string();
    match (action.name, format) {
        ("preprocess", PREPROCESSED) if action.inputs.is_empty() => {
            format!("# 1 \"a.cu\"\n{source}")
        }
        ("preprocess", _) => format!("# 1 \"{WORKSPACE_TOKEN}/a.cpp\"\n{joined}"),
        ("cudafe++", MODULE_ID) => id.into(),
        ("cudafe++", _) => format!(
            "using _GLOBAL__N_{id};\n{}",
            lines_with(action, "host", true)
        ),
        ("cicc" | "probe", HOST_SOURCE) => "stub;\n".into(),
        ("cicc" | "probe", _) => lines_with(action, "device", false),
        ("fatbinary", _) => format!("\".quad 0x{}\\n\"\n", Digest::of(joined.as_bytes()).short()),
        ("host compile", _) => format!(
            "{}.nvcache_fatbin_data\n",
            lines_with(action, "host", false)
        ),
        _ => joined,
    }
}

fn compile_with_id(example: &Example, source: &str, id: &str) -> Trial {
    let plan = &example.plan;
    let tools = |action: &Action| {
        let wrong = lines_with(action, "wrong", true);
        if action.name == HOST_COMPILE.name
            && let Some(line) = wrong.split(' ').nth(1)
        {
            return Err(compile_error(&format!("a.cu:{line}: error")));
        }
        let written = |file: FileId| {
            let text = content(action, plan.files[file].format, source, id);
            (file, Artifact::new(text))
        };
        let files = action.kept_files(plan).into_iter().map(written).collect();
        let mut outcome = Outcome::new(files, Messages::default());
        outcome.aside = action.aside.as_ref().map(|_| "void k(){\n}\n".into());
        Ok(outcome)
    };
    try_plan(&example.call().call, &example.driver, plan, &tools).unwrap()
}

fn compile(example: &Example, source: &str) -> Trial {
    compile_with_id(example, source, STEADY_ID)
}

/// Those of the costly tools that have run.
fn compilers(trial: &Trial) -> Vec<&'static str> {
    let has_run = |tool: &&str| trial.ran.iter().any(|label| label.starts_with(tool));
    let all = ["cudafe++", "probe", "cicc", "ptxas", "host compile"];
    all.into_iter().filter(has_run).collect()
}

/// The compilers that an edit runs. The object must be the one that a cold build gives.
fn compilers_after(shortcuts: &str, edited: &str) -> Vec<&'static str> {
    let settings = [("NVCACHE_SHORTCUTS", shortcuts)];
    let example = Example::new(&settings);
    compile(&example, SOURCE);
    let trial = compile(&example, edited);
    assert_eq!(
        trial.output,
        compile(&Example::new(&settings), edited).output
    );
    compilers(&trial)
}

#[test]
fn moved_lines_run_no_compiler_unless_the_shortcut_is_off() {
    let moved = format!("\n{SOURCE}");
    assert_eq!(compilers_after("always", &moved), [""; 0]);
    assert_eq!(
        compilers_after("always,-line-numbers", &moved),
        ["cudafe++", "cicc", "host compile"]
    );
}

#[test]
fn a_kernel_edit_reuses_the_host_compile_unless_the_shortcut_is_off() {
    let edited = SOURCE.replace("device one", "device two");
    assert_eq!(
        compilers_after("always", &edited),
        ["cudafe++", "probe", "cicc", "ptxas"]
    );
    assert!(compilers_after("always,-split-host-compile", &edited).contains(&"host compile"));
}

#[test]
fn a_host_edit_runs_only_the_probe_of_cicc_unless_the_shortcut_is_off() {
    let edited = SOURCE.replace("host one", "host two");
    assert_eq!(
        compilers_after("always", &edited),
        ["cudafe++", "probe", "host compile"]
    );
    assert_eq!(
        compilers_after("always,-device-fingerprint", &edited),
        ["cudafe++", "cicc", "host compile"]
    );
}

#[test]
fn an_error_on_a_line_that_has_moved_names_the_new_line() {
    let example = Example::new(&[]);
    let source = "device one;\nhost wrong;\n";
    assert_eq!(compile(&example, source).messages, "a.cu:2: error");
    let moved = compile(&example, &format!("\n{source}"));
    assert_eq!(moved.messages, "a.cu:3: error");
    assert!(!compilers(&moved).contains(&"cicc"));
}

#[test]
fn cicc_follows_a_new_module_id_but_not_a_new_process_id() {
    for (first, second, runs_cicc) in [
        (STEADY_ID, "_c2de202b_4_a_cu__Z1gPf", true),
        (
            "_c2de202b_4_a_cu_a4fe46f0_91",
            "_c2de202b_4_a_cu_a4fe46f0_92",
            false,
        ),
    ] {
        let example = Example::new(&[("NVCACHE_SHORTCUTS", "always")]);
        compile_with_id(&example, SOURCE, first);
        let trial = compile_with_id(&example, &format!("{SOURCE}host more;\n"), second);
        assert_eq!(compilers(&trial).contains(&"cicc"), runs_cicc);
    }
}
