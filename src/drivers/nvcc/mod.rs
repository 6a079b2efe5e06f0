//! This is the driver for nvcc. It reads the plan from nvcc's dry run.
//!
//! The stages of an object with several architectures are joined like this:
//!
//! ```text
//! host preprocess ─ cudafe++ ─┬────────────────────────────────── host source ─┐
//!                             │ module id                                      │
//! device preprocess ──────── cicc ─┬─ PTX ─ ptxas ─ fatbinary ─ fatbin ── host compile ─ object
//! (one for each architecture)      └─ stub ────────────────────────────────────┘
//! ```
//!
//! A device link has one nvlink for each architecture, then fatbinary and the host compile of a stub.

// Reading a call.
mod dry_run;
mod failure;
mod identify;
mod invocation;
mod link_inputs;
mod options;

// The work of each stage, and what the shortcuts share with it.
mod draft;
mod probe;
mod recorded_positions;
mod stages;
mod tools;

// The shortcuts.
mod fingerprint;
mod line_numbers;
mod module_id;
mod parsed_headers;
mod precompiled;
mod split_host;

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use bstr::BString;

use super::common;
use super::gcc::compiler::compiler_of;
use crate::base::bypass::{Bypass, Reason};
use crate::base::content::Content;
use crate::base::os::as_path;
use crate::engine::{Driver, Ended, Failure, Site, StoredOutput, Task};
use crate::inputs::read_regular_file;
use crate::plan::{Call, CommandLine, CompileError, Form, Outcome, Plan, Request, Stop, variables};
use crate::run::process::jobserver;
use invocation::{Goal, Invocation};

pub struct Nvcc {
    invocation: Invocation,
    command_line: CommandLine,
}

impl Nvcc {
    pub fn new(request: &Request) -> Result<Self, Bypass> {
        let read = |path: &[u8]| read_regular_file(as_path(&request.cwd), path);
        let invocation = Invocation::parse(&request.args, &request.env, &read)?;
        common::check_temporary_directory(request)?;
        if invocation.links && invocation.has_only_linker_inputs() {
            return Err(Reason::NotACompile.because("there is no source"));
        }
        let command_line = CommandLine {
            counted_as: request.counted_as(),
            words: invocation.words.clone(),
            option_files: invocation.option_files.clone(),
            operands: invocation.operands.clone(),
            source: invocation.source().cloned(),
            output: invocation.output.clone(),
            depfile: invocation.depfile.clone(),
            likely_output: invocation.likely_output(),
            links: invocation.links,
            threads: invocation.threads.last().copied(),
            needs_jobserver: jobserver::is_requested(&invocation.words),
            has_record: true,
            // Preprocessed text is for this checkout alone, and must name its files as they are.
            takes_bases: invocation.goal != Goal::PreprocessedText,
            variables: match invocation.goal {
                Goal::DeviceLink => variables::OF_DEVICE_LINKS,
                _ => &[],
            },
            ..CommandLine::default()
        };
        Ok(Self {
            invocation,
            command_line,
        })
    }
}

impl Driver for Nvcc {
    fn command_line(&self) -> &CommandLine {
        &self.command_line
    }

    fn plan(&self, site: Site) -> Result<Plan, Bypass> {
        let mut observer = identify::observe_nvcc(site)?;
        let (mut plan, variables) = dry_run::plan(site, &self.invocation)?;
        identify::observe_profile(&mut observer, &variables)?;
        identify::check_version(&plan)?;
        plan.observed = observer.finish();
        plan.tools = identify::programs(site.with_env(&plan.env), &plan)?;

        let is_native = |word: &BString| word == "native" || word.ends_with(b"=native");
        let mut compilers = plan.tools.iter().filter_map(compiler_of);
        plan.is_for_this_machine = self.invocation.words.iter().any(is_native)
            || compilers.any(|compiler| compiler.traits.targets_this_cpu);
        Ok(plan)
    }

    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop> {
        stages::carry_out(task, &self.invocation)
    }

    fn rounds(&self, call: &Call, plan: &Plan) -> Vec<usize> {
        failure::rounds(plan, call.threads())
    }

    fn failure(
        &self,
        call: &Call,
        plan: &Plan,
        ended: &[Ended],
        error: &CompileError,
    ) -> Result<Failure, Bypass> {
        failure::after(call, plan, ended, error)
    }

    fn may_write(&self, path: &[u8]) -> bool {
        self.invocation.may_write(path)
    }

    fn render(&self, call: &Call, stored: StoredOutput) -> Option<Content> {
        match (stored.form, stored.placeholder) {
            (Form::Depfile, _) => stages::depfile::render(call, &stored.content),
            (form, Some(working_id)) => {
                module_id::own_id::in_output(call, form, working_id, stored.content)
            }
            (_, None) => Some(stored.content),
        }
    }
}
