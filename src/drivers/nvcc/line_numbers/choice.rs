//! This file decides, before a tool runs, how its key is to treat line numbers.

use std::collections::BTreeSet;

use bstr::BString;

use super::LineNumbers;
use super::rule::SHORTCUT;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::config::shortcuts::Switches;
use crate::cpp::position_builtins::{self, Reach};
use crate::cpp::positions;
use crate::drivers::gcc::compiler::{HostCompiler, Wrapper, compiler_of};
use crate::drivers::gcc::tools::HOST_COMPILE;
use crate::drivers::nvcc::recorded_positions;
use crate::drivers::nvcc::tools::CICC;
use crate::plan::{Context, Decision, Key, Stop};

const ASKS_FOR_POSITION: &str = "the code may use __builtin_LINE or a relative";

/// How a key is to treat line numbers, and why.
pub struct Choice {
    pub line_numbers: LineNumbers,
    /// The files whose lines must be added to the key, with [`add_asking_files`].
    pub asking_files: BTreeSet<BString>,
    pub decision: Decision,
}

impl Choice {
    fn in_key(reason: impl Into<String>) -> Self {
        Self {
            line_numbers: LineNumbers::InKey,
            asking_files: BTreeSet::new(),
            decision: Decision::refused(reason),
        }
    }

    /// The key has the same fields whether or not the shortcut is taken, so that turning it off
    /// costs no entry that was made from the same lines.
    fn out_of_key(
        switches: Switches,
        asking_files: BTreeSet<BString>,
        decide: impl FnOnce() -> Decision,
    ) -> Self {
        let decision = Decision::if_on(SHORTCUT, switches, decide);
        Self {
            line_numbers: match decision {
                Decision::Taken(()) => LineNumbers::Ignored,
                Decision::Refused(_) => LineNumbers::Exact,
            },
            asking_files,
            decision,
        }
    }
}

/// `failure` says why stale markers did not do in an earlier run of the stages.
pub fn for_front_end(
    context: Context,
    source: Option<&[u8]>,
    switches: Switches,
    failure: Option<&str>,
) -> Choice {
    let Some(source) = source else {
        return Choice::in_key("the stage reads no preprocessed source");
    };
    if recorded_positions::flags_use_positions(context.stage()) {
        return Choice::in_key("a flag asks for debug or line information, or for IR");
    }
    let Some(asking_files) = asking_files(source) else {
        return Choice::in_key(ASKS_FOR_POSITION);
    };
    // cicc sees relative paths only with the lines in its key, and PTX cannot be searched for a path.
    let is_cicc_under_bases = context.stage().tool == CICC && !context.call.bases.is_empty();
    if is_cicc_under_bases && !asking_files.is_empty() && position_builtins::has_assertion(source) {
        return Choice::in_key("an assertion uses __builtin_FILE");
    }

    // Stale markers would only make all stages run again, if the host compile cannot do with them.
    let mut readers = host_compilers_that_read(context);
    let obstacle =
        readers.find_map(|host| why_host_needs_positions(host).or(failure.map(String::from)));
    // cudafe++ marks every line of the source, but a stub marks only the lines of kernels.
    if obstacle.is_some() && context.stage().tool == CICC && switches.is_on(SHORTCUT) {
        return Choice {
            line_numbers: LineNumbers::IgnoredButForMarkers,
            asking_files,
            decision: Decision::Taken(()),
        };
    }
    Choice::out_of_key(switches, asking_files, || Decision::unless(obstacle))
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
        None => asking_files(text).ok_or_else(|| ASKS_FOR_POSITION.into()),
    };
    match (asking_files, has_stale_input) {
        (Err(_), true) => Err(failed("the host compile turned out to need line numbers")),
        (Err(obstacle), false) => Ok(Choice::in_key(obstacle)),
        // The markers of these files are not stale, since their lines were in cudafe++'s key too.
        (Ok(asking_files), true) => Ok(Choice {
            line_numbers: LineNumbers::Stale,
            asking_files,
            decision: Decision::Taken(()),
        }),
        (Ok(files), false) => Ok(Choice::out_of_key(switches, files, || Decision::Taken(()))),
    }
}

/// The files whose code can ask for its position. `None` if all lines must stay in the key.
fn asking_files(text: &[u8]) -> Option<BTreeSet<BString>> {
    match position_builtins::reach(text) {
        Reach::Files(files) => Some(files),
        Reach::Anywhere => None,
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

fn why_host_needs_positions(host: &HostCompiler) -> Option<String> {
    let reason = if host.wrapper == Wrapper::Opaque {
        "the wrapper around the host compiler could add any flag"
    } else if host.is_clang {
        // Such a name can reach the object through `__func__`, a constant expression, or OpenMP.
        "clang names lambdas and unnamed types by their positions"
    } else if host.traits.uses_positions {
        "a host flag may use positions, as -g, -flto and sanitizers do"
    } else {
        return None;
    };
    Some(reason.into())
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

    fn for_cicc(example: &Example, source: &str, switches: Switches) -> LineNumbers {
        let call = example.call();
        for_front_end(call.at(CICC), Some(source.as_bytes()), switches, None).line_numbers
    }

    #[test]
    fn a_front_end_keeps_line_numbers_that_flags_or_code_ask_for() {
        let mut example = Example::new(&[]);
        let on = Switches::default();
        assert_eq!(for_cicc(&example, "int x;", on), LineNumbers::Ignored);
        assert_eq!(
            for_cicc(&example, "int x;", Switches::OFF),
            LineNumbers::Exact
        );
        assert_eq!(
            for_cicc(&example, "struct S { int line = __builtin_LINE(); };", on),
            LineNumbers::InKey
        );
        example.add_flag(CICC, "-generate-line-info");
        assert_eq!(for_cicc(&example, "int x;", on), LineNumbers::InKey);
    }

    #[test]
    fn a_host_compile_that_needs_positions_gets_no_stale_markers() {
        let mut example = Example::new(&[]);
        example.change_host(|host| host.traits.uses_positions = true);
        let call = example.call();
        let on = Switches::default();
        let cudafe = for_front_end(call.at(CUDAFE), Some(b"int x;"), on, None);
        assert_eq!(cudafe.line_numbers, LineNumbers::Exact);

        let host = compiler_of(call.at(HOST_COMPILE).tool()).unwrap();
        let choice = for_host_compile(host, b"", false, on).ok().unwrap();
        assert_eq!(choice.line_numbers, LineNumbers::InKey);
        let stop = for_host_compile(host, b"", true, on).err().unwrap();
        assert!(matches!(stop, Stop::ShortcutFailed(..)));
    }
}
