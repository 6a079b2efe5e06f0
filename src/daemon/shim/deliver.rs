//! This file puts a call's outputs and messages where the compiler would have put them.
//!
//! The shim does this, and not the server, so that the files get the caller's umask and the paths
//! mean what they mean to the caller.
//!
//! If an output cannot be written, the real compiler runs, and it must find everything as it was.
//! So all files are prepared before any is changed, and what cannot be taken back comes last.

use std::io::{self, Write};

use super::destination::Destination;
use super::printed::Printed;
use crate::base::os::with_signals_blocked;
use crate::plan::{Messages, Output, Stream};

type PreparedOutputs<'a> = Vec<(&'a Output, Destination)>;

/// The text of an error names the output.
pub fn write_outputs(outputs: &[Output], printed: &Printed) -> io::Result<()> {
    // Ctrl-C has to wait until the files are whole.
    let pipes = with_signals_blocked(|| write_all_but_pipes(outputs, printed))?;
    // A pipe can keep the call waiting for good, so Ctrl-C must work here.
    commit_each(pipes, printed)
}

/// Returns the outputs that go to pipes, and are still to be written.
fn write_all_but_pipes<'a>(
    outputs: &'a [Output],
    printed: &Printed,
) -> io::Result<PreparedOutputs<'a>> {
    let mut devices = Vec::new();
    let mut files = Vec::new();
    let mut pipes = Vec::new();
    for output in outputs {
        let destination = Destination::prepare(output).map_err(naming(output))?;
        let group = match destination {
            Destination::Device(_) => &mut devices,
            Destination::Pipe => &mut pipes,
            _ => &mut files,
        };
        group.push((output, destination));
    }

    // A device may still refuse its output, while a file that has been prepared hardly can.
    commit_each(devices, printed)?;
    commit_each(files, printed)?;
    Ok(pipes)
}

fn commit_each(prepared: PreparedOutputs, printed: &Printed) -> io::Result<()> {
    for (output, destination) in prepared {
        destination
            .commit(output, printed)
            .map_err(naming(output))?;
    }
    Ok(())
}

fn naming(output: &Output) -> impl Fn(io::Error) -> io::Error {
    |error| io::Error::other(format!("cannot write {}: {error}", output.path))
}

/// Prints the messages in their order. As with a compiler, a closed stream is no error.
pub fn print_messages(messages: &Messages, printed: &Printed) {
    for (stream, text) in &messages.0 {
        printed.note();
        let _ = match stream {
            Stream::Stdout => print(io::stdout(), text),
            Stream::Stderr => print(io::stderr(), text),
        };
    }
}

fn print(mut stream: impl Write, text: &[u8]) -> io::Result<()> {
    stream.write_all(text)?;
    stream.flush()
}
