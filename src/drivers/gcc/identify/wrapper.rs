//! This file tells whether the program that is called is the compiler itself, or something around it.
//!
//! A self-report shows only what a wrapper does with one command. Spack's, for one, adds no flags to a
//! command with `-v`. So a wrapper is trusted only if its text or its name says all that it does.

use std::fs;
use std::path::{Path, PathBuf};

use super::self_report::SelfReport;
use crate::base::os::{as_bytes, file_name, is_script};
use crate::base::{locate, words};
use crate::drivers::common::inquiry::Inquiry;
use crate::drivers::common::toolkit::TOOLKIT_MARK;
use crate::drivers::gcc::compiler::Wrapper;

/// These caches give the same result as the compiler that they run.
const CACHES: &[&str] = &["ccache", "nvcache", "sccache"];
/// AMD's `amdclang` and `amdclang++` are links to this program, which only runs the clang beside it.
const AMD_FRONT: &str = "amdllvm";
/// Part of what gcc itself prints with `-v`. A mark must be a message, which is looked up for
/// translation and so stays whole. An optimiser may split a string that is only copied.
const GCC_MARK: &str = "Using built-in specs.";
/// Part of what gcc's compilers proper and the GNU assembler print with their versions.
const COMPILER_MARK: &str = "compiled by GNU C";
const ASSEMBLER_MARK: &str = "GNU assembler";
/// clang also runs itself, other programs of LLVM, and those of the CUDA toolkit.
const MARKS_UNDER_CLANG: &[&str] = &["LLVM", ASSEMBLER_MARK, TOOLKIT_MARK];

pub fn around(inquiry: &Inquiry, program: &Path, report: &SelfReport) -> Wrapper {
    if !runs_real_programs(inquiry, report) {
        Wrapper::Opaque
    } else if is_front_program(inquiry, program, report) {
        Wrapper::None
    } else if behind(inquiry, program)
        .is_some_and(|inner| is_front_program(inquiry, &inner, report))
    {
        Wrapper::Transparent
    } else {
        Wrapper::Opaque
    }
}

/// Whether the program is a script that no self-report could make transparent.
pub fn is_opaque_script(program: &Path) -> bool {
    is_script(program) && fs::read(program).is_ok_and(|text| words::handed_over(&text).is_none())
}

/// gcc runs whatever it finds under the names of its compiler proper and its assembler.
fn runs_real_programs(inquiry: &Inquiry, report: &SelfReport) -> bool {
    let site = inquiry.site;
    // clang's first command is clang itself.
    let mut commands = report.commands.iter().skip(usize::from(report.is_clang));
    commands.all(|command| {
        let program = site.env.which(&command[0], site.view.cwd);
        let marks = match file_name(&command[0]).starts_with(b"cc1") {
            _ if report.is_clang => MARKS_UNDER_CLANG,
            true => &[COMPILER_MARK],
            false => &[ASSEMBLER_MARK],
        };
        program.is_some_and(|program| {
            !is_script(&program)
                && marks
                    .iter()
                    .any(|mark| inquiry.holds_text(as_bytes(&program), mark))
        })
    })
}

fn is_front_program(inquiry: &Inquiry, program: &Path, report: &SelfReport) -> bool {
    let site = inquiry.site;
    let reported = site.env.which(report.front_program(), site.view.cwd);
    let is_reported = reported
        .is_some_and(|reported| reported.canonicalize().ok() == program.canonicalize().ok());
    // clang reports its real path. gcc reports the name that it was given, which can be a wrapper's.
    is_reported
        && !is_script(program)
        && (report.is_clang || inquiry.holds_text(as_bytes(program), GCC_MARK))
}

/// The program that a transparent wrapper hands over to.
fn behind(inquiry: &Inquiry, program: &Path) -> Option<PathBuf> {
    let env = inquiry.site.env;
    let cwd = inquiry.site.view.cwd;
    if is_cache(program) {
        // Under a compiler's name, a cache runs the next program of that name on the `PATH`.
        return locate::real_compiler(file_name(as_bytes(program)), env, cwd);
    }
    let real = program.canonicalize().ok()?;
    if real.ends_with(AMD_FRONT) && !is_script(&real) {
        return Some(real.with_file_name("clang"));
    }
    let text = is_script(program).then(|| fs::read(program).ok())??;
    let words = words::handed_over(&text)?;
    // nvcache's own links lead to the real compiler or cache, so those are looked past first.
    let first = locate::which(&words[0], env, cwd).or_else(|| env.which(&words[0], cwd))?;
    match words.get(1) {
        Some(second) if is_cache(&first) => locate::which(second, env, cwd),
        _ => Some(first),
    }
}

fn is_cache(program: &Path) -> bool {
    let real = program.canonicalize().unwrap_or_default();
    CACHES.iter().any(|name| file_name(as_bytes(&real)) == name) && !is_script(&real)
}
