//! This file reads the configuration file. A mistake in one line does not cost the other lines.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bstr::ByteSlice;

const MAX_BYTES: u64 = 1 << 20;

/// What could be read of the file.
#[derive(Default)]
pub struct Content {
    pub table: toml::Table,
    /// The first mistake in the syntax, for the user.
    pub error: Option<String>,
    /// The words that stand where a key would, in the lines that could not be read.
    pub lost_names: Vec<String>,
}

/// Fails if nothing at all can be learnt from the file.
pub fn read(path: &Path) -> io::Result<Content> {
    let mut options = OpenOptions::new();
    // A named pipe must not hang the build.
    options.read(true).custom_flags(nix::libc::O_NONBLOCK);
    let mut bytes = Vec::new();
    let mut bounded = options.open(path)?.take(MAX_BYTES + 1);
    bounded.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text"));
    }
    Ok(match parse(&bytes) {
        Ok(table) => Content {
            table,
            ..Content::default()
        },
        Err(error) => Content {
            error: Some(error),
            ..salvage(&bytes)
        },
    })
}

fn parse(bytes: &[u8]) -> Result<toml::Table, String> {
    let at = |offset: usize, message: &str| {
        let line = bytes[..offset.min(bytes.len())].find_iter("\n").count() + 1;
        format!("line {line}: {message}")
    };
    let text = str::from_utf8(bytes).map_err(|error| at(error.valid_up_to(), "it is not UTF-8"))?;
    // The error's own text quotes the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        at(error.span().map_or(0, |span| span.start), error.message())
    })
}

/// Reads each statement by itself. A key that is given twice counts as lost.
fn salvage(bytes: &[u8]) -> Content {
    let mut content = Content::default();
    for statement in statements(bytes) {
        let Ok(table) = parse(&statement) else {
            content.lost_names.extend(names_in(&statement));
            continue;
        };
        for (key, value) in table {
            if content.table.insert(key.clone(), value).is_some() {
                content.lost_names.push(key);
            }
        }
    }
    content
}

/// Splits the file before each line that starts a key or a table, and drops lines of comment.
fn statements(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut statements: Vec<Vec<u8>> = Vec::new();
    for line in bytes.split(|byte| b"\r\n".contains(byte)) {
        let line = line.trim_ascii();
        match (line.first(), statements.last_mut()) {
            (None | Some(b'#'), _) => {}
            (Some(b'"' | b'\'' | b']'), Some(unfinished)) => {
                unfinished.push(b'\n');
                unfinished.extend(line);
            }
            _ => statements.push(line.into()),
        }
    }
    statements
}

fn names_in(statement: &[u8]) -> Vec<String> {
    let mut names = Vec::new();
    for line in statement.to_str_lossy().lines() {
        let before_value = line.split(['=', ':']).next().unwrap_or_default();
        let words = before_value.split([' ', '\t', '"', '\'', '.']);
        names.extend(words.chain([before_value]).map(String::from));
    }
    names
}
