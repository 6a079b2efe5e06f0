//! The front of every compile. It parses nothing and starts no runtime, and it is the one place that falls back.

mod deliver;
pub mod locate;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use bstr::BString;
use nix::sys::stat::{Mode, umask};

use crate::config::Config;
use crate::os::terminal_width;
use crate::os::{Env, as_bytes, as_path, concat, file_name};
use crate::wire::client::Client;
use crate::wire::protocol::{Command, Reply};
use crate::wire::{Answer, Compiler, Request, Response};

/// Runs the engine in this process, for a call that no server can take.
pub type InProcess = fn(&Request, &Config) -> Response;

const NOT_FOUND: u8 = 127;

pub fn compiler_named(word: &[u8]) -> Option<Compiler> {
    [Compiler::Nvcc, Compiler::Ptxas]
        .into_iter()
        .find(|compiler| file_name(word) == compiler.name())
}

/// `words` are a compiler and its arguments.
pub fn run(mut words: Vec<BString>, in_process: InProcess) -> ExitCode {
    // A call wrapped twice is cached once.
    while words.len() > 1
        && (file_name(&words[0]) == "nvcache"
            || (locate::is_launcher(&words[0]) && compiler_named(&words[1]).is_some()))
    {
        words.remove(0);
    }
    let (named, args): (_, Vec<_>) = (
        words.remove(0),
        words.into_iter().map(locate::without_mirrors).collect(),
    );
    let (env, cwd) = (
        Env::of_this_process(),
        std::env::current_dir().unwrap_or_default(),
    );
    let config = Config::load(&env, &cwd);
    let Some(compiler) = compiler_named(&named) else {
        if let Some(delegate) = config.delegate.filter(|delegate| {
            !config.disable && !locate::is_launcher(&named) && file_name(delegate) != "nvcache"
        }) {
            let error = execute(
                &delegate,
                &[std::slice::from_ref(&named), &args].concat(),
                None,
            );
            warn(&format!("cannot run the delegate {delegate}: {error}"));
        }
        return fail(&named, &execute(&named, &args, None));
    };
    let Some(program) = locate::real_compiler(&named, &env, &cwd) else {
        return fail(
            &named,
            &io::Error::other("there is no such compiler, other than nvcache itself"),
        );
    };
    let mask = umask(Mode::empty());
    umask(mask);
    let (program, terminal) = (as_bytes(&program).to_owned(), terminal_width());
    let request = Request {
        compiler,
        program,
        args,
        cwd: as_bytes(&cwd).into(),
        env,
        umask: mask.bits(),
        terminal,
    };
    let command = Command::Compile(request);
    let Command::Compile(request) = &command else {
        unreachable!()
    };
    if !config.disable
        && cwd.is_absolute()
        && let Some(status) = compile(&command, request, &config, in_process)
    {
        return status.into();
    }
    let tried = concat(&[
        request.env.get(locate::TRIED_VARIABLE).unwrap_or_default(),
        b"\n",
        &request.program,
    ]);
    // The real nvcc never calls back, and must not hand the variable to a build that `--run` starts.
    let is_real = as_path(&request.program)
        .with_file_name("nvcc.profile")
        .exists()
        && !crate::os::is_script(as_path(&request.program));
    fail(
        &request.program,
        &execute(
            &request.program,
            &request.args,
            (!is_real).then_some(&tried),
        ),
    )
}

/// The exit status, or `None` if the real compiler has to run.
fn compile(
    command: &Command,
    request: &Request,
    config: &Config,
    in_process: InProcess,
) -> Option<u8> {
    let mut warning = config.sources.problems.first().cloned();
    let mut response = None;
    if !config.no_daemon {
        match Client::connect_or_start(config, &request.env).map(|client| client.ask(command)) {
            Ok(Ok(Reply::Compiled(answer, _))) => {
                response =
                    Some(answer).filter(|answer| !matches!(answer.answer, Answer::RunInProcess))
            }
            Err(error) => warning = Some(format!("no server: {error}; compiling in this process")),
            Ok(failed) => {
                let cause = failed
                    .err()
                    .map_or("the server's answer is not understood".into(), |error| {
                        error.to_string()
                    });
                response = Some(Response {
                    answer: Answer::RunCompiler,
                    warning: Some(format!(
                        "{cause}; running {} without the cache",
                        request.compiler.name()
                    )),
                });
            }
        }
    }
    let response = response.unwrap_or_else(|| in_process(request, config));
    if let Some(warning) = response.warning.or(warning) {
        warn(&warning);
    }
    let Answer::Deliver(delivery) = response.answer else {
        return None;
    };
    // Where an output cannot be written, the compiler has its own words and status for that.
    deliver::outputs(&delivery.outputs).ok()?;
    deliver::messages(&delivery.messages);
    delivery.link.map_or(Some(delivery.status), |link| {
        deliver::link(&link, Path::new(as_path(&request.cwd))).ok()
    })
}

/// Returns only if the program cannot be run.
fn execute(program: &[u8], args: &[BString], tried: Option<&BString>) -> io::Error {
    let mut command = std::process::Command::new(OsStr::from_bytes(program));
    command.args(args.iter().map(|arg| OsStr::from_bytes(arg)));
    command
        .envs(tried.map(|tried| (locate::TRIED_VARIABLE, OsStr::from_bytes(tried))))
        .exec()
}

pub fn warn(warning: &str) {
    let _ = io::stderr().write_all(format!("nvcache: warning: {warning}\n").as_bytes());
}

fn fail(program: &BString, error: &io::Error) -> ExitCode {
    let _ = writeln!(io::stderr(), "nvcache: cannot run {program}: {error}");
    NOT_FOUND.into()
}
