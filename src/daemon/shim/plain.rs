//! This file runs a compiler without the cache. The compiler replaces this process, so a
//! function that runs it returns only if the compiler cannot be started.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use bstr::{BString, ByteSlice};

use super::last_resort;
use super::printed::warn;
use crate::base::locate::{self, TRIED_VARIABLE};
use crate::base::os::{
    Env, as_bytes, as_os_str, as_path, concat, file_name, has_memory_limit, is_script,
};
use crate::plan::Request;

/// The status that a shell gives for a command that it cannot find.
const NOT_FOUND: u8 = 127;

/// Runs the compiler that was found for `named`, or says that there is none.
pub fn run_found(named: &[u8], found: Option<PathBuf>, args: &[BString], env: &Env) -> ExitCode {
    let Some(found) = found else {
        return cannot_run(
            named,
            "there is no such compiler, other than nvcache itself",
        );
    };
    let program = as_bytes(&found);
    cannot_run(program, compiler_command(program, args, env).exec())
}

/// Runs the program that the build would have got for `named`, had there been no links to nvcache.
pub fn run_past_nvcache(named: &[u8], args: &[BString]) -> ExitCode {
    let env = Env::of_this_process();
    run_found(named, past_nvcache(named, &env), args, &env)
}

fn past_nvcache(named: &[u8], env: &Env) -> Option<PathBuf> {
    locate::which(named, env, Path::new(""))
}

/// Runs the request's program with more variables. If it cannot be started, the call goes on, and
/// the fallback reports the failure.
pub fn try_script(request: &Request, variables: &Env) {
    let mut command = compiler_command(&request.program, &request.args, &request.env);
    let _ = command.envs(variables.pairs()).exec();
}

fn compiler_command(path: &[u8], args: &[BString], env: &Env) -> Command {
    let mut command = command(path, args);
    if let Some(tried) = tried_programs(path, env) {
        command.env(TRIED_VARIABLE, as_os_str(&tried));
    }
    command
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
    // Another cache finds its compiler by itself, and starts a server that keeps its variables.
    if is_toolkit_binary(as_path(program)) || locate::is_launcher(program) {
        return None;
    }
    let tried_before = env.get(TRIED_VARIABLE).unwrap_or_default();
    Some(concat(&[tried_before, b"\n", program]))
}

/// Runs a program that nvcache does not cache, such as rustc.
pub fn run_program(named: &[u8], args: &[BString]) -> ExitCode {
    cannot_run(named, command(named, args).exec())
}

/// Hands a call that nvcache does not cache to the launcher that the user chose for those.
pub fn try_delegate(delegate: &BString, named: &BString, args: &[BString]) {
    let would_loop = file_name(delegate) == "nvcache";
    if !would_loop {
        try_other_cache(delegate, named, args);
    }
}

/// Hands a call to another cache. That must see the real compiler, since it identifies the file
/// that it is given, and would take a link to nvcache for a compiler that never changes.
pub fn try_other_cache(cache: &BString, named: &BString, args: &[BString]) {
    let env = Env::of_this_process();
    let past_link = |word: &BString| match past_nvcache(word, &env) {
        Some(real) if env.which(word, Path::new("")).as_ref() != Some(&real) => {
            as_bytes(&real).into()
        }
        _ => word.clone(),
    };
    let error = match past_nvcache(cache, &env) {
        Some(_) => command(&past_link(cache), &[&[past_link(named)], args].concat()).exec(),
        None => io::ErrorKind::NotFound.into(),
    };
    warn(&format!("cannot run the delegate {cache}: {error}"));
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
