//! The command line, for everything but a compile.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use crate::config::settings;

/// The shim tells these from compilers without building the parser.
pub const SUBCOMMANDS: &[&str] = &[
    "run",
    "env",
    "explain",
    "doctor",
    "trace",
    "top",
    "config",
    "clear",
    "verify",
    "export",
    "import",
    "completions",
    "man",
    "help",
];

const EXAMPLES: &str = "\
Examples:
  nvcache nvcc -c kernel.cu                 Compile through the cache
  cmake -DCMAKE_CUDA_COMPILER_LAUNCHER=nvcache ..
  nvcache run -- make -j8                   Run any build with the cache in place
  nvcache explain build/kernel.o            Say why that output missed

Settings are NVCACHE_* variables, or keys in a file: see `nvcache config`.";

/// A compiler cache for NVIDIA's nvcc
#[derive(Parser)]
#[command(name = "nvcache", version, after_help = EXAMPLES, arg_required_else_help = true, args_conflicts_with_subcommands = true)]
#[command(
    override_usage = "nvcache <COMPILER> [ARGS]...\n       nvcache <COMMAND>\n       nvcache <OPTIONS>"
)]
pub struct Args {
    /// Show the statistics
    #[arg(short, long)]
    pub show_stats: bool,
    /// The format of the statistics
    #[arg(long, value_name = "FORMAT")]
    pub stats_format: Option<Format>,
    /// Set the statistics to zero
    #[arg(short, long)]
    pub zero_stats: bool,
    /// Start the server, which otherwise starts on demand
    #[arg(long, conflicts_with = "stop_server")]
    pub start_server: bool,
    /// Let the server finish its calls and uploads, and stop it
    #[arg(long)]
    pub stop_server: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a build with nvcache in place, and sum up its calls
    Run {
        #[command(flatten)]
        setup: Setup,
        /// The build command and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Print the settings of `run`, for `eval "$(nvcache env)"`
    Env {
        #[command(flatten)]
        setup: Setup,
        /// Print NAME=value lines, to be appended to $GITHUB_ENV
        #[arg(long)]
        github: bool,
    },
    /// Say why the last call for an output missed, or why recent calls did
    Explain {
        /// An output, a source, or a kernel's name
        output: Option<PathBuf>,
    },
    /// Check the configuration, cache, server, toolkit and remote services with a real compile
    Doctor,
    /// Write the last build's stages as a trace for Perfetto
    Trace {
        /// The JSON file to write
        file: PathBuf,
    },
    /// Show the running stages live
    Top {
        /// Print them once, as happens in a pipe
        #[arg(long)]
        once: bool,
    },
    /// Show each setting's value and where it comes from
    Config,
    /// Remove entries: all of them, or those that match every option given
    Clear {
        /// Only entries not used for this long, such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = age)]
        older_than: Option<Duration>,
        /// Only entries made from this source file, or from any under this directory
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
    },
    /// Check every stored file, and remove the damaged ones
    Verify,
    /// Write the cache to a bundle
    Export {
        /// The bundle to write
        file: PathBuf,
        /// Only what the last build used
        #[arg(long)]
        last_build: bool,
    },
    /// Add a bundle's entries to the cache
    Import {
        /// The bundle to read
        file: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

#[derive(clap::Args)]
pub struct Setup {
    /// Also set TRITON_PTXAS_PATH to a caching link to this ptxas [default: the one set, or the toolkit's]
    #[arg(long, value_name = "PTXAS", num_args = 0..=1, require_equals = true)]
    pub ptxas: Option<Option<PathBuf>>,
}

/// A bare number would be seconds, where people mean days.
fn age(text: &str) -> Result<Duration, &'static str> {
    settings::duration(text)
        .filter(|_| text.parse::<u64>().is_err())
        .ok_or("give a number and a unit, such as 30d or 12h")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_shim_knows_every_subcommand() {
        let mut command = Args::command();
        command.build();
        assert_eq!(
            command
                .get_subcommands()
                .map(clap::Command::get_name)
                .collect::<Vec<_>>(),
            SUBCOMMANDS
        );
    }
}
