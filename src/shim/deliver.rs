//! Puts a call's results where nvcc would have, as the caller's own process.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::exec::process::Process;
use crate::os::as_path;
use crate::wire::{Link, LinkCommand, Messages, Output, Placement, Stream};

pub fn outputs(outputs: &[Output]) -> io::Result<()> {
    outputs.iter().try_for_each(|output| {
        let path = as_path(&output.path);
        let existing = path.metadata().ok();
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|prefix| path.starts_with(prefix));
        if is_descriptor
            || existing
                .as_ref()
                .is_some_and(|existing| !existing.is_file())
        {
            return if output.placement == Placement::Remove {
                Ok(())
            } else {
                OpenOptions::new()
                    .write(true)
                    .truncate(true)
                    .open(path)?
                    .write_all(&output.bytes)
            };
        }
        // Ctrl-C waits until the file is whole.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // The assembler writes through a link only while there is nothing behind it.
        let has_content = existing.as_ref().is_some_and(|existing| existing.len() > 0);
        let written = match output.placement {
            Placement::Remove => fs::remove_file(path).or(Ok(())),
            Placement::Replace if has_content => replace(path, &output.bytes),
            _ if existing.is_some() || path.is_symlink() => overwrite(path, &output.bytes),
            _ => replace(path, &output.bytes),
        };
        mask.thread_set_mask()?;
        written
    })
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let staged = path.with_file_name(format!(
        ".nvcache-{}-{}",
        std::process::id(),
        crate::report::now()
    ));
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .open(&staged)?
        .write_all(bytes)
        .and_then(|()| {
            // ext4 flushes a file that is renamed over another, which takes longer than all the rest of a hit.
            let _ = fs::remove_file(path);
            fs::rename(&staged, path)
        });
    written.inspect_err(|_| drop(fs::remove_file(&staged)))
}

/// Truncating last spares the same flush.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}

pub fn messages(messages: &Messages) {
    for (stream, text) in &messages.0 {
        let _ = match stream {
            Stream::Stdout => io::stdout()
                .write_all(text)
                .and_then(|()| io::stdout().flush()),
            Stream::Stderr => io::stderr().write_all(text),
        };
    }
}

/// Runs the commands that follow the compiles, and returns the status of the first that fails.
pub fn link(link: &Link, cwd: &Path) -> io::Result<u8> {
    let command = |argv: &[BString]| {
        let program = link
            .env
            .which(&argv[0], cwd)
            .ok_or_else(|| io::Error::other(format!("{} is not found", argv[0])))?;
        io::Result::Ok(
            Process {
                program: &program,
                argv,
                cwd,
                env: &link.env,
            }
            .command(),
        )
    };
    for line in &link.commands {
        let argv = match line {
            LinkCommand::Run(argv) => argv.clone(),
            LinkCommand::Archive { compiler, args } => {
                let archiver = command(&[compiler.clone(), "-print-prog-name=ar".into()])?
                    .output()?
                    .stdout;
                [&[archiver.trim_ascii_end().into()], &args[..]].concat()
            }
        };
        // nvcc starts an archive afresh, though its dry run does not say so.
        if let Some(archive) = argv
            .iter()
            .skip_while(|arg| *arg != "cr")
            .nth(1)
            .filter(|archive| as_path(archive.as_bytes()).is_file())
        {
            fs::remove_file(as_path(archive))?;
        }
        let status = command(&argv)?.status()?;
        if !status.success() {
            return Ok(status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(1) as u8);
        }
    }
    Ok(0)
}
