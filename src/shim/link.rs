//! This file runs the commands that follow a call's compiles, such as the linker and the archiver.
//! They are never cached.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{fs, io};

use bstr::BString;

use crate::os::{self, Env, as_path};
use crate::wire::{Link, LinkCommand};

/// Runs the commands in order. Returns the status of the first that fails, or else 0.
pub fn run(link: &Link, cwd: &Path) -> io::Result<u8> {
    for step in &link.commands {
        let argv = match step {
            LinkCommand::Run(argv) => argv.clone(),
            LinkCommand::Archive { compiler, args } => {
                let mut argv = vec![archiver_of(compiler, &link.env, cwd)?];
                argv.extend_from_slice(args);
                argv
            }
        };
        remove_old_archive(&argv)?;
        tracing::debug!(?argv, "running a command of the link");
        let status = command(&argv, &link.env, cwd)?.status()?;
        if !status.success() {
            return Ok(shell_status(status));
        }
    }
    Ok(0)
}

/// Asks the host compiler which `ar` belongs to it.
fn archiver_of(compiler: &BString, env: &Env, cwd: &Path) -> io::Result<BString> {
    let argv = [compiler.clone(), "-print-prog-name=ar".into()];
    let answer = command(&argv, env, cwd)?.output()?;
    Ok(answer.stdout.trim_ascii_end().into())
}

/// `ar cr ARCHIVE` adds to an archive that exists. nvcc deletes that archive first, though its dry
/// run does not say so.
fn remove_old_archive(argv: &[BString]) -> io::Result<()> {
    let mut from_operation = argv.iter().skip_while(|arg| *arg != "cr");
    match from_operation.nth(1).map(|archive| as_path(archive)) {
        Some(archive) if archive.is_file() => fs::remove_file(archive),
        _ => Ok(()),
    }
}

fn command(argv: &[BString], env: &Env, cwd: &Path) -> io::Result<Command> {
    let name = &argv[0];
    let Some(program) = env.which(name, cwd) else {
        return Err(io::Error::other(format!("{name} is not found")));
    };
    Ok(os::command(&program, argv, cwd, env))
}

/// Returns the status as a shell reports it: 128 plus the number of the signal, if one killed it.
fn shell_status(status: ExitStatus) -> u8 {
    let of_signal = status.signal().map(|signal| 128 + signal);
    status.code().or(of_signal).unwrap_or(1) as u8
}
