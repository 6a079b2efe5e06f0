//! This file makes a call and its plan for unit tests, from a recorded dry run. No toolkit is needed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Nvcc;
use super::dry_run::planner;
use super::dry_run::printed::DryRun;
use super::line_numbers::choice::Choice;
use super::line_numbers::{LineNumbers, host_compile};
use super::tools::MODULE_ID;
use crate::base::bypass::Bypass;
use crate::base::digest::Digest;
use crate::drivers::gcc::compiler::{HostCompiler, compiler_of};
use crate::drivers::gcc::tools::HOST_COMPILE;
use crate::drivers::gcc::{self, compile};
use crate::plan::testing::CallFixture;
use crate::plan::{Arg, Artifact, Call, Context, Files, Identity, Outcome, Plan, Tool};

/// `nvcc -MD -c a.cu` for two architectures, in `/src`, with CUDA 12.8 and gcc.
pub struct Example {
    fixture: CallFixture,
    pub driver: Nvcc,
    pub plan: Plan,
}

pub struct ExampleCall<'a> {
    plan: &'a Plan,
    pub call: Call<'a>,
}

pub fn plan_of(dry_run: &[u8], links: bool) -> Result<Plan, Bypass> {
    planner::plan(DryRun::parse(dry_run)?.steps, b"/tmp", links)
}

impl Example {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let recording = include_str!("../../../tests/dryruns/12.8.txt");
        let first = recording.split("== ").nth(1).unwrap();
        let (command_line, dry_run) = first.split_once('\n').unwrap();
        let mut fixture = CallFixture::new(variables);
        fixture.request.args = command_line.split(' ').map(Into::into).collect();
        let mut plan = plan_of(dry_run.as_bytes(), false).unwrap();
        plan.tools = vec![Identity::default(); plan.stages.len()];
        let driver = Nvcc::new(&fixture.request).unwrap();
        fixture.command_line = driver.command_line.clone();
        let mut example = Self {
            fixture,
            driver,
            plan,
        };
        example.change_host(|_| {});
        example
    }

    pub fn replace_flag(&mut self, old: &str, new: &str) {
        let stages = self.plan.stages.iter_mut();
        let args = stages.flat_map(|stage| &mut stage.args);
        for arg in args.filter(|arg| **arg == Arg::Text(old.into())) {
            *arg = Arg::Text(new.into());
        }
    }

    /// Adds a flag to the first stage of a tool.
    pub fn add_flag(&mut self, tool: Tool, flag: &str) {
        let index = index_of(&self.plan, tool);
        self.plan.stages[index]
            .args
            .insert(0, Arg::Text(flag.into()));
    }

    /// Has the stages run a host compiler that differs from plain gcc in this way.
    pub fn change_host(&mut self, change: impl FnOnce(&mut HostCompiler)) {
        let mut host = HostCompiler::default();
        change(&mut host);
        for (stage, identity) in self.plan.stages.iter().zip(&mut self.plan.tools) {
            if gcc::tools::runs_in(stage) {
                identity.details = Some(Arc::new(host.clone()));
            }
        }
    }

    pub fn call(&self) -> ExampleCall<'_> {
        ExampleCall {
            plan: &self.plan,
            call: self.fixture.call(),
        }
    }
}

fn index_of(plan: &Plan, tool: Tool) -> usize {
    let mut stages = plan.stages.iter();
    stages.position(|stage| stage.tool == tool).unwrap()
}

impl ExampleCall<'_> {
    /// The first stage of a tool.
    pub fn at(&self, tool: Tool) -> Context<'_> {
        Context::new(&self.call, self.plan, index_of(self.plan, tool))
    }
}

/// The stage's inputs: a fixed module id, and `text` for every other file.
pub fn inputs(context: Context, text: &str) -> Files {
    let content = |file: usize| match context.format_of(file) {
        MODULE_ID => Artifact::new("_c2de202b_4_a_cu__Z1kPf"),
        _ => Artifact::new(text),
    };
    let reads = context.stage().reads.iter();
    reads.map(|&file| (file, content(file))).collect()
}

/// The key of the whole host compile, if its inputs and its preprocessed text are `text`.
pub fn host_key(example: &Example, text: &str, line_numbers: LineNumbers) -> Digest {
    let call = example.call();
    let context = call.at(HOST_COMPILE);
    let host = compiler_of(context.tool()).unwrap();
    let action = compile::action(context, host, inputs(context, text));
    let headers = vec![("/src/a.h".into(), Digest::of(b"header"))];
    let preprocessed = Outcome::of_file(0, Artifact::new(text));
    let key = compile::key(context, host, &action, &preprocessed, &headers);
    let mut action = action.with_key(key);
    let choice = Choice {
        line_numbers,
        asking_files: BTreeSet::new(),
        decision: Ok(()),
    };
    let text = preprocessed.only_file();
    host_compile::add_source(context, &mut action, text, &choice, Vec::new());
    action.key().unwrap().fields.key(action.name)
}
