//! This file implements `nvcache env`, which prints the variables that put nvcache into a build.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::build_env;
use crate::base::os::{Env, as_path, concat};
use crate::base::{files, locate};
use crate::cli::args::Setup;
use crate::config::Config;

/// Prints the variables as shell commands, or with `github` as lines for `$GITHUB_ENV`.
pub fn print(config: &Config, env: &Env, setup: &Setup, github: bool) -> Result<()> {
    let mut text = Vec::new();
    for (name, value) in build_env::variables(config, env, setup, &[]).0 {
        let path_file = env
            .non_empty("GITHUB_PATH")
            .filter(|_| github && name == "PATH");
        if let Some(path_file) = path_file {
            extend_github_path(as_path(path_file), &value)
                .with_context(|| format!("cannot write to {path_file}"))?;
            continue;
        }
        let line = if github {
            ensure!(
                !value.contains(&b'\n'),
                "{name} holds a newline, which $GITHUB_ENV cannot take"
            );
            concat(&[&name, b"=", &value, b"\n"])
        } else {
            let quoted = shlex::bytes::try_quote(&value)?;
            concat(&[b"export ", &name, b"=", &quoted, b"\n"])
        };
        text.extend_from_slice(&line);
    }
    io::stdout().write_all(&text)?;
    Ok(())
}

/// Adds nvcache's directories to `$GITHUB_PATH`. A whole `PATH` in `$GITHUB_ENV` would end up behind
/// what other steps add, and would be wrong in an action that has a container of its own.
///
/// GitHub puts each line of the file before the earlier ones. So a directory that must stay ahead
/// of nvcache's, because both have a program of the same name, is written again after it.
fn extend_github_path(file: &Path, path: &[u8]) -> io::Result<()> {
    let is_ours = |directory: &[u8]| {
        directory.contains_str(locate::MIRRORS) || directory.contains_str(locate::COMPILER_LINKS)
    };
    let mut file = OpenOptions::new().append(true).create(true).open(file)?;
    let mut moved_to_front = HashSet::new();
    for directory in path.rsplit_str(":") {
        let children = files::children(as_path(directory));
        let names: HashSet<_> = children.map(|child| child.file_name()).collect();
        if is_ours(directory) || !names.is_disjoint(&moved_to_front) {
            file.write_all(&concat(&[directory, b"\n"]))?;
            moved_to_front.extend(names);
        }
    }
    Ok(())
}
