//! This file defines the command line for everything but a compile. The doc comments on options
//! and subcommands are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use crate::config::settings;

/// The names of the subcommands. With this list, a compile does not pay for building the parser.
pub const SUBCOMMANDS: &[&str] = &[
    "run",
    "env",
    "stats",
    "explain",
    "doctor",
    "trace",
    "top",
    "config",
    "clear",
    "trim",
    "verify",
    "export",
    "import",
    "keygen",
    "completions",
    "man",
    "help",
];

const USAGE: &str = "\
nvcache <COMPILER> [ARGS]...
       nvcache <COMMAND>
       nvcache <OPTIONS>";

const EXAMPLES: &str = "\
Examples:
  nvcache nvcc -c kernel.cu                 Compile through the cache
  nvcache g++ -c host.cpp                   The same for gcc, clang or hipcc
  cmake -DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=nvcache ..
  nvcache run -- make -j8                   Run any build with the cache in place
  nvcache explain build/kernel.o            Say why that output missed

Settings are NVCACHE_* variables, or keys in a file: see `nvcache config`.";

/// A compiler cache for NVIDIA's nvcc, and for gcc and clang
#[derive(Parser)]
#[command(name = "nvcache", version, after_help = EXAMPLES)]
#[command(arg_required_else_help = true, args_conflicts_with_subcommands = true)]
#[command(override_usage = USAGE)]
pub struct Args {
    /// Show the statistics
    #[arg(short, long)]
    pub show_stats: bool,
    /// Show the statistics, with those of each language and the times of calls
    #[arg(short = 'v', long, alias = "verbose")]
    pub show_adv_stats: bool,
    /// The format of the statistics
    #[arg(long, value_name = "FORMAT")]
    pub stats_format: Option<ReportFormat>,
    /// Set the statistics to zero
    #[arg(short, long)]
    pub zero_stats: bool,
    /// The same as `nvcache config`
    #[arg(short = 'p', long)]
    pub show_config: bool,
    /// The same as `nvcache config max_size SIZE`
    #[arg(short = 'M', long, value_name = "SIZE")]
    pub max_size: Option<String>,
    /// The same as `nvcache clear`
    #[arg(short = 'C', long)]
    pub clear: bool,
    /// The same as `nvcache trim`
    #[arg(short, long)]
    pub cleanup: bool,
    /// Start the server, which otherwise starts on demand
    #[arg(long, conflicts_with = "stop_server")]
    pub start_server: bool,
    /// Let the server finish its calls and uploads, and stop it
    #[arg(long)]
    pub stop_server: bool,
    #[command(subcommand)]
    pub command: Option<CliCommand>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PeriodKind {
    Build,
    Day,
}

#[derive(Subcommand)]
pub enum CliCommand {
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
        /// Print NAME=value lines, to be appended to $GITHUB_ENV, and extend $GITHUB_PATH
        #[arg(long)]
        github: bool,
    },
    /// Show the statistics, or the totals of each recent build or day
    Stats {
        /// Show one row for each build or day
        #[arg(long, value_name = "PERIOD")]
        by: Option<PeriodKind>,
        /// The format of the answer
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        format: ReportFormat,
    },
    /// Say why the last call for an output missed, or why calls of the last build did
    Explain {
        /// An output, a source, or a kernel's name
        output: Option<PathBuf>,
        /// The format of the answer
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        format: ReportFormat,
    },
    /// Check the configuration, cache, server, toolkit and remote services with a real compile
    Doctor {
        /// Also check that this build directory of CMake or Meson goes through nvcache, and is cached
        build_dir: Option<PathBuf>,
    },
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
    /// Show each setting's value and where it comes from, or change one in the file
    Config {
        /// The setting to show or change, such as max_size
        key: Option<String>,
        /// Its new value. An empty one takes the setting out of the file
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// Remove entries: all of them, or those that match every option given
    Clear {
        /// Only entries not used for this long, such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = parse_age)]
        older_than: Option<Duration>,
        /// Only entries made from this source file, or from any under this directory
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
    },
    /// Evict now, if the cache is over its limit; or remove the oldest objects of the remote cache
    #[command(group(clap::ArgGroup::new("bounds").multiple(true)))]
    Trim {
        /// Trim the remote cache, which must be a bucket or a directory
        #[arg(long, requires = "bounds")]
        remote: bool,
        /// The size to bring the remote cache under, such as 200G
        #[arg(long, value_name = "SIZE", value_parser = parse_size, group = "bounds", requires = "remote")]
        max_size: Option<u64>,
        /// Remove what the remote cache has not had written or renewed for this long, such as 14d
        #[arg(long, value_name = "AGE", value_parser = parse_age, group = "bounds", requires = "remote")]
        older_than: Option<Duration>,
    },
    /// Check every stored file, and remove the damaged ones
    Verify,
    /// Write the cache to a bundle
    Export {
        /// The bundle to write, or - for standard output
        file: PathBuf,
        #[command(flatten)]
        selection: Selection,
    },
    /// Add a bundle's entries to the cache
    Import {
        /// The bundle to read, or - for standard input
        file: PathBuf,
    },
    /// Print a new pair of keys for signing entries
    Keygen,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Selection {
    /// Only what the last build used, or the last series of `nvcache run` steps
    #[arg(long)]
    pub last_build: bool,
    /// Only what has been used or made since the last import
    #[arg(long)]
    pub since_import: bool,
}

// The options that `run` and `env` share. A doc comment here would enter their help.
#[derive(clap::Args)]
pub struct Setup {
    /// Also set TRITON_PTXAS_PATH to a caching link to this ptxas [default: the one set,
    /// or the toolkit's], and TRITON_PTXAS_BLACKWELL_PATH likewise
    #[arg(long, value_name = "PTXAS", num_args = 0..=1, require_equals = true)]
    pub ptxas: Option<Option<PathBuf>>,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok();
    let size = size.filter(|_| settings::has_unit(text));
    Ok(size.ok_or("give a number and a unit, such as 200G")?.0)
}

/// Refuses a bare number, which would count as seconds where people mean days.
fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let is_bare_number = text.parse::<u64>().is_ok();
    match settings::duration(text) {
        Some(age) if !is_bare_number => Ok(age),
        _ => Err("give a number and a unit, such as 30d or 12h"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_list_of_subcommands_is_complete() {
        let mut command = Args::command();
        command.build();
        let names: Vec<_> = command
            .get_subcommands()
            .map(clap::Command::get_name)
            .collect();
        assert_eq!(names, SUBCOMMANDS);
    }
}
