//! This file runs the commands that follow a call's compiles, such as the linker and the archiver.
//! They are never cached.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use bstr::BString;

use super::printed::Printed;
use crate::base::os::{self, Env, as_path, shell_status};
use crate::plan::{Link, LinkCommand};

/// Runs the commands in order. Returns the status of the first that fails, or else 0. There is an
/// error only if no process can be started at all.
pub fn run(link: &Link, cwd: &Path, printed: &Printed) -> io::Result<u8> {
    for step in &link.commands {
        let argv = match step {
            LinkCommand::Run(argv) => argv.clone(),
            LinkCommand::Archive { compiler, args } => {
                let mut argv = vec![archiver_of(compiler, &link.env, cwd)?];
                argv.extend_from_slice(args);
                argv
            }
            LinkCommand::RemoveArchive(archive) => {
                remove_archive(&cwd.join(as_path(archive)));
                continue;
            }
        };
        tracing::debug!(?argv, "running a command of the link");
        let mut child = command(&argv, &link.env, cwd).spawn()?;
        printed.note();
        let status = child.wait()?;
        if !status.success() {
            return Ok(link.status_of_failure.unwrap_or(shell_status(status)));
        }
    }
    Ok(0)
}

/// Asks the host compiler which `ar` belongs to it.
fn archiver_of(compiler: &BString, env: &Env, cwd: &Path) -> io::Result<BString> {
    let argv = [compiler.clone(), "-print-prog-name=ar".into()];
    let answer = command(&argv, env, cwd).stderr(Stdio::inherit()).output()?;
    Ok(answer.stdout.trim_ascii_end().into())
}

/// Like nvcc, this keeps a link that leads nowhere, and leaves it to `ar` to complain about a file
/// that cannot be removed. A device such as `/dev/null` is never removed.
fn remove_archive(archive: &Path) {
    let Ok(found) = archive.metadata() else {
        return;
    };
    if found.is_file() || found.file_type().is_fifo() {
        let _ = fs::remove_file(archive);
    }
}

/// The command goes through the shell, as under nvcc, so that a program that is missing or
/// cannot be run gives the same message and status. The words are the shell's arguments, and
/// never part of its script.
fn command(argv: &[BString], env: &Env, cwd: &Path) -> Command {
    let shell = ["sh", "-c", r#""$@""#, "sh"].map(BString::from);
    os::command(Path::new("/bin/sh"), &[&shell, argv].concat(), cwd, env)
}
