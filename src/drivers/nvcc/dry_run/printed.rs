//! This file reads what `nvcc --dryrun` prints.
//!
//! Lines that start with `#$ ` set variables at first, and then give the commands that nvcc would
//! run. Any other line is one of nvcc's own warnings.

use bstr::{BString, ByteSlice, ByteVec};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{Env, concat};
use crate::base::words;

#[derive(Default, Debug)]
pub struct DryRun {
    /// The variables that nvcc adds to the environment of its tools.
    pub variables: Env,
    pub steps: Vec<Step>,
    pub warnings: BString,
}

#[derive(PartialEq, Debug)]
pub enum Step {
    /// A program and its arguments.
    Command(Vec<BString>),
    /// The path of a depfile that nvcc writes itself, without a tool. It is empty for standard
    /// output.
    Depfile(BString),
    /// A run of `ar`. nvcc asks the host compiler where that program is.
    Archive {
        compiler: BString,
        args: Vec<BString>,
    },
}

impl DryRun {
    /// Accounts for every line. One that is not understood is a reason to bypass the call.
    pub fn parse(stderr: &[u8]) -> Result<Self, Bypass> {
        let mut dry_run = Self::default();
        for printed in stderr.lines_with_terminator() {
            let Some(line) = printed.strip_prefix(b"#$ ") else {
                dry_run.warnings.push_str(printed);
                continue;
            };
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            if let Some((name, value)) = assignment(line) {
                // All stages share one environment, so it may not change between commands.
                if !dry_run.steps.is_empty() {
                    return Err(Reason::UnknownStage.at(line));
                }
                dry_run.variables.set(name, value);
            } else if !removes_temporary_file(line) {
                dry_run.steps.push(dry_run.parse_line(line)?);
            }
        }
        Ok(dry_run)
    }

    fn parse_line(&self, line: &[u8]) -> Result<Step, Bypass> {
        if let Some(path) = line.strip_prefix(b"-- Filter Dependencies -- > ") {
            return Ok(Step::Depfile(path.into()));
        }
        if line.trim_ascii_end() == b"-- Filter Dependencies --" {
            return Ok(Step::Depfile(BString::default()));
        }
        if let Some(substitution) = line.strip_prefix(b"\"`")
            && let Some((compiler, args)) = substitution.split_once_str(" -print-prog-name=ar`\"")
            && let [compiler] = &shell_words(compiler)?[..]
        {
            return Ok(Step::Archive {
                compiler: compiler.clone(),
                args: shell_words(args)?,
            });
        }
        let words = self.command_words(line)?;
        match words.first() {
            Some(program) if !program.starts_with(b"-") => Ok(Step::Command(words)),
            _ => Err(Reason::UnknownStage.at(line)),
        }
    }

    /// Splits a command, expanding the one variable that nvcc uses: `"$CICC_PATH/cicc"`.
    fn command_words(&self, line: &[u8]) -> Result<Vec<BString>, Bypass> {
        if let Some(rest) = line.strip_prefix(b"\"$CICC_PATH/")
            && let Some(directory) = self.variables.get("CICC_PATH")
        {
            // The directory goes in after the split, so that nothing in it is read as syntax.
            let mut words = shell_words(&concat(&[b"\"/", rest]))?;
            words[0].insert_str(0, directory);
            return Ok(words);
        }
        shell_words(line)
    }
}

/// Returns the name and the value of a line such as `PATH=/usr/bin`.
fn assignment(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, value) = line.split_once_str("=")?;
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let is_name = !name.is_empty() && name.iter().all(is_name_byte);
    is_name.then_some((name, value))
}

fn removes_temporary_file(line: &[u8]) -> bool {
    line.starts_with(b"rm ") && line.contains_str("/tmpxft_")
}

fn shell_words(line: &[u8]) -> Result<Vec<BString>, Bypass> {
    words::of_shell_line(line).ok_or_else(|| Reason::ShellSyntax.at(part_with_shell_syntax(line)))
}

/// Picks the part of a long line that a user should look at.
fn part_with_shell_syntax(line: &[u8]) -> &[u8] {
    line.split_str(" ")
        .find(|part| part.find_byteset("$`;&|<>()*?[{").is_some())
        .unwrap_or(line)
}
