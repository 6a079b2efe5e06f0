//! This file makes calls for unit tests.

use std::path::Path;

use nix::unistd::Pid;
use tempfile::TempDir;

use super::call::Call;
use super::command_line::CommandLine;
use super::graph::{Arg, File, FileId, Plan, Stage};
use super::identity::Identity;
use super::request::{Compiler, Request};
use super::tool::{Cost, Format, Tool, Wholeness};
use crate::base::os::{Env, as_bytes};
use crate::config::Config;
use crate::inputs::digests::Digests;

/// Owns all that a call borrows. It has a cache of its own, and no configuration file.
pub struct CallFixture {
    pub config: Config,
    pub request: Request,
    pub command_line: CommandLine,
    digests: Digests,
    _cache: TempDir,
}

impl CallFixture {
    /// A call of nvcc in `/src`.
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let cache = tempfile::tempdir().unwrap();
        let mut env = Env::default();
        env.set("XDG_CONFIG_HOME", as_bytes(&cache.path().join("none")));
        env.set("NVCACHE_DIR", as_bytes(cache.path()));
        for (name, value) in variables {
            env.set(name, value);
        }
        Self {
            config: Config::load(&env, Path::new("/src")),
            request: Request {
                compiler: Compiler::Nvcc,
                program: "/cuda/bin/nvcc".into(),
                args: Vec::new(),
                cwd: "/src".into(),
                env,
                umask: 0o22,
                terminal: None,
                stand_in: None,
            },
            command_line: CommandLine {
                takes_bases: true,
                ..CommandLine::default()
            },
            digests: Digests::new(cache.path()),
            _cache: cache,
        }
    }

    pub fn call(&self) -> Call<'_> {
        let (request, line, caller) = (&self.request, &self.command_line, Pid::this());
        Call::new(request, line, &self.config, &self.digests, caller, &|| {
            false
        })
    }
}

pub const TOY: Tool = Tool {
    name: "toy",
    usual_cost: Cost::new(1, 1),
    ignores_write_errors: false,
    colours_messages: false,
    records_directory: false,
    wholeness: |_, bytes| Wholeness::likely_if(!bytes.ends_with(b"...")),
    make_portable: |_| Ok(None),
};

/// A plan in which each stage writes the file with its own number, and reads the given ones. The
/// last file is the output.
pub fn toy_plan(reads: &[&[FileId]]) -> Plan {
    let mut plan = Plan::default();
    for (number, stage_reads) in reads.iter().enumerate() {
        let mut stage = Stage::new(TOY, b"toy");
        stage.target = number.to_string();
        stage.args.push(Arg::Text(stage.target.clone().into()));
        stage.reads = stage_reads.to_vec();
        stage.writes.push(plan.add_file(File {
            path: format!("file{number}").into(),
            name: format!("file{number}").into(),
            format: Format::OTHER,
            is_output: number + 1 == reads.len(),
        }));
        plan.stages.push(stage);
        plan.tools.push(Identity::default());
    }
    plan
}
