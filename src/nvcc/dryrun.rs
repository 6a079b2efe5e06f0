//! Reads what `nvcc --dryrun` prints: variables, then commands, with nvcc's own warnings among them.

use bstr::{BString, ByteSlice};

use crate::bypass::{Bypass, Reason};
use crate::os::Env;
use crate::words;

#[derive(Default, Debug)]
pub struct DryRun {
    /// What nvcc adds to the environment of its tools.
    pub variables: Env,
    pub lines: Vec<Line>,
    pub warnings: BString,
}

#[derive(PartialEq, Debug)]
pub enum Line {
    Command(Vec<BString>),
    /// nvcc writes this depfile itself.
    Depfile(BString),
    /// `ar`, as the host compiler names it, and the arguments for it.
    Archive {
        compiler: BString,
        args: Vec<BString>,
    },
}

impl DryRun {
    pub fn parse(stderr: &[u8]) -> Result<Self, Bypass> {
        let mut this = Self::default();
        for whole in stderr.lines_with_terminator() {
            let Some(line) = whole.strip_prefix(b"#$ ") else {
                this.warnings.extend_from_slice(whole);
                continue;
            };
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            match line
                .split_once_str("=")
                .filter(|(name, _)| is_variable_name(name))
            {
                Some((name, value)) if this.lines.is_empty() => this.variables.set(name, value),
                Some(_) => return Err(Reason::UnknownStage.at(line)),
                // nvcc tidying its temporary files.
                None if line.starts_with(b"rm ") && line.contains_str("/tmpxft_") => {}
                None => this.lines.push(this.parse_line(line)?),
            }
        }
        Ok(this)
    }

    fn parse_line(&self, line: &[u8]) -> Result<Line, Bypass> {
        let split = |text: &[u8]| {
            words::of_shell_line(text).ok_or_else(|| Reason::ShellSyntax.at(culprit(text)))
        };
        if let Some(path) = line.strip_prefix(b"-- Filter Dependencies -- > ") {
            return Ok(Line::Depfile(path.into()));
        }
        if let Some((compiler, args)) = line
            .strip_prefix(b"\"`")
            .and_then(|rest| rest.split_once_str(" -print-prog-name=ar`\""))
            && let [compiler] = &split(compiler)?[..]
        {
            return Ok(Line::Archive {
                compiler: compiler.clone(),
                args: split(args)?,
            });
        }
        let words = match (
            line.strip_prefix(b"\"$CICC_PATH/"),
            self.variables.get("CICC_PATH"),
        ) {
            (Some(rest), Some(directory)) => {
                let mut words = split(&[b"\"/", rest].concat())?;
                words[0].splice(0..0, directory.bytes());
                words
            }
            _ => split(line)?,
        };
        if words
            .first()
            .is_none_or(|program| program.starts_with(b"-"))
        {
            return Err(Reason::UnknownStage.at(line));
        }
        Ok(Line::Command(words))
    }
}

fn is_variable_name(name: &[u8]) -> bool {
    !name.is_empty()
        && name
            .iter()
            .all(|&byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// The part of a long line that a user should look at.
fn culprit(line: &[u8]) -> &[u8] {
    line.split_str(" ")
        .find(|part| part.find_byteset("$`;&|<>()*?[{").is_some())
        .unwrap_or(line)
}
