//! This file puts a call's outputs and messages where the compiler would have put them.
//!
//! The shim does this, and not the server, so that the files get the caller's umask and the paths
//! mean what they mean to the caller.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::os::{as_path, names_descriptor};
use crate::wire::{Messages, Output, Placement, Stream};

pub fn write_output(output: &Output) -> io::Result<()> {
    let path = as_path(&output.path);
    let existing = path.metadata().ok();
    let is_special_file = existing.as_ref().is_some_and(|found| !found.is_file());
    if is_special_file || names_descriptor(path) {
        return write_to_stream(path, output);
    }

    // Ctrl-C has to wait until the file is whole.
    let _blocked = BlockedSignals::new()?;
    let has_content = existing.as_ref().is_some_and(|found| found.len() > 0);
    match output.placement {
        Placement::Remove => {
            let _ = fs::remove_file(path);
            Ok(())
        }
        // An assembler makes a new file only in place of one that has content. It writes into an
        // empty file, and through a link to an empty or missing one.
        Placement::Replace if has_content => replace(path, &output.bytes),
        _ if existing.is_some() || path.is_symlink() => overwrite(path, &output.bytes),
        _ => replace(path, &output.bytes),
    }
}

/// Writes to a device, a pipe or an open descriptor, none of which may be replaced or removed.
fn write_to_stream(path: &Path, output: &Output) -> io::Result<()> {
    if output.placement == Placement::Remove {
        return Ok(());
    }
    let mut stream = OpenOptions::new().write(true).truncate(true).open(path)?;
    stream.write_all(&output.bytes)
}

/// Writes a new file beside `path` and renames it, so that nobody sees half an output.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let unique_name = format!(".nvcache-{}-{}", std::process::id(), now.as_micros());
    let staged = path.with_file_name(unique_name);
    let mut options = OpenOptions::new();
    let mut file = options.write(true).create_new(true).open(&staged)?;
    let written = file.write_all(bytes);
    drop(file);
    let result = written.and_then(|()| {
        // ext4 flushes a file that is renamed over another, which takes longer than all the rest
        // of a hit. So the old file is removed first.
        let _ = fs::remove_file(path);
        fs::rename(&staged, path)
    });
    if result.is_err() {
        let _ = fs::remove_file(&staged);
    }
    result
}

/// Writes into the existing file. ext4 also flushes a file that is emptied and then written, so
/// the file is cut to its length afterwards.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}

/// Holds back this thread's signals until it is dropped.
struct BlockedSignals {
    previous_mask: SigSet,
}

impl BlockedSignals {
    fn new() -> io::Result<Self> {
        let previous_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { previous_mask })
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        let _ = self.previous_mask.thread_set_mask();
    }
}

/// Prints the messages in their order. As with a compiler, a closed stream is no error.
pub fn print_messages(messages: &Messages) {
    for (stream, text) in &messages.0 {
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
