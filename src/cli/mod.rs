//! This module is the program's entry. It hands a compile to the shim, and anything else to the
//! file that implements the subcommand or option.

mod args;
mod cache;
mod doctor;
mod help;
mod reports;
mod setup;
mod style;

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use clap::Parser;

use crate::base::os::{Env, as_path, survive_file_size_limit};
use crate::config::Config;
use crate::daemon::server::{self, in_process};
use crate::daemon::wire::address::Address;
use crate::daemon::wire::launch;
use crate::daemon::{logging, shim};
use crate::engine;
use crate::report;
use crate::run::process::start;
use crate::store::{Disk, UPKEEP_FLAG, remote};
use args::{Args, CliCommand, ReportFormat};
use cache::{bundles, configure, control, manage};
use reports::show_stats::{self, Detail};
use reports::{explain, periods, stand_in, top, trace};
use setup::{refresh, run, script_env};

/// What the program gives the shim to work with.
const SERVICES: shim::Services = shim::Services {
    log_panics: logging::log_panics,
    call_span: logging::call_span,
    compile_in_process: in_process::compile,
    note_passing: engine::note_passing,
    note_undelivered: engine::note_undelivered,
    variables_for_script: script_env::variables,
};

/// Runs the `nvcache` program.
pub fn main() -> ExitCode {
    survive_file_size_limit();
    let mut words: Vec<BString> = std::env::args_os()
        .map(|word| word.into_vec().into())
        .collect();
    let result = match &words[..] {
        // The program was started through a link with a compiler's name: `nvcc -c a.cu`.
        [program, ..] if shim::compiler_named(program).is_some() => {
            return shim::run(words, SERVICES);
        }
        // The program was started through a link with another cache's name: `ccache g++ -c a.cc`.
        [program, ..] if shim::other_caches::is_stand_in(program) => {
            let answered = stand_in::answer_for_statistics(&words);
            return answered.unwrap_or_else(|| shim::run_as_stand_in(words, SERVICES));
        }
        // In `sccache nvcache nvcc -c a.cu`, sccache takes nvcache for a compiler, and fails unless
        // that can preprocess a test file. It then sees two inputs in the call, and just runs it.
        [_, flag, _] if flag == "-E" => return shim::run_past_nvcache(b"cc", &words[1..]),
        // A shim is starting the server.
        [_, flag, cache_dir, socket] if flag == launch::FLAG => serve(cache_dir, socket),
        // The server is starting a program.
        [_, flag] if flag == start::FLAG => return start::become_program(),
        // A call without a server is leaving eviction to another process.
        [_, flag, cache_dir, limit] if flag == UPKEEP_FLAG => do_upkeep(cache_dir, limit),
        // A call without a server is leaving its uploads to another process.
        [_, flag] if flag == remote::SENDER_FLAG => Ok(send_uploads()),
        // The program is a compiler's launcher: `nvcache nvcc -c a.cu`. A proxy starts it so too.
        [_, first, ..] if !is_meant_for_nvcache(first) => {
            refresh::one_link(as_path(first));
            return shim::run(words.split_off(1), SERVICES);
        }
        _ => dispatch(Args::parse()),
    };
    result.unwrap_or_else(|error| report_failure(&error))
}

fn serve(cache_dir: &[u8], socket: &[u8]) -> Result<ExitCode> {
    server::serve(as_path(cache_dir), &Address(as_path(socket).into()))?;
    Ok(ExitCode::SUCCESS)
}

fn do_upkeep(cache_dir: &[u8], limit: &[u8]) -> Result<ExitCode> {
    server::detach();
    let limit = serde_json::from_slice(limit)?;
    Disk::new(as_path(cache_dir), limit).do_upkeep();
    Ok(ExitCode::SUCCESS)
}

fn send_uploads() -> ExitCode {
    server::detach();
    let config = Config::of_this_process();
    let counter = report::upload_counter(&config.dir);
    remote::send_queue(&config, &Env::of_this_process(), counter);
    ExitCode::SUCCESS
}

fn report_failure(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` closes the pipe when it has enough, which needs no message.
    let io_error_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if io_error_kind != Some(io::ErrorKind::BrokenPipe) {
        eprintln!("nvcache: {error:#}");
    }
    ExitCode::FAILURE
}

/// Returns whether the first argument is an option or a subcommand, and not a compiler.
fn is_meant_for_nvcache(word: &BString) -> bool {
    word.starts_with(b"-")
        || args::SUBCOMMANDS.iter().any(|name| word == name)
        || is_mistyped_subcommand(word)
}

/// A word that resembles a subcommand and names no program goes to the parser, which suggests the
/// right spelling.
fn is_mistyped_subcommand(word: &BString) -> bool {
    const MIN_SIMILARITY: f64 = 0.8;
    let resembles = |name: &&str| strsim::jaro(&word.to_string(), name) > MIN_SIMILARITY;
    !word.contains(&b'/')
        && args::SUBCOMMANDS.iter().any(resembles)
        && Env::of_this_process().which(word, ".".as_ref()).is_none()
}

fn dispatch(args: Args) -> Result<ExitCode> {
    let config = Config::of_this_process();
    let env = Env::of_this_process();
    // `doctor` lists these problems among its findings.
    if !matches!(args.command, Some(CliCommand::Doctor { .. })) {
        for problem in &config.sources.problems {
            shim::warn(problem);
        }
    }
    match args.command {
        // These three choose their own exit code.
        Some(CliCommand::Run { setup, command }) => {
            let ending = run::run(&config, &env, &setup, &command);
            if !matches!(ending, Ok(ExitCode::SUCCESS)) {
                manage::writable_disk(&config).mark_failed_build();
            }
            return ending;
        }
        Some(CliCommand::Doctor { build_dir }) => {
            return Ok(doctor::examine(&config, &env, build_dir.as_deref()));
        }
        Some(CliCommand::Verify) => return manage::verify(&config),

        Some(CliCommand::Env { setup, github }) => {
            setup::env::print(&config, &env, &setup, github)?
        }
        Some(CliCommand::Stats { by, format }) => match by {
            Some(kind) => periods::show(&config, kind, format),
            None => show_stats::show(&config, format, Detail::Usual),
        },
        Some(CliCommand::Explain { output, format }) => {
            explain::explain(&config, &env, output.as_deref(), format)?
        }
        Some(CliCommand::Trace { file }) => trace::write(&config, &file)?,
        Some(CliCommand::Top { once }) => top::show(&config, &env, once)?,
        Some(CliCommand::Config { key, value }) => {
            configure::run(&config, &env, key.as_deref(), value.as_deref())?
        }
        Some(CliCommand::Trim { remote: false, .. }) => manage::trim(&config)?,
        Some(CliCommand::Trim {
            max_size: bytes,
            older_than: age,
            ..
        }) => manage::trim_remote(&config, &env, remote::trim::Bounds { bytes, age })?,
        Some(CliCommand::Clear { older_than, source }) => {
            manage::clear(&config, older_than, source.as_deref())?
        }
        Some(CliCommand::Export { file, selection }) => {
            bundles::export(&config, &file, &selection)?
        }
        Some(CliCommand::Import { file }) => bundles::import(&config, &file)?,
        Some(CliCommand::Keygen) => configure::print_new_keys()?,
        Some(CliCommand::Completions { shell }) => help::print_completions(shell)?,
        Some(CliCommand::Man) => help::print_manual()?,
        None => handle_options(&args, &config, &env)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Options can be combined. The statistics are shown before they are set to zero.
fn handle_options(args: &Args, config: &Config, env: &Env) -> Result<()> {
    if args.start_server {
        control::start_server(config, env)?;
    }
    if args.stop_server {
        control::stop_server(config, env)?;
    }
    if let Some(size) = &args.max_size {
        configure::run(config, env, Some("max_size"), Some(size))?;
    }
    // What follows must see the new limit.
    let config = &Config::of_this_process();
    if args.clear {
        manage::clear(config, None, None)?;
    }
    if args.cleanup {
        manage::trim(config)?;
    }
    if args.show_config {
        configure::run(config, env, None, None)?;
    }
    let format = args.stats_format.unwrap_or(ReportFormat::Text);
    if args.show_adv_stats {
        show_stats::show(config, format, Detail::Advanced);
    } else if args.show_stats || args.stats_format.is_some() {
        show_stats::show(config, format, Detail::Usual);
    }
    if args.zero_stats {
        manage::zero_stats(config)?;
    }
    Ok(())
}
