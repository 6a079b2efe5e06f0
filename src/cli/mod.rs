//! The program's entry: a compile goes to the shim, and everything else to a subcommand.

mod args;
mod doctor;
mod explain;
mod manage;
mod mirror;
mod run;
mod show_stats;
mod style;
mod timeline;

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anstream::println;
use anyhow::{Context, Result, bail};
use bstr::BString;
use clap::{CommandFactory, Parser};

use crate::config::Config;
use crate::os::{Env, as_path};
use crate::report::{history, stats};
use crate::server::{self, in_process};
use crate::shim;
use crate::wire::protocol::{self, Reply, Status};
use crate::wire::{address::Address, client::Client, launch};
use args::{Args, Command, Format};

/// Runs the `nvcache` program.
pub fn main() -> ExitCode {
    let mut words: Vec<BString> = std::env::args_os()
        .map(|word| word.into_vec().into())
        .collect();
    let is_ours = |word: &BString| {
        word.starts_with(b"-")
            || args::SUBCOMMANDS.iter().any(|name| word == name)
            || is_mistyped(word)
    };
    let result = match &words[..] {
        [link, ..] if shim::compiler_named(link).is_some() => {
            return shim::run(words, in_process::compile);
        }
        [_, flag, cache_dir, socket] if flag == launch::FLAG => {
            server::serve(as_path(cache_dir), &Address(as_path(socket).into()))
                .map(|()| ExitCode::SUCCESS)
                .map_err(Into::into)
        }
        [_, first, ..] if !is_ours(first) => {
            return shim::run(words.split_off(1), in_process::compile);
        }
        _ => dispatch(Args::parse()),
    };
    result.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("nvcache: {error:#}");
        }
        ExitCode::FAILURE
    })
}

/// A word that is close to a subcommand and names no program gets the parser's suggestion.
fn is_mistyped(word: &BString) -> bool {
    let is_close = |name: &&str| strsim::jaro(&word.to_string(), name) > 0.8;
    !word.contains(&b'/')
        && args::SUBCOMMANDS.iter().any(is_close)
        && Env::of_this_process().which(word, ".".as_ref()).is_none()
}

fn dispatch(args: Args) -> Result<ExitCode> {
    let (config, env) = (Config::of_this_process(), Env::of_this_process());
    if !matches!(args.command, Some(Command::Doctor)) {
        config
            .sources
            .problems
            .iter()
            .for_each(|problem| shim::warn(problem));
    }
    match args.command {
        None => options(&args, &config, &env)?,
        Some(Command::Run { setup, command }) => return run::run(&config, &env, &setup, &command),
        Some(Command::Env { setup, github }) => run::print_env(&env, &setup, github)?,
        Some(Command::Explain { output }) => explain::explain(&config, output.as_deref())?,
        Some(Command::Doctor) => return Ok(doctor::examine(&config, &env)),
        Some(Command::Trace { file }) => timeline::trace(&config, &file)?,
        Some(Command::Top { once }) => timeline::top(&config, &env, once)?,
        Some(Command::Config) => manage::show_config(&config),
        Some(Command::Clear { older_than, source }) => {
            manage::clear(&config, older_than, source.as_deref())?
        }
        Some(Command::Verify) => return manage::verify(&config),
        Some(Command::Export { file, last_build }) => manage::export(&config, &file, last_build)?,
        Some(Command::Import { file }) => manage::import(&config, &file)?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "nvcache", &mut script);
            io::stdout().write_all(&script)?;
        }
        Some(Command::Man) => print_manual()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn options(args: &Args, config: &Config, env: &Env) -> Result<()> {
    if args.start_server {
        let status = status_of(
            Client::connect_or_start(config, env).context("cannot start the server")?,
            &protocol::Command::Status,
        )?;
        println!("The server is running, as process {}.", status.pid);
    }
    if args.stop_server {
        let stopped = ask_server(config, env, &protocol::Command::Stop)?;
        eprintln!(
            "{}",
            if stopped.is_some() {
                "The server has stopped."
            } else {
                "No server is running."
            }
        );
    }
    if args.show_stats || args.stats_format.is_some() {
        show_stats::show(config, args.stats_format.unwrap_or(Format::Text));
    }
    if args.zero_stats {
        let zero = |stats: &mut stats::Stats| {
            *stats = stats::Stats::default();
            Ok(())
        };
        stats::update(&config.dir, zero)
            .with_context(|| format!("cannot write to {}", config.dir.display()))?;
        history::forget_churn(&config.dir);
        eprintln!("The statistics are zero.");
    }
    Ok(())
}

/// `None` if no server is running.
fn ask_server(config: &Config, env: &Env, command: &protocol::Command) -> Result<Option<Status>> {
    Client::connect(config, env)?
        .map(|client| status_of(client, command))
        .transpose()
}

fn status_of(client: Client, command: &protocol::Command) -> Result<Status> {
    match client.ask(command)? {
        Reply::Status(status) => Ok(status),
        _ => bail!("the server's answer is not understood"),
    }
}

/// One page, with each subcommand's options after the general ones.
fn print_manual() -> io::Result<()> {
    let (mut command, out) = (
        Args::command().disable_help_subcommand(true),
        &mut io::stdout(),
    );
    command.build();
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    writeln!(
        out,
        ".SH SYNOPSIS\n\\fBnvcache\\fR \\fICOMPILER\\fR [\\fIARGS\\fR]...\n.br\n\\fBnvcache\\fR \\fICOMMAND\\fR | \\fIOPTIONS\\fR"
    )?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands() {
        let mut options = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let heading = format!(
            ".SH \"nvcache {}\"\n{}",
            subcommand.get_name(),
            subcommand.get_about().unwrap_or_default()
        );
        out.write_all(
            String::from_utf8_lossy(&options)
                .replace(".SH OPTIONS", &heading)
                .as_bytes(),
        )?;
    }
    page.render_extra_section(out)
}
