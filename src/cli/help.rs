//! This file generates the manual page and the shells' completion scripts from the definition of
//! the command line.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Args;

/// The generated synopsis would lack the form with a compiler, which the parser never sees.
const SYNOPSIS: &str = r".SH SYNOPSIS
\fBnvcache\fR \fICOMPILER\fR [\fIARGS\fR]...
.br
\fBnvcache\fR \fICOMMAND\fR | \fIOPTIONS\fR";

pub fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails, so it gets a buffer and not a pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "nvcache", &mut script);
    io::stdout().write_all(&script)
}

/// Prints one page, with a section for each subcommand after the general options.
pub fn print_manual() -> io::Result<()> {
    let mut command = Args::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    let out = &mut io::stdout();
    page.render_title(out)?;
    page.render_name_section(out)?;
    writeln!(out, "{SYNOPSIS}")?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands() {
        out.write_all(section_for(subcommand)?.as_bytes())?;
    }
    page.render_extra_section(out)
}

/// Renders a subcommand's options under a heading with its name and summary.
fn section_for(subcommand: &clap::Command) -> io::Result<String> {
    let mut options = Vec::new();
    Man::new(subcommand.clone()).render_options_section(&mut options)?;
    let name = subcommand.get_name();
    let summary = subcommand.get_about().unwrap_or_default();
    let heading = format!(".SH \"nvcache {name}\"\n{summary}");
    Ok(String::from_utf8_lossy(&options).replace(".SH OPTIONS", &heading))
}
