//! This file starts nvcache again, for work that outlives the call which asks for it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Returns the command that runs this program with the internal flag `flag`. The new process keeps
/// neither the build's directory nor its standard streams.
pub fn command(flag: &str) -> io::Result<Command> {
    // If an upgrade has deleted this program's file, only the link in `/proc` still leads to it.
    // The file's own path is preferred because `ps` names a process after it.
    let program = std::env::current_exe()?.canonicalize();
    let mut command = Command::new(program.unwrap_or("/proc/self/exe".into()));
    command.arg0("nvcache").arg(flag).current_dir("/");
    command.stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null());

    // A build may wait for the process group of a call, or send it Ctrl-C or a hang-up.
    let leave_the_build = || Ok(nix::unistd::setsid().map(drop)?);
    // SAFETY: The closure only makes a system call, as is required after a fork.
    unsafe { command.pre_exec(leave_the_build) };
    Ok(command)
}
