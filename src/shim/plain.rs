//! This file runs a compiler without the cache. The compiler replaces this process, so a
//! function that runs it returns only if the compiler cannot be started.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use bstr::{BString, ByteSlice};

use super::last_resort;
use super::locate::{self, TRIED_VARIABLE};
use super::warning::warn;
use crate::os::{
    Env, as_bytes, as_os_str, as_path, concat, file_name, has_memory_limit, is_script,
};
use crate::wire::Request;

/// The status that a shell gives for a command that it cannot find.
const NOT_FOUND: u8 = 127;

/// Runs the real nvcc or ptxas that `named` stands for.
pub fn run_real_compiler(named: &[u8], args: &[BString], env: &Env, cwd: &Path) -> ExitCode {
    let Some(program) = locate::real_compiler(named, env, cwd) else {
        let cause = "there is no such compiler, other than nvcache itself";
        return cannot_run(named, cause);
    };
    let path = as_bytes(&program);
    let mut command = command(path, args);
    if let Some(tried) = tried_programs(path, env) {
        command.env(TRIED_VARIABLE, as_os_str(&tried));
    }
    cannot_run(path, command.exec())
}

/// Has the real compiler take over if this process runs into its limit on memory.
pub fn prepare_for_lack_of_memory(request: &Request) {
    if !has_memory_limit() {
        return;
    }
    let mut env = request.env.clone();
    if let Some(tried) = tried_programs(&request.program, &env) {
        env.set(TRIED_VARIABLE, tried);
    }
    last_resort::run_on_abort(&request.program, &request.args, &env);
}

/// A wrapper may call nvcache back, which must then not choose that wrapper again. The real nvcc
/// never calls back, and must not pass the variable on to a program that `--run` starts.
fn tried_programs(program: &[u8], env: &Env) -> Option<BString> {
    if is_toolkit_binary(as_path(program)) {
        return None;
    }
    let tried_before = env.get(TRIED_VARIABLE).unwrap_or_default();
    Some(concat(&[tried_before, b"\n", program]))
}

/// Runs a program that nvcache does not cache, such as gcc.
pub fn run_program(named: &[u8], args: &[BString]) -> ExitCode {
    cannot_run(named, command(named, args).exec())
}

/// Hands a program that nvcache does not cache to the launcher that the user chose for those.
pub fn try_delegate(delegate: &BString, named: &BString, args: &[BString]) {
    let has_launcher_already = locate::is_launcher(named);
    let would_loop = file_name(delegate) == "nvcache";
    if has_launcher_already || would_loop {
        return;
    }
    let words = [std::slice::from_ref(named), args].concat();
    let error = command(delegate, &words).exec();
    warn(&format!("cannot run the delegate {delegate}: {error}"));
}

fn is_toolkit_binary(program: &Path) -> bool {
    program.with_file_name("nvcc.profile").exists() && !is_script(program)
}

fn command(program: &[u8], args: &[BString]) -> Command {
    let mut command = Command::new(as_os_str(program));
    command.args(args.iter().map(|arg| as_os_str(arg)));
    command
}

fn cannot_run(program: &[u8], cause: impl Display) -> ExitCode {
    let program = program.as_bstr();
    let _ = writeln!(io::stderr(), "nvcache: cannot run {program}: {cause}");
    NOT_FOUND.into()
}
