//! This file decides, before a tool runs, how its key is to treat line numbers.

use std::collections::BTreeSet;

use bstr::BString;

use super::LineNumbers;
use super::rule::SHORTCUT;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::config::shortcuts::Switches;
use crate::cpp::position_builtins::{asking_files, has_assertion};
use crate::cpp::positions;
use crate::drivers::gcc::compiler::{HostCompiler, Wrapper, compiler_of};
use crate::drivers::gcc::tools::HOST_COMPILE;
use crate::drivers::nvcc::recorded_positions;
use crate::drivers::nvcc::tools::CICC;
use crate::engine::Mode;
use crate::plan::{Context, Decision, Key, Stop, require_on};

const ASKS_FOR_POSITION: &str = "the code may use __builtin_LINE or a relative";

/// How a key is to treat line numbers, and why.
pub struct Choice {
    pub line_numbers: LineNumbers,
    /// The files whose lines must be added to the key, with [`add_asking_files`].
    pub asking_files: BTreeSet<BString>,
    pub decision: Decision,
}

impl Choice {
    fn in_key(reason: &str) -> Self {
        Self {
            line_numbers: LineNumbers::InKey,
            asking_files: BTreeSet::new(),
            decision: Err(reason.into()),
        }
    }

    /// The key has the same fields whether or not the shortcut is taken, so an entry that was made
    /// from the same lines is still found when the shortcut is off.
    fn out_of_key(asking_files: BTreeSet<BString>, decision: Decision) -> Self {
        Self {
            line_numbers: match decision {
                Ok(()) => LineNumbers::Ignored,
                Err(_) => LineNumbers::Exact,
            },
            asking_files,
            decision,
        }
    }
}

/// `source` is the preprocessed text that the front end reads.
pub fn for_front_end(context: Context, source: Option<&[u8]>, mode: Mode) -> Choice {
    let Some(source) = source else {
        return Choice::in_key("the stage reads no preprocessed source");
    };
    if recorded_positions::flags_use_positions(context.stage())
        && let Some(flag) = recorded_positions::position_flags(context.stage()).next()
    {
        return Choice::in_key(&format!(
            "{flag} asks for debug or line information, or for IR"
        ));
    }
    let Some(asking_files) = asking_files(source) else {
        return Choice::in_key(ASKS_FOR_POSITION);
    };
    // cicc sees relative paths only with the lines in its key, and PTX cannot be searched for a path.
    let is_cicc_under_bases = context.stage().tool == CICC && !context.call.bases.is_empty();
    if is_cicc_under_bases && !asking_files.is_empty() && has_assertion(source) {
        return Choice::in_key("an assertion uses __builtin_FILE");
    }

    // If the host compile needs true markers, stale ones would only make all stages run again.
    let failure = mode.failed.filter(|(shortcut, _)| *shortcut == SHORTCUT);
    let mut readers = host_compilers_that_read(context);
    let obstacle = readers.find_map(|host| why_host_needs_positions(host).or(failure.unzip().1));
    let decision = require_on(SHORTCUT, mode.shortcuts);
    match obstacle.filter(|_| decision.is_ok()) {
        None => Choice::out_of_key(asking_files, decision),
        // cudafe++ marks every line of the source, but a stub marks only the lines of kernels.
        Some(_) if context.stage().tool == CICC => Choice {
            line_numbers: LineNumbers::IgnoredButForMarkers,
            asking_files,
            decision,
        },
        Some(obstacle) => Choice::out_of_key(asking_files, Err(obstacle.into())),
    }
}

/// `text` is the host compile's own preprocessed text.
pub fn for_host_compile(
    host: &HostCompiler,
    text: &[u8],
    has_stale_input: bool,
    switches: Switches,
) -> Result<Choice, Stop> {
    let asking_files = match why_host_needs_positions(host) {
        Some(obstacle) => Err(obstacle),
        None => asking_files(text).ok_or(ASKS_FOR_POSITION),
    };
    match (asking_files, has_stale_input) {
        (Err(_), true) => Err(failed("the host compile turned out to need line numbers")),
        (Err(obstacle), false) => Ok(Choice::in_key(obstacle)),
        // The markers of these files are not stale, since their lines were in cudafe++'s key too.
        (Ok(asking_files), true) => Ok(Choice {
            line_numbers: LineNumbers::Stale,
            asking_files,
            decision: Ok(()),
        }),
        (Ok(files), false) => Ok(Choice::out_of_key(files, require_on(SHORTCUT, switches))),
    }
}

pub fn add_asking_files(key: &mut Key, files: &BTreeSet<BString>) {
    if let Some(quotes) = key.quotes.as_ref().filter(|_| !files.is_empty()) {
        let code = Digest::of(&positions::code_of_files(quotes.text.bytes(), files));
        let name = "the place of code that may use __builtin_LINE";
        key.fields.content(Label::Input, name, code);
    }
}

fn host_compilers_that_read(context: Context<'_>) -> impl Iterator<Item = &HostCompiler> {
    let written = &context.stage().writes;
    let stages = context.plan.stages.iter().zip(&context.plan.tools);
    stages
        .filter(|(stage, _)| stage.tool == HOST_COMPILE)
        .filter(|(stage, _)| stage.reads.iter().any(|file| written.contains(file)))
        .filter_map(|(_, tool)| compiler_of(tool))
}

fn why_host_needs_positions(host: &HostCompiler) -> Option<&'static str> {
    if host.wrapper == Wrapper::Opaque {
        Some("the wrapper around the host compiler could add any flag")
    } else if host.is_clang {
        // Such a name can reach the object through `__func__`, a constant expression, or OpenMP.
        Some("clang names lambdas and unnamed types by their positions")
    } else if host.traits.uses_positions {
        Some("a host flag may use positions, as -g, -flto and sanitizers do")
    } else {
        None
    }
}

/// Makes the call run its stages again, with no stale markers for the host compile.
pub fn failed(reason: &'static str) -> Stop {
    Stop::ShortcutFailed(SHORTCUT, reason)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;
    use crate::drivers::nvcc::tools::CUDAFE;
    use crate::plan::Tool;

    fn choose(example: &Example, tool: Tool, source: &str) -> LineNumbers {
        let call = example.call();
        let mode = Mode::of(call.call.config);
        for_front_end(call.at(tool), Some(source.as_bytes()), mode).line_numbers
    }

    #[test]
    fn a_front_end_keeps_line_numbers_that_flags_or_code_ask_for() {
        let off = Example::new(&[("NVCACHE_SHORTCUTS", "-line-numbers")]);
        assert_eq!(choose(&off, CICC, "int x;"), LineNumbers::Exact);
        let mut example = Example::new(&[]);
        assert_eq!(choose(&example, CICC, "int x;"), LineNumbers::Ignored);
        let asking = "struct S { int line = __builtin_LINE(); };";
        assert_eq!(choose(&example, CICC, asking), LineNumbers::InKey);
        example.add_flag(CICC, "-generate-line-info");
        assert_eq!(choose(&example, CICC, "int x;"), LineNumbers::InKey);
    }

    #[test]
    fn a_host_compile_that_needs_positions_gets_no_stale_markers() {
        let mut example = Example::new(&[]);
        example.change_host(|host| host.traits.uses_positions = true);
        assert_eq!(choose(&example, CUDAFE, "int x;"), LineNumbers::Exact);

        let (call, on) = (example.call(), Switches::default());
        let host = compiler_of(call.at(HOST_COMPILE).tool()).unwrap();
        let choice = for_host_compile(host, b"", false, on).ok().unwrap();
        assert_eq!(choice.line_numbers, LineNumbers::InKey);
        let stop = for_host_compile(host, b"", true, on).err().unwrap();
        assert!(matches!(stop, Stop::ShortcutFailed(..)));
    }
}
