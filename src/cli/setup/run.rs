//! This file implements `nvcache run`. It runs a build with nvcache in place, passes signals on to
//! it, and sums up its calls at the end.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Result;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use super::{build_directory, build_env};
use crate::base::os::{Env, shell_status};
use crate::cli::args::Setup;
use crate::cli::cache::control;
use crate::cli::reports::summary;
use crate::cli::style::{BOLD, paint, printable};
use crate::config::Config;
use crate::daemon::shim;
use crate::daemon::wire::protocol;
use crate::report::periods::{Periods, Totals};
use crate::report::{self, RUN_VARIABLE, Tally, journal};

/// These are blocked and read from a descriptor while the build runs, so that nvcache outlives the
/// build. `SIGCHLD` wakes the reader when the build ends.
const WATCHED_SIGNALS: [Signal; 5] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGCHLD,
];

// The exit codes that a shell gives.
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

pub fn run(config: &Config, env: &Env, setup: &Setup, command: &[OsString]) -> Result<ExitCode> {
    let run_id = new_run_id(env);
    let mut build = Command::new(&command[0]);
    build
        .args(&command[1..])
        .envs(config.sources.path_variables().pairs())
        .envs(build_env::variables(config, env, setup, command).pairs())
        .env(RUN_VARIABLE, &run_id);

    // If SIGCHLD is ignored, the kernel neither announces the build's end nor keeps its status.
    // SAFETY: This installs no handler; it restores the default.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let watched = SigSet::from_iter(WATCHED_SIGNALS);
    let original_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the closure only sets the signal mask, which is allowed between fork and exec.
    unsafe { build.pre_exec(move || Ok(original_mask.thread_set_mask()?)) };
    let child = match build.spawn() {
        Ok(child) => child,
        Err(error) => {
            say(&format!("cannot run {}: {error}", command[0].display()));
            return Ok(match error.kind() {
                io::ErrorKind::NotFound => EXIT_NOT_FOUND.into(),
                _ => EXIT_CANNOT_RUN.into(),
            });
        }
    };
    let signals = SignalFd::new(&watched)?;
    let (status, was_interrupted) = wait_and_forward_signals(child, &signals)?;
    // A signal that is still pending would end this process, without a summary, once it is unblocked.
    fcntl(&signals, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    while let Ok(Some(_)) = signals.read_signal() {}
    original_mask.thread_set_mask()?;

    // A CI job may end with this command, so uploads get to finish, unless the build was
    // interrupted. A fault of the server must not change the build's result.
    if !was_interrupted {
        let _ = control::after_uploads(config, env, protocol::Command::Drain);
    }
    print_summary(config, env, &run_id, command);
    Ok(shell_status(status).into())
}

/// The id of a nested run begins with the id of the outer one, so that both count its calls.
fn new_run_id(env: &Env) -> String {
    let outer = env.get(RUN_VARIABLE).unwrap_or_default();
    format!("{outer}run-{}-{}.", std::process::id(), report::now())
}

/// Returns the build's status, and whether it was interrupted. The status alone does not tell, because
/// a build may catch the signal.
fn wait_and_forward_signals(mut build: Child, signals: &SignalFd) -> Result<(ExitStatus, bool)> {
    let mut was_interrupted = false;
    loop {
        if let Some(status) = build.try_wait()? {
            return Ok((status, was_interrupted || status.signal().is_some()));
        }
        let Some(received) = signals.read_signal()? else {
            continue;
        };
        let signal = Signal::try_from(received.ssi_signo as i32)?;
        was_interrupted |= signal != Signal::SIGCHLD;
        // A terminal signals the build directly. A CI runner signals only this process, with
        // `kill`, and that has to be passed on.
        if received.ssi_code == libc::SI_USER {
            signal::kill(Pid::from_raw(build.id() as i32), signal)?;
        }
    }
}

fn print_summary(config: &Config, env: &Env, run_id: &str, command: &[OsString]) {
    let calls = journal::read(&config.dir, run_id);
    let totals = Periods::read(&config.dir).totals_of(Some(run_id));
    if totals == Totals::default() {
        let cause = printable(build_directory::why_no_calls(config, env, command));
        say(&format!("no call reached the cache: {cause}"));
    }
    if let Some(warning) = summary::lack_of_room(config, &calls) {
        shim::warn(&warning);
    }
    say(&summary::of(&totals));
}

/// Unlike `eprintln`, this does not panic if the stream is closed, which would change the status.
fn say(text: &str) {
    let _ = writeln!(anstream::stderr(), "{} {text}", paint(BOLD, "nvcache:"));
}
