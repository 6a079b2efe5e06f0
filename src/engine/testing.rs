//! A call and its plan for unit tests, made from a recorded dry run. No toolkit is needed.

use std::path::Path;

use nix::unistd::Pid;

use super::action::LineNumbers;
use super::artifact::{Artifact, Files};
use super::call::Call;
use super::outcome::Outcome;
use super::stages::{self, Context};
use crate::base::digest::Digest;
use crate::base::os::Env;
use crate::config::Config;
use crate::inputs::digests::Digests;
use crate::nvcc::dryrun::DryRun;
use crate::nvcc::plan::{Arg, Kind, Plan, Tool};
use crate::plan::{Compiler, Request};
use crate::toolchain::{HostCompiler, Identity};

/// `nvcc -MD -c a.cu` for two architectures, in `/src`, with CUDA 12.8 and gcc.
pub struct Example {
    pub config: Config,
    request: Request,
    digests: Digests,
    plan: Plan,
    tools: Vec<Identity>,
}

pub struct ExampleCall<'a> {
    example: &'a Example,
    call: Call<'a>,
}

impl Example {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let recording = include_str!("../../tests/dryruns/12.8.txt");
        let first = recording.split("== ").nth(1).unwrap();
        let (command_line, dry_run) = first.split_once('\n').unwrap();
        let lines = DryRun::parse(dry_run.as_bytes()).unwrap().lines;
        let plan = Plan::new(lines, b"/tmp", false).unwrap();
        let identity = |tool| Identity {
            host: matches!(tool, Tool::Preprocess | Tool::Host).then(HostCompiler::default),
            ..Identity::default()
        };

        let mut env = Env::default();
        env.set("XDG_CONFIG_HOME", "/dev/null");
        for (name, value) in variables {
            env.set(name, value);
        }
        Self {
            config: Config::load(&env, Path::new("/src")),
            request: Request {
                compiler: Compiler::Nvcc,
                program: "/cuda/bin/nvcc".into(),
                args: command_line.split(' ').map(Into::into).collect(),
                cwd: "/src".into(),
                env,
                umask: 0o22,
                terminal: None,
            },
            digests: Digests::new(Path::new("/dev/null")),
            tools: plan
                .stages
                .iter()
                .map(|stage| identity(stage.tool))
                .collect(),
            plan,
        }
    }

    fn index_of(&self, tool: Tool) -> usize {
        let mut stages = self.plan.stages.iter();
        stages.position(|stage| stage.tool == tool).unwrap()
    }

    /// Adds a flag to the first stage of a tool.
    pub fn replace_flag(&mut self, old: &str, new: &str) {
        for arg in self
            .plan
            .stages
            .iter_mut()
            .flat_map(|stage| &mut stage.args)
        {
            if *arg == Arg::Text(old.into()) {
                *arg = Arg::Text(new.into());
            }
        }
    }

    pub fn add_flag(&mut self, tool: Tool, flag: &str) {
        let index = self.index_of(tool);
        self.plan.stages[index]
            .args
            .insert(0, Arg::Text(flag.into()));
    }

    /// What is known of the compiler in the host compile.
    pub fn host(&mut self) -> &mut HostCompiler {
        let index = self.index_of(Tool::Host);
        self.tools[index].host.as_mut().unwrap()
    }

    pub fn call(&self) -> ExampleCall<'_> {
        let call = Call::new(
            &self.request,
            &self.config,
            &self.digests,
            Pid::this(),
            &|| false,
        );
        ExampleCall {
            example: self,
            call: call.unwrap(),
        }
    }
}

impl ExampleCall<'_> {
    /// The first stage of a tool.
    pub fn at(&self, tool: Tool) -> Context<'_> {
        Context {
            call: &self.call,
            plan: &self.example.plan,
            tools: &self.example.tools,
            index: self.example.index_of(tool),
        }
    }
}

/// The stage's inputs: a fixed module id, and `text` for every other file.
pub fn inputs(context: Context, text: &str) -> Files {
    let content = |file: usize| match context.plan.files[file].kind {
        Kind::ModuleId => Artifact::new("_c2de202b_4_a_cu__Z1kPf"),
        _ => Artifact::new(text),
    };
    let reads = context.stage().reads.iter();
    reads.map(|&file| (file, content(file))).collect()
}

/// The key of the whole host compile, if its inputs and its preprocessed text are `text`.
pub fn host_key(example: &Example, text: &str, line_numbers: LineNumbers) -> Digest {
    let call = example.call();
    let context = call.at(Tool::Host);
    let host = context.tool().host.as_ref().unwrap();
    let compile = stages::host::action(context, host, inputs(context, text));
    let preview = stages::host::Preview {
        preprocessed: &Outcome::of_file(0, Artifact::new(text)),
        headers: vec![("/src/a.h".into(), Digest::of(b"header"))],
        watched: Default::default(),
        passes: Vec::new(),
    };
    let key = stages::host::key(context, host, &compile, preview, line_numbers);
    key.fields.key(compile.name)
}
