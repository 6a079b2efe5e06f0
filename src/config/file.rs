//! This file reads the configuration file.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bstr::ByteSlice;
use toml_edit::Document;

const MAX_BYTES: u64 = 1 << 20;

/// The text of an error names the line of the first mistake, if the mistake is in a line.
pub fn read(path: &Path) -> io::Result<Document<String>> {
    let mut options = OpenOptions::new();
    // A named pipe must not hang the build.
    options.read(true).custom_flags(nix::libc::O_NONBLOCK);
    let mut bytes = Vec::new();
    let mut bounded = options.open(path)?.take(MAX_BYTES + 1);
    bounded.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }

    let mistake_at = |offset: usize, message: &str| {
        let line = bytes[..offset.min(bytes.len())].find_iter("\n").count() + 1;
        io::Error::other(format!("line {line}: {message}"))
    };
    let text = str::from_utf8(&bytes);
    let text = text.map_err(|error| mistake_at(error.valid_up_to(), "it is not UTF-8"))?;
    // The error's own text quotes the line, which may hold a password.
    Document::parse(text.to_owned())
        .map_err(|error| mistake_at(error.span().map_or(0, |span| span.start), error.message()))
}
